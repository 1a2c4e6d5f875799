"""Command-line flags from the settings' own dataclasses."""

import dataclasses
import os
import re
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import tyro

import prep
from prep.cli.process import collect_rarely
from prep.prepare.job import Job
from prep.sources.layout import LISTS, flag


def parse(defaults: Job, args: Sequence[str] | None = None, *, demo: bool = False, **help: Any) -> Job:
    """`defaults`, with a flag for each of its settings and its kernel's. `help` is `prog` and `description`.

    With `demo` there is a --demo flag too, which runs the job on made-up faces and exits.
    """
    collect_rarely()
    kernel = _offered(defaults.kernel)
    fields: list[Any] = [("kernel", Annotated[type(kernel), tyro.conf.OmitArgPrefixes])]
    if kernel.kind in ("episodes", "videos", "points"):
        fields += _hidden(Job, ("images", "masks"))
    if demo:
        fields.append(("demo", Annotated[bool, tyro.conf.arg(help="Run on a small set of made-up faces.")], False))
    help_text = (
        "A folder or a file, local or in a bucket, or several on one disk or in one bucket. Defaults to $PREP_INPUT."
    )
    fields.append(("input", Annotated[tuple[str, ...], tyro.conf.arg(metavar="PATH ...", help=help_text)], ()))
    inputs = tuple(filter(None, [defaults.input])) if isinstance(defaults.input, str) else tuple(defaults.input)
    args = _gathered(sys.argv[1:] if args is None else args)
    flags = _unchecked(Job, fields)
    config = (tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone, tyro.conf.SuppressFixed)
    settings = dict(
        vars(
            tyro.cli(
                flags,
                default=flags(**vars(defaults) | {"input": inputs, "kernel": kernel}),
                args=args,
                config=config,
                registry=_registry(),
                **help,
            )
        )
    )
    settings["kernel"] = _given(defaults.kernel, settings["kernel"])
    if "prog" not in help:  # On a cluster, the script that runs may be an older copy than the one just edited.
        print(f"Running {os.path.abspath(sys.argv[0])} with prep {prep.__version__}.", file=sys.stderr)
    if settings.pop("demo", False):
        from prep.cli.demo import demo as run_demo

        run_demo(Job(**settings))
        sys.exit()
    return Job(**settings)


def _unchecked(base: type, fields: list[Any]) -> Any:
    """A subclass with these fields, which takes any values."""
    namespace = {"__post_init__": lambda _: None, "__doc__": base.__doc__}
    return dataclasses.make_dataclass("Flags", fields, bases=(base,), namespace=namespace, frozen=True, kw_only=True)


def _hidden(settings: type, names: Sequence[str]) -> list[Any]:
    return [(name, Annotated[Any, tyro.conf.Suppress], getattr(settings, name)) for name in names]


def _refused(kernel: Any, are_frames: bool) -> Sequence[str]:
    """The settings for which it takes only the default, whatever the other flags are."""
    if kernel.kind in ("images", "videos"):
        unused = ("version", "deterministic") if kernel.transform is None else ("draft", "halves")
        return (*unused, *("dtype", "halves", "mask_border") * (are_frames or kernel.kind == "videos"))
    return ["suffixes"] * (getattr(kernel, "read", ...) is None)


def _settings(kernel: Any) -> dict[str, Any]:
    return {field.name: getattr(kernel, field.name) for field in dataclasses.fields(kernel) if field.init}


def _offered(kernel: Any, are_frames: bool = False) -> Any:
    """A stand-in for it that has no flags for what it would refuse."""
    frames = {"frames": _offered(kernel.frames, True)} if kernel.kind == "episodes" else {}
    fields = [*_hidden(type(kernel), _refused(kernel, are_frames)), *((n, type(own), own) for n, own in frames.items())]
    return _unchecked(type(kernel), fields)(**_settings(kernel) | frames) if fields else kernel


def _given(kernel: Any, parsed: Any) -> Any:
    """The kernel with the settings of its stand-in."""
    frames = {"frames": _given(kernel.frames, parsed.frames)} if kernel.kind == "episodes" else {}
    return dataclasses.replace(kernel, **_settings(parsed) | frames)


def _gathered(args: Sequence[str]) -> list[str]:
    """With the values of a flag that takes several, and is given more than once, all after its first."""
    several = {flag(name) for name in ("input", *LISTS)}
    groups: dict[object, list[str]] = {}
    current: list[str] = []
    groups[None] = current
    for at, word in enumerate(args):
        name, equals, value = word.partition("=")
        if name.replace("_", "-") in several:
            current = groups.setdefault(name.replace("_", "-"), [name])
            current += [value] * bool(equals)
        elif word.startswith("--"):
            current = groups[at] = [word]
        else:
            current.append(word)
    return [word for group in groups.values() for word in group]


def _registry() -> tyro.constructors.ConstructorRegistry:
    """Bounds are typed as `--limits acts=1.5,1.5,2.2 obs=10`, and sizes as `--sizes wrist=128x96`."""

    def bounds(words: list[str]) -> dict[str, tuple[float, ...]]:
        pairs = re.findall(r"([^\s=]+)\s*=([^=]+?)(?=\s+[^\s=]+\s*=|$)", " ".join(words))
        if words and not pairs:
            raise ValueError("give FIELD=BOUND,BOUND,...")
        return {name: tuple(map(float, re.findall(r"[^\s,\[\]]+", numbers))) for name, numbers in pairs}

    spec = tyro.constructors.PrimitiveConstructorSpec(
        nargs="*",
        metavar="FIELD=BOUND,...",
        instance_from_str=bounds,
        is_instance=lambda value: isinstance(value, dict),
        str_from_instance=lambda value: [
            f"{name}={str(bound).strip('()').replace(' ', '')}" for name, bound in value.items()
        ],
    )

    def sizes(words: list[str]) -> dict[str, tuple[float, ...]]:
        pairs = bounds([re.sub(r"(?<=\d)\s*[xX]\s*(?=\d+$)", ",", word) for word in words])
        if any(len(size) != 2 or size[0] % 1 or size[1] % 1 for size in pairs.values()):
            raise ValueError("give CAMERA=WIDTHxHEIGHT")
        return {name: tuple(map(int, size)) for name, size in pairs.items()}

    specs = {
        dict[str, tuple[int, int]]: dataclasses.replace(spec, metavar="CAMERA=WIDTHxHEIGHT", instance_from_str=sizes)
    }
    registry = tyro.constructors.ConstructorRegistry()
    registry.primitive_rule(lambda info: specs.get(info.type, spec) if info.type_origin is dict else None)
    return registry
