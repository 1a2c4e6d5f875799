"""A sample's companions are its masks and its further images. They are taken out of the samples, and become parts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError
from prep.records import Content
from prep.sources.choices import Choices
from prep.sources.detect.folders import is_many
from prep.sources.detect.masks import any_of, mask_folders, mask_marks, may_be_a_class, some_paths
from prep.sources.input import Input, allowed_rejects
from prep.sources.layout import Layout, Unclear
from prep.sources.pairing import Ambiguous, pair
from prep.sources.parts import with_parts
from prep.sources.pattern import Mask, escape
from prep.sources.presets.webdataset import propose_fields
from prep.sources.samples import Samples
from prep.sources.scenes import IMAGE_PART, MASK_PART
from prep.sources.schema import NotSeen
from prep.sources.selectors import Selector, on_its_own, plain_paths, roles_of, selected, selectors
from prep.sources.source import ScanResult
from prep.sources.tables.names import MISSING, Rows
from prep.words import counted, some

_TEXT = pa.large_string()


@dataclass(frozen=True)
class Companions:
    chosen: Sequence[Selector]
    files: Mapping[str, Samples]
    """For each column but the first image, the files that it may have."""
    keys: pa.Array | None = None
    """Of the samples. None if a table names the files, in which case its cells have become their rows."""
    rows: Mapping[str, Rows] | None = None
    """For each of those columns, each sample's file, or `MISSING`."""

    def attached(self, input: Input, splits: dict[str, ScanResult]) -> dict[str, ScanResult]:
        """A split that has no masks at all, as a test set may not, gets no such column."""
        found = {split: self._rows_of(result.samples) for split, result in splits.items()}
        for column, files in self.files.items():
            if splits and not any((own[column] >= 0).any() for own in found.values()):
                image = next(iter(splits.values())).samples.slice(0, 1).keys[0]
                raise PrepError(
                    f"No image has a {column}. The images are named like {image}, and the files for {column} like "
                    f"{files.slice(0, 1).keys[0]}. Give both one name, or name the files in a column of a table."
                )
        return {split: self._attached(input, split, splits[split], rows) for split, rows in found.items()}

    def _rows_of(self, samples: Samples) -> dict[str, Rows]:
        if self.rows is None:
            return {name: samples.cells[cell_of(name)].fill_null(MISSING).to_numpy() for name in self.files}
        places = pc.index_in(samples.keys.cast(_TEXT), self.keys).fill_null(-1).to_numpy()
        return {name: np.append(own, np.int32(MISSING))[places] for name, own in self.rows.items()}

    def _attached(self, input: Input, split: str, result: ScanResult, rows: dict[str, Rows]) -> ScanResult:
        chosen = [own for own in self.chosen if not own.is_mask or (rows[own.column] >= 0).any()]
        for own in (own for own in self.chosen if own not in chosen):
            input.choices.note(f"No image of {split} has a {own.column}, so that split has no such column.")
        cells = {name: own for name, own in result.samples.cells.items() if name not in map(cell_of, self.files)}
        samples, others = replace(result.samples, cells=cells), [own for own in chosen if own.column in self.files]
        for own in others:
            _check_few_lack(input, own, samples, lacking := rows[own.column] < 0)
            samples = samples.with_problem(pa.chunked_array([lacking]), f"no {own.column}")
        parts = [(MASK_PART if own.is_mask else IMAGE_PART, self.files[own.column], rows[own.column]) for own in others]
        return replace(result, samples=with_parts(samples, IMAGE_PART, parts), roles=roles_of(chosen))


def cell_of(column: str) -> str:
    """The name under which a table's cells hold the rows of that column's files."""
    return f"\0{column}"


def _check_few_lack(input: Input, selector: Selector, samples: Samples, lacking: Mask) -> None:
    proposed = input.layout.masks is None and selector.is_mask
    if (count := int(lacking.sum())) > allowed_rejects(input.max_rejects, len(samples)):
        raise Unclear(
            f"{count:,} of {len(samples):,} images have no {selector.column}, such as "
            f"{samples.slice(int(lacking.argmax()), 1).keys[0]}. A higher --max-rejects leaves them out, and so does "
            "a --table of the others.",
            options=[Layout(masks=(), exclude=[selector.where]), Layout(allow=["masks"])] * proposed,
        )


def set_apart(input: Input, samples: Samples, least_share: float = 0) -> tuple[Samples, Companions | None]:
    """The samples that are left, and their companions by path.

    Masks that nobody named are taken only if half of them have an image, and `least_share` of the images a mask.
    """
    if input.accepts.content is not Content.PICTURE or not len(samples):
        return samples, None
    layout = input.layout
    if layout.masks or layout.images:
        return _set_apart(input, layout, samples)
    if input.settled or not (proposed := _proposed(input, samples)):
        return samples, None
    try:
        left, found = _set_apart(trial := replace(input, choices=Choices()), proposed, samples)
    except Ambiguous:  # A check then asks.
        return samples, None
    assert found and found.rows
    for name, rows in found.rows.items():
        if (count := (rows >= 0).sum()) < len(found.files[name]) / 2:
            return samples, None
        if count < least_share * len(left):
            return _without_masks(input, samples, left, proposed), None
    input.choices.use(**trial.choices.used)
    input.choices.notes += trial.choices.notes
    input.choices.findings += trial.choices.findings
    return left, found


