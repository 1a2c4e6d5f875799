"""What tar and zip share: members as folders of images, with WebDataset's files beside them."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError
from prep.format.columns import LABEL
from prep.sources.carried import carry, typed
from prep.sources.input import CLUTTER, IMAGE, Input
from prep.sources.natural import natural_order
from prep.sources.ranges import packed_samples
from prep.sources.source import Found
from prep.sources.splits import split_files
from prep.sources.tree import organise

SIDECARS = ("cls", "txt", "json")
MAX_SIDECAR_BYTES = 1 << 20
_IMAGE, _CLUTTER = re.compile(IMAGE), re.compile(CLUTTER)


class Members:
    """Gathers one archive's members, as they are met."""

    def __init__(self, place: str, *columns: str, replaced: int = 0) -> None:
        """`replaced` counts members that will not be added, because later ones took their names."""
        self._place, self._columns = place, ("offset", "size", *columns)
        self.images: dict[str, tuple[int, ...]] = {}
        self._texts: dict[tuple[str, str], bytes | None] = {}
        self._count = replaced

    def add(self, name: str, values: tuple[int, ...], size: int, read: Callable[[], bytes | None]) -> None:
        """A later member replaces an earlier one of its name, as it does in unpacking."""
        name, self._count = tidy_name(name), self._count + 1
        stem, _, suffix = name.rpartition(".")
        if _CLUTTER.search(name):
            return
        if _IMAGE.search(name):
            self.images[name] = values
        elif is_sidecar(name):
            self._texts[stem, suffix.lower()] = read() if size <= MAX_SIDECAR_BYTES else None

    def table(self, file: dict[str, Any]) -> pa.Table:
        """The images in the archive's order. Its `others` column holds, in its first row, the members left over."""
        names = sorted(self.images, key=self.images.__getitem__)
        if self._texts:  # In a WebDataset, 0.seg.png belongs to 0.jpg.
            stems = {name.rpartition(".")[0] for name in names}
            names = [
                n for n in names if (key := re.sub(r"\.[^/]*$", "", n)) == n.rpartition(".")[0] or key not in stems
            ]
        numbers = {
            name: pa.array([self.images[n][i] for n in names], pa.int64()) for i, name in enumerate(self._columns)
        }
        used: set[tuple[str, str]] = set()

        def beside(name: str, suffix: str) -> str | None:
            for stem in (name.rpartition(".")[0], name, re.sub(r"\.[^/]*$", "", name)):
                if (stem, suffix) in self._texts:
                    used.add((stem, suffix))
                    if (text := self._texts[stem, suffix]) is not None:
                        with suppress(UnicodeDecodeError):
                            return text.decode("utf-8-sig").strip()
                    raise PrepError(
                        f"{stem}.{suffix} in {self._place} is not UTF-8 text of at most 1 MB, or is a link that "
                        "leads out of the archive. Correct it, and pack the archive again."
                    )
            return None

        kinds = {suffix for _, suffix in self._texts}
        texts = {
            kind: pa.array([beside(n, kind) for n in names], pa.large_string()) for kind in SIDECARS if kind in kinds
        }
        others = [self._count - len(names) - len(used), *[0] * len(names)][: len(names)]
        return packed_samples(
            file,
            numbers.pop("offset"),
            numbers.pop("size"),
            member=pa.array(names, pa.large_string()),
            others=pa.array(others, pa.int64()),
            **numbers,
            **texts,
        )


def is_sidecar(name: str) -> bool:
    return name.rpartition(".")[2].lower() in SIDECARS


def tidy_name(name: str) -> str:
    return re.sub(r"^(\.{0,2}/)+", "", name.replace("\\", "/").encode(errors="backslashreplace").decode())


def scan_archives(input: Input, files: pa.Table, scan: Callable[[pa.Table], pa.Table]) -> dict[str, Found]:
    """Splits come from the archives' names, or else from the folders inside. Labels from .cls, or else folders."""
    splits = {}
    for outer, own in split_files(input, files).items():
        members = scan(own)
        if not len(members):
            continue
        passed_over = pc.sum(members["others"]).as_py()
        members = members.drop_columns("others")
        if input.natural and "block" not in members.column_names:
            members = members.take(natural_order(_keys(members)))
        by_folder = "cls" not in members.column_names or members["cls"].null_count == len(members)
        parts = organise(replace(input, splits=()) if outer else input, members, _paths(members), by_folder)
        passed_over += len(members) - sum(len(samples) for samples, _ in parts.values())
        for inner, (samples, classes) in parts.items():
            texts = {kind: samples[kind] for kind in SIDECARS if kind in samples.column_names}
            found = Found(
                samples.drop_columns(list(texts)), own, (LABEL,) if classes else (), classes, passed_over=passed_over
            )
            texts = {kind: text for kind, text in texts.items() if text.null_count < len(text)}
            if "cls" in texts:
                texts["cls"] = typed(texts["cls"].fill_null(""), f"cls in {input.uri}")
            splits[outer or inner], passed_over = carry(found, pa.table(texts), None, input.uri), 0
    return splits


def _paths(members: pa.Table) -> Any:
    """ImageNet has an archive for each class: n01440764.tar holds n01440764_18.JPEG."""
    starts = pc.replace_substring_regex(members["member"], "_[^_]*$", "")
    stems = pc.replace_substring_regex(members["file"].cast(pa.large_string()), r"^.*/|\.[^/]*$", "")
    classes = pc.and_(pc.equal(starts, stems), pc.match_substring_regex(stems, r"^n\d{8}$"))
    if not pc.all(classes).as_py():
        return members["member"]
    return pc.binary_join_element_wise(stems, members["member"], pa.scalar("/", pa.large_string()))


def _keys(samples: pa.Table) -> Any:
    text = pa.large_string()
    return pc.binary_join_element_wise(samples["file"].cast(text), samples["member"], pa.scalar("#", text))


def member_keys(samples: pa.Table) -> list[str]:
    keys: list[str] = _keys(samples).to_pylist()
    return keys
