"""How a job differs from the one that planned its output."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError
from prep.fields import Field
from prep.format import names
from prep.kernels import Recipe
from prep.prepare.plan.plan import Plan, fingerprint, load_inputs
from prep.sources.layout import Layout
from prep.storage.folder import Folder
from prep.words import some

_REMEDY = "Choose another output, or pass --overwrite."


class Difference(NamedTuple):
    """The names of input files."""

    added: pa.ChunkedArray
    removed: pa.ChunkedArray
    changed: pa.ChunkedArray

    @classmethod
    def since(cls, output: Folder, plan: Plan, inputs: pa.Table) -> Difference:
        if fingerprint(inputs) == plan.inputs:
            return cls(*[inputs["file"][:0]] * 3)
        before = load_inputs(output, plan)
        places = pc.index_in(inputs["file"], before["file"])
        same = pc.and_(*(pc.equal(inputs[name], before[name].take(places)) for name in ("size", "version")))
        gone = np.ones(len(before), bool)
        gone[places.drop_null().to_numpy()] = False
        removed = before["file"].filter(gone)
        removed = removed.filter(pc.invert(pc.is_in(removed, inputs["file"]))) if len(removed) else removed  # Repeats.
        return cls(inputs["file"].filter(pc.is_null(places)), removed, inputs["file"].filter(pc.invert(same)))

    def __bool__(self) -> bool:
        return any(map(len, self))

    def __str__(self) -> str:
        firsts = {kind: files.sort()[:3].to_pylist() for kind, files in self._asdict().items() if len(files)}
        return "; ".join(f"{kind} {some(files, len(getattr(self, kind)))}" for kind, files in firsts.items())


def _made_with(output: Folder) -> str:
    return f"{output.uri} was {'built' if output.stat(names.MANIFEST) else 'begun'} with"


def changed_input(output: Folder, how: object) -> PrepError:
    return PrepError(
        f"The input is no longer what {output.uri} was planned from: {how}. "
        "To follow it, pass --update. Otherwise restore it, choose another output, or pass --overwrite."
    )


def check_recipe(output: Folder, saved: Recipe, asked: Recipe) -> None:
    """Raise, naming the settings that differ. An `order` that is not yet resolved matches any.

    Layouts are compared by what they read, in `check_input`, since different flags may say the same.
    """
    differing = [name for name in asked if saved.get(name) != asked[name] and (name, asked[name]) != ("order", None)]
    differing = [name for name in differing if name != "layout"]
    if differing:
        differing = ["kind"] if "kind" in differing else differing
        then, now = (", ".join(f"{name}={recipe.get(name)}" for name in differing) for recipe in (saved, asked))
        raise PrepError(f"{_made_with(output)} {then}, but this job asks for {now}. {_REMEDY}")


def check_files(output: Folder, plan: Plan, inputs: pa.Table) -> None:
    if difference := Difference.since(output, plan, inputs):
        raise changed_input(output, difference)


def other_layout(output: Folder, plan: Plan, now: Layout) -> PrepError:
    flags = replace(Layout(**plan.recipe["layout"]), layout=plan.layout).flags()
    return PrepError(
        f"{_made_with(output)} {flags}, but this job reads {now.flags() or 'what it detects'}. "
        "Choose another output, or pass --update or --overwrite."
    )


def check_input(output: Folder, plan: Plan, inputs: pa.Table, content: str, layout: Recipe) -> None:
    """Raise if the samples are not those of the plan, naming the flags or the files that have changed."""
    then, now = (Layout(**own) for own in (plan.recipe["layout"], layout))
    same_files = fingerprint(inputs) == plan.inputs
    if plan.content:
        same = content == plan.content and plan.layout == now.layout
    else:  # Only the settings that the plan names can be compared.
        same = plan.layout == now.layout and all(getattr(now, n) == own for n, own in then.stated().items())
    if not same and then != now and (same_files or (plan.layout, then.exclude) != (now.layout, now.exclude)):
        raise other_layout(output, plan, now)
    if not same and same_files:
        raise PrepError(
            f"{_made_with(output)} other classes or splits than this job finds. "
            "Choose another output, or pass --update or --overwrite."
        )
    check_files(output, plan, inputs)


def check_columns(output: Folder, saved: tuple[Field, ...], asked: tuple[Field, ...]) -> None:
    """Raise if what the job left open, such as the images' size, is now resolved in another way."""
    if saved != asked:
        then, now = (", ".join(str(c) for c in a if c not in b) for a, b in ((saved, asked), (asked, saved)))
        raise PrepError(f"{output.uri} was planned with {then or 'other columns'}, but this job finds {now}. {_REMEDY}")
