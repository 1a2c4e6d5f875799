"""Hugging Face repositories, whose README may say which files make each configuration's splits."""

from contextlib import suppress

import msgspec
import pyarrow as pa

from prep.sources.input import Input, named
from prep.sources.layout import Layout, Unclear
from prep.sources.pattern import Paths, match, with_prefix

_HEAD_BYTES = 4 << 20


class _Files(msgspec.Struct):
    split: str
    path: str | list[str]


class _Config(msgspec.Struct):
    config_name: str = "default"
    default: bool = False
    data_files: str | list[str | _Files] = []


class _Card(msgspec.Struct):
    configs: list[_Config] = []


def is_repository(input: Input) -> bool:
    return not input.roots and bool(len(named(input.others, r"^README\.md$")))


def _card(input: Input) -> _Card:
    """The YAML at the top of the README. One that can't be understood says nothing."""
    with input.folder.open("README.md") as file:
        before, *rest = (b"\n" + file.read(_HEAD_BYTES).replace(b"\r", b"")).split(b"\n---\n", 2)
    with suppress(msgspec.MsgspecError, RecursionError):
        if rest and not before.strip():
            return msgspec.yaml.decode(rest[0], type=_Card)
    return _Card()


def _patterns(config: _Config) -> list[str]:
    """One split alone makes no split."""
    files = [config.data_files] if isinstance(config.data_files, str) else config.data_files
    each = [_Files("train", own) if isinstance(own, str) else own for own in files]
    several = len({own.split for own in each}) > 1
    return [
        with_prefix(own.split * several, path)
        for own in each
        for path in ([own.path] if isinstance(own.path, str) else own.path)
    ]


def stated_patterns(input: Input, files: pa.Table) -> list[str]:
    """Those of the repository's configuration that these files belong to. Raises `Unclear` if there are several."""
    if input.layout.pattern or input.settled or not is_repository(input):
        return []
    paths, configs = Paths(files["file"]), {}
    for config in input.once("card", lambda: _card(input)).configs:
        if (patterns := _patterns(config)) and (found := match(patterns, paths)).matched.any():
            configs[config.config_name] = [pattern for pattern in patterns if pattern not in found.unused]
    if len(configs) > 1:
        raise Unclear(
            f"{input.uri} has several configurations, each a data set of its own: {', '.join(list(configs)[:12])}.",
            options=[Layout(pattern=patterns, allow=["passed-over"]) for patterns in configs.values()],
        )
    patterns = next(iter(configs.values()), [])
    return [] if input.layout.splits and not any(":" in pattern for pattern in patterns) else patterns
