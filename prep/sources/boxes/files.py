"""An input's images and its files of annotations, loose or in archives, and reading the one kind by the other."""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError, Reject
from prep.sources.arrange import Parse, arrange
from prep.sources.boxes.annotations import Annotated, Annotations, bad
from prep.sources.formats.archive import Archive
from prep.sources.formats.folders import listing_of, read_files
from prep.sources.formats.tar import TAR
from prep.sources.formats.zip import ZIP
from prep.sources.input import IMAGE, TABLE, Input, named, without_repeats
from prep.sources.natural import in_natural_order
from prep.sources.pairing import pair
from prep.sources.samples import Samples
from prep.sources.selectors import plain_paths
from prep.sources.source import Sample, ScanResult
from prep.sources.tables.files import TableFiles
from prep.sources.text import decoded
from prep.storage.folder import Folder
from prep.words import counted, some

_TEXTS = r"(?i)\.(txt|xml|json|ya?ml|names|labels)$"
_ARCHIVES = f"(?i){'|'.join(archive.names.removeprefix('(?i)') for archive in (TAR, ZIP))}"
_ILLUSTRATIONS = 10
_WITH_MASKS = 0.9
"""Pascal VOC has masks for one image in six, so masks that nobody asked for are taken only if so many have one."""


def read_any(folder: Folder, samples: Samples) -> Iterator[Sample]:
    """Loose files, or members of archives of one kind."""
    if samples.members is None or not len(samples):
        return read_files(folder, samples)
    return (ZIP if re.search(ZIP.names, samples.files[0].as_py()) else TAR).read(folder, samples)