def _without_masks(input: Input, samples: Samples, left: Samples, proposed: Layout) -> Samples:
    globs = list(map(escape, mask_folders(some_paths(samples)))) or [own.where for own in selectors(proposed)]
    input.choices.use(exclude=input.layout.adding(Layout(exclude=globs)).exclude)
    input.choices.note(
        f"Passed over {', '.join(globs)}, since many images have no mask. {proposed.flags()} reads them."
    )
    return left


def _proposed(input: Input, samples: Samples) -> Layout | None:
    layout, paths = input.layout, some_paths(samples)
    if samples.members is not None and (fields := propose_fields(input, samples)):
        return fields
    if layout.masks is not None or "masks" in layout.allow:
        return None
    if folders := list(mask_folders(paths)):
        if any(map(may_be_a_class, folders)):
            return None
        depths = [name for name in folders if "depth" in name.lower()]
        masks = [name for name in folders if name not in depths]
        masks = [name for name in masks if name != "SegmentationObject"] or masks  # Pascal VOC has the classes too.
        if masks and depths:
            return Layout(masks=[f"mask={any_of(masks)}", f"depth={any_of(depths)}"])
        return Layout(masks=[f"depth={any_of(depths)}" if len(depths) > 1 else any_of(masks or depths)])
    marks = mask_marks(paths)
    return Layout(masks=[f"*{escape(mark)}.*" for mark in marks]) if marks else None


def _set_apart(input: Input, layout: Layout, samples: Samples) -> tuple[Samples, Companions]:
    if input.extent != "whole":
        raise NotSeen("A sample's files may lie anywhere in the input, so all of it must be listed.")
    chosen, left = selectors(layout), np.ones(len(samples), bool)
    first = chosen[0] if layout.images else None
    files, written = {}, {}
    for own in reversed(chosen[bool(first) :]):
        taken, written[own], files[own.column] = _files_of(input, own, samples, left)
        left &= ~taken
    others = left & ~selected(input, first.where, samples) if first else np.zeros(len(samples), bool)
    if (others == left).all() and first:
        raise PrepError(f"No image in {input.uri} fits --images {first.where}, which must be in the input.")
    if is_many(int(others.sum()), int(left.sum())):
        example = samples.slice(int(others.argmax()), 1).keys[0]
        input.choices.find("passed-over", f"{others.sum():,} images fit none of --images, such as {example}.")
    for folder in mask_folders(some_paths(samples)) if layout.masks else ():
        others |= left & selected(input, escape(folder), samples)
    if others.any():
        names = some(samples.take(np.flatnonzero(others)[:3]).keys.to_pylist(), int(others.sum()))
        input.choices.note(f"Passed over {counted(int(others.sum()), 'image')} that no column takes: {names}.")
    samples = samples.filter(left & ~others)
    paths = plain_paths(samples)
    rows = {name: pair(paths, plain_paths(own), name) for name, own in files.items()}
    for name, candidates in files.items():
        if len(lone := np.setdiff1d(np.arange(len(candidates)), rows[name])):
            names = some(candidates.take(lone[:3]).keys.to_pylist(), len(lone))
            input.choices.note(f"Passed over {counted(len(lone), 'file')} for {name} without an image: {names}.")
    values = zip((*(layout.images or ()), *(layout.masks or ())), chosen, strict=True)
    flags, count = (
        [value.removesuffix(own.where) + written.get(own, own.where) for value, own in values],
        len(layout.images or ()),
    )
    input.choices.use(**{name: own for name, own in (("images", flags[:count]), ("masks", flags[count:])) if own})
    return samples, Companions(chosen, files, samples.keys.cast(_TEXT).combine_chunks(), rows)


def _files_of(input: Input, selector: Selector, samples: Samples, left: Mask) -> tuple[Mask, str, Samples]:
    """Which of the input's files it takes, how to write it so that it holds in any folder, and all its files."""
    if (taken := left & selected(input, selector.where, samples)).any() and not selector.where.startswith("/"):
        return taken, selector.where, samples.filter(taken)
    if found := input.once(("files", selector.where), lambda: on_its_own(input, selector.where)):
        if samples.members is not None:
            raise PrepError(
                f"The images are in archives, and the files of {selector.flag} {selector.where} are not. "
                "Unpack the one, or pack the other into an archive beside them."
            )
        if not found[0].startswith("../"):
            return (taken := left & selected(input, found[0], samples)), found[0], samples.filter(taken)
        return np.zeros(len(samples), bool), *found
    raise PrepError(
        f"{selector.flag} {selector.where} is no column of a table, no folder, and no pattern that an image in "
        f"{input.uri} fits. They are like {samples.slice(0, 1).keys[0]}."
    )
