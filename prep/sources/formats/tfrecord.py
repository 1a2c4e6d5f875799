"""TFRecord files with one `Example` for each sample, which is a file or a serialized uint8 tensor."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError, Reject
from prep.records import Content, Picture, Record, Value
from prep.sources.companion_columns import with_file_columns
from prep.sources.containers import each_split
from prep.sources.formats import tf_example
from prep.sources.formats.tf_example import Feature, unwrapped
from prep.sources.input import File, Input, is_image_file, named, select
from prep.sources.layout import Layout, Unclear
from prep.sources.samples import Contents, Samples
from prep.sources.selectors import first_image
from prep.sources.source import Header, Sample, ScanResult, Source
from prep.sources.streams import as_block, read_parsed, scan_each
from prep.sources.tables.table import find_column
from prep.storage.folder import Bytes, Folder

_MOST_TEXT_BYTES = 1 << 16


def claim_records(input: Input, files: pa.Table) -> pa.Table:
    return select(
        named(files, tf_example.NAMES), lambda names: pc.invert(pc.match_substring_regex(names, tf_example.NOT_RECORDS))
    )


def _image(feature: Feature) -> Picture | None:
    """An image file's bytes, or HWC pixels. None if the feature is neither."""
    if not isinstance(feature, list) or len(feature) != 1:
        return None
    value = unwrapped(feature[0])
    if isinstance(value, bytes):
        return value
    pixels = value[..., None] if value.ndim == 2 else value
    return (
        pixels
        if pixels.dtype == np.uint8 and pixels.ndim == 3 and pixels.size and pixels.shape[2] in (1, 3, 4)
        else None
    )


def _value(feature: Feature) -> bytes | Value | None:
    """For the user's function, which may have named a feature of numbers."""
    if isinstance(feature, np.ndarray):
        return Value(feature, {})
    return Value(feature, {}) if feature and len(feature) > 1 else _file(feature)


def _file(feature: Feature) -> bytes | None:
    if not isinstance(feature, list) or len(feature) != 1:
        return None
    return value if isinstance(value := unwrapped(feature[0]), bytes) else feature[0]


def _file_feature(features: dict[str, Feature], place: str) -> str:
    names = [name for name, feature in sorted(features.items()) if _file(feature) is not None]
    likely = names if len(names) == 1 else [name for name in names if _plain(features[name]) is None]
    if len(likely) != 1:
        raise PrepError(f"In {place}, pass column= to name the feature that your function gets: {', '.join(features)}.")
    return likely[0]


def _is_image(feature: Feature) -> bool:
    return isinstance(image := _image(feature), np.ndarray) or is_image_file(image)


def _image_feature(features: dict[str, Feature], place: str) -> str:
    names = [name for name, feature in sorted(features.items()) if _is_image(feature)]
    likely = names if len(names) == 1 else [name for name in names if name in ("image", "image/encoded")]
    if len(likely) != 1:
        finding = f"{' and '.join(names)} are all images" if names else "no feature is an image file or a uint8 tensor"
        options = [*(Layout(image_column=name) for name in names), *[Layout(images=names)] * bool(names)]
        raise Unclear(
            f"In {place}, {finding}. Name one of {', '.join(sorted(features))} with --image-column.", options=options
        )
    return likely[0]


def _plain(feature: Feature) -> object:
    """A number or a short text, or a list of numbers. None for what is not passed through."""
    if isinstance(feature, list) and len(feature) == 1 and len(feature[0]) < _MOST_TEXT_BYTES:
        if isinstance(value := unwrapped(feature[0]), np.ndarray):
            return value.item() if value.size == 1 else None
        with suppress(UnicodeDecodeError):
            return value.decode()
    return feature.tolist() if isinstance(feature, np.ndarray) else None


def _examples(input: Input, file: File) -> Contents:
    place, image, dropped, pictures = f"{input.folder.uri}/{file.name}", "", [], []
    choose = _image_feature if input.accepts.content is Content.PICTURE else _file_feature
    offsets, sizes = [], []
    rows: list[dict[str, object] | None] = []
    for offset, record in tf_example.records(input.folder, file.name):
        offsets.append(offset)
        sizes.append(len(record))
        try:
            features = tf_example.features(record)
        except Reject:
            rows.append(None)
            continue
        if not image:
            pictures = [name for name, own in sorted(features.items()) if _is_image(own)]
            asked, companions = first_image(input, pictures)
            others = {name: own for name, own in features.items() if name not in companions}
            flag, asked = ("column", input.accepts.column) if input.accepts.column else ("--image-column", asked)
            image = find_column(list(features), asked, place, flag) if asked else choose(others, place)
            dropped = [name for name, own in sorted(features.items()) if name != image and _plain(own) is None]
        rows.append({name: _plain(feature) for name, feature in features.items() if name != image})
    names = sorted({name for row in rows for name, value in (row or {}).items() if value not in (None, [])})
    try:
        columns = {name: pa.chunked_array([pa.array([(row or {}).get(name) for row in rows])]) for name in names}
    except pa.ArrowException as error:
        raise PrepError(f"The examples in {place} don't hold the same kinds of value: {error}.") from None
    samples = Samples.packed(file, offsets, sizes, np.arange(len(rows)), feature=pa.repeat(image, len(rows)))
    damaged = pa.array([row is None for row in rows], pa.bool_())
    samples = replace(samples, cells=columns).with_problem(damaged, "damaged")
    return Contents(as_block(input.folder, file, samples), {"image": image, "dropped": dropped, "pictures": pictures})


def _single(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """A feature is a list, even where every example has one value in it."""
    if not pa.types.is_list(values.type) or pc.max(lengths := pc.list_value_length(values)).as_py() > 1:
        return values
    return pc.list_element(pc.if_else(pc.equal(lengths, 1), values, None), 0)


def _scan(input: Input, files: pa.Table) -> dict[str, ScanResult]:
    dropped: dict[str, None] = {}
    pictures: dict[str, None] = {}

    def examples(file: File) -> Samples:
        samples, facts = input.contents_of(file, _examples, *input.layout.choice_of_columns)
        if facts["image"] and not input.accepts.column:
            input.choices.use(image_column=facts["image"])
        dropped.update(dict.fromkeys(facts["dropped"]))
        pictures.update(dict.fromkeys(facts["pictures"]))
        return samples

    def scan(own: pa.Table) -> ScanResult:
        pictures.clear()
        samples = scan_each(input.folder, own, examples)
        cells = {name: _single(values) for name, values in samples.cells.items()}
        result = ScanResult(replace(samples, cells=cells), own, header=Header(input.uri, tuple(cells)))
        return with_file_columns(input, result, "feature", list(pictures), list(dropped))

    return each_split(input, files, scan)


def _read(value: Callable[[Feature], Record | None], what: str, folder: Folder, samples: Samples) -> Iterator[Sample]:
    names = samples.details["feature"].to_pylist()

    def parse(row: int, record: Bytes) -> Record:
        if (data := value(tf_example.feature(tf_example.packed_features(record).get(names[row], b"")))) is None:
            raise Reject(f"not {what}", names[row])
        return data

    return read_parsed(folder, samples, parse)


TFRECORD = Source(
    "tfrecord",
    "TFRecord",
    (Content.PICTURE,),
    claim_records,
    _scan,
    partial(_read, _image, "an image"),
    list_file=_examples,
    files_stand_alone=True,
    read_through=True,
)
TFRECORD_FILES = replace(TFRECORD, holds=(Content.FILE,), read=partial(_read, _value, "a file"))