@dataclass(frozen=True)
class Files:
    input: Input
    images: Samples
    texts: Sequence[Samples]
    """The loose files that may be annotations or lists, and then any such members."""
    archives: pa.Table

    @classmethod
    def loose(cls, input: Input) -> Files:
        images, others = (input.images, input.others) if not input.file else [input.stat()] * 2
        images = in_natural_order(images) if input.natural else images
        return cls(input, Samples.of_files(images), [Samples.of_files(named(others, _TEXTS))], others[:0])

    @classmethod
    def of(cls, input: Input) -> Files:
        """Archives are opened unless both the images and their annotations are loose."""
        loose, archives = cls.loose(input), named(input.stat(input.file) if input.file else input.others, _ARCHIVES)
        images, (texts,) = loose.images, loose.texts
        if not len(archives) or (len(images) > _ILLUSTRATIONS and len(texts)):
            return loose
        kind: Archive = max((ZIP, TAR), key=lambda own: pc.sum(named(archives, own.names)["size"]).as_py() or 0)
        archives, wanted = named(archives, kind.names), f"{IMAGE}|{_TEXTS.removeprefix('(?i)')}"
        members = replace(kind.listed(input, archives, wanted).samples, cells={})
        members = members.filter(~input.excludes(members.paths.full)) if len(members) else members
        is_image = pc.match_substring_regex(members.members, IMAGE)
        packed = members.filter(is_image)
        return cls(input, max(images, packed, key=len), [texts, members.filter(pc.invert(is_image))], archives)

    @cached_property
    def _places(self) -> dict[str, tuple[Samples, int, str]]:
        each = (
            (own, enumerate(zip(own.keys.to_pylist(), plain_paths(own), strict=True))) for own in self.texts if len(own)
        )
        return {key: (own, row, path) for own, rows in each for row, (key, path) in rows}

    def named(self, names: str) -> list[str]:
        """The keys of the texts whose paths match a regular expression."""
        return [key for key, (_, _, path) in self._places.items() if re.search(names, path)]

    def path(self, key: str) -> str:
        """With any archive as a folder."""
        return self._places[key][2]

    @cached_property
    def tables(self) -> TableFiles:
        if len(self.texts) == 1 or not len(members := self.texts[1]):
            return TableFiles(self.input)
        members = members.filter(pc.match_substring_regex(members.members, TABLE))
        return TableFiles(self.input, members, read_any, self.archives)

    def read(self, keys: Sequence[str]) -> Iterator[tuple[str, str | Reject]]:
        """Each one's key and text, in any order."""
        for own in self.texts:
            rows = sorted(self._places[key][1] for key in keys if self._places[key][0] is own)
            for _, key, data, _ in read_any(self.input.folder, own.take(rows)) if rows else ():
                if isinstance(data, Reject):
                    yield key, data
                    continue
                with decoded(io.BytesIO(data), f"{self.input.folder.uri}/{key}", self.input) as text:  # type: ignore[arg-type]
                    yield key, text.read()

    def text(self, key: str) -> str:
        ((_, text),) = self.read([key])
        if isinstance(text, Reject):
            raise PrepError(f"Can't read {key} in {self.input.uri}: {text.reason}.")
        return text

    def listing(self, keys: Sequence[str]) -> pa.Table:
        """The files that are these texts, or hold them."""
        loose = [self._places[key][1] for key in keys if self._places[key][0] is self.texts[0]]
        return pa.concat_tables(
            [self.texts[0].take(loose).listing, self.archives[: (len(loose) < len(keys)) * len(self.archives)]]
        )

    def arranged(self, parse: Parse | None = None, **proposed: Sequence[str]) -> dict[str, ScanResult]:
        """The images by split, under the user's layout, or where that is silent, the `proposed` settings."""
        input, layout = self.input, self.input.layout
        if layout.table is None and layout.pattern is None and not input.settled and layout.splits != ():
            layout = replace(layout, **proposed)  # type: ignore[arg-type]
        input = replace(input, layout=replace(layout, table=layout.table or ()))
        splits = arrange(input, self.images, self.tables, labelled=False, parse=parse, least_masks=_WITH_MASKS)
        return {split: self.depending_on(result, self._listing_of(result.samples)) for split, result in splits.items()}

    def _listing_of(self, samples: Samples) -> pa.Table:
        return listing_of(samples, None) if samples.members is None else self.archives

    @staticmethod
    def depending_on(result: ScanResult, files: pa.Table) -> ScanResult:
        return replace(result, inputs=without_repeats(pa.concat_tables([result.inputs, files])))

    def annotated(
        self,
        splits: dict[str, ScanResult],
        keys: Sequence[str],
        parse: Callable[[str], Annotated],
        collect: Callable[[list[Annotated]], Annotations],
        most_without: float,
    ) -> dict[str, ScanResult]:
        """With the boxes from a file for each image, among `keys`. A split that has no such file gets no boxes.

        An image without one has none either, which is a finding if more than the share `most_without` are such.
        """
        input, choices = self.input, self.input.choices
        images = list(dict.fromkeys(path for result in splits.values() for path in plain_paths(result.samples)))
        owned = dict(zip(images, pair(images, list(map(self.path, keys)), "annotation").tolist(), strict=True))
        if not (used := [keys[row] for row in owned.values() if row >= 0]):
            example = f" The files that were looked at are named like {keys[0]}." if keys else ""
            raise PrepError(f"No image in {input.uri}, such as {images[0]}, has a file of annotations.{example}")
        texts: dict[str, str | Reject] = input.once(("annotations", input.layout.text_encoding), dict)
        texts |= self.read([key for key in used if key not in texts])
        if input.layout.text_encoding:
            choices.use(text_encoding=input.layout.text_encoding)
        each = [bad(text.reason) if isinstance(text := texts[key], Reject) else parse(text) for key in used]
        each = [
            bad(f"{key}: {own.problem.detail}") if own.problem else own for key, own in zip(used, each, strict=True)
        ]
        annotations, place = collect(each), {key: row for row, key in enumerate(used)}
        results = {}
        for split, result in splits.items():
            own = [keys[row] if (row := owned[path]) >= 0 else "" for path in plain_paths(result.samples)]
            if not any(own):
                choices.note(f"No image of {split} has a file of annotations, so that split has no boxes.")
                results[split] = result
                continue
            if lacking := [row for row, key in enumerate(own) if not key]:
                names = some(result.samples.take(lacking[:3]).keys.to_pylist(), len(lacking))
                text = f"{counted(len(lacking), 'image')} without a file of annotations count as empty: {names}."
                choices.find("unlabelled", text) if len(lacking) > max(3, most_without * len(own)) else choices.note(
                    text
                )
            result = annotations.put_on(result, np.array([place.get(key, -1) for key in own]))
            results[split] = self.depending_on(result, self.listing(list(filter(None, own))))
        return results
