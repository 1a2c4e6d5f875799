"""How a job differs from the one that planned its output."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError
from prep.fields import Field
from prep.kernels import Recipe
from prep.prepare.plan.plan import Plan, content_of, fingerprint, load_inputs
from prep.sources.layout import Layout
from prep.sources.source import ScanResult
from prep.storage.folder import Folder
from prep.words import some

_REMEDY = "Choose another output, or pass --overwrite."


def check_recipe(output: Folder, saved: Recipe, asked: Recipe) -> None:
    """Raise, naming the settings that differ. An `order` that is not yet resolved matches any.

    Layouts are compared by what they read, in `check_input`, since different flags may say the same.
    """
    differing = [name for name in asked if saved.get(name) != asked[name] and (name, asked[name]) != ("order", None)]
    differing = [name for name in differing if name != "layout"]
    if differing:
        differing = ["kind"] if "kind" in differing else differing
        then, now = (", ".join(f"{name}={recipe.get(name)}" for name in differing) for recipe in (saved, asked))
        raise PrepError(f"{output.uri} was built with {then}, but this job asks for {now}. {_REMEDY}")


def check_input(output: Folder, plan: Plan, result: ScanResult, layout: Recipe) -> None:
    """Raise if the samples are not those of the plan, naming the flags or the files that have changed."""
    then, now = (Layout(**own) for own in (plan.recipe["layout"], layout))
    same_files = fingerprint(result.inputs) == plan.inputs
    if plan.content:
        same = content_of(result) == plan.content and plan.layout == now.layout
    else:  # Only the settings that the plan names can be compared.
        same = plan.layout == now.layout and all(getattr(now, n) == own for n, own in then.stated().items())
    if not same and then != now and (same_files or (plan.layout, then.exclude) != (now.layout, now.exclude)):
        flags = replace(then, layout=plan.layout).flags()
        raise PrepError(f"{output.uri} was built with {flags}, but this job reads {now.flags()}. {_REMEDY}")
    if not same and same_files:
        raise PrepError(f"{output.uri} was built with other classes or splits than this job finds. {_REMEDY}")
    if not same_files:
        raise PrepError(
            f"The input is no longer what {output.uri} was planned from: "
            f"{_differences(pa.concat_tables(load_inputs(output, plan)), result.inputs)}. "
            "Restore it, choose another output, or pass --overwrite."
        )


def check_columns(output: Folder, saved: tuple[Field, ...], asked: tuple[Field, ...]) -> None:
    """Raise if what the job left open, such as the images' size, is now resolved in another way."""
    if saved != asked:
        then, now = (", ".join(str(c) for c in a if c not in b) for a, b in ((saved, asked), (asked, saved)))
        raise PrepError(f"{output.uri} was planned with {then or 'other columns'}, but this job finds {now}. {_REMEDY}")


def _differences(before: pa.Table, after: pa.Table) -> str:
    both = before.join(after, "file", join_type="full outer", right_suffix="_now")
    kinds = {
        "added": pc.is_null(both["size"]),
        "removed": pc.is_null(both["size_now"]),
        "changed": pc.or_(*(pc.not_equal(both[name], both[f"{name}_now"]) for name in ("size", "version"))),
    }
    differing = {kind: both["file"].filter(mask) for kind, mask in kinds.items()}
    return "; ".join(
        f"{kind} {some(files.sort()[:3].to_pylist(), len(files))}" for kind, files in differing.items() if len(files)
    )
