"""TFRecord files with one `Example` for each image: an image file, or a serialized uint8 tensor."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError, Reject
from prep.sources import tf_example
from prep.sources.carried import carry, find_column, set_apart, with_problem
from prep.sources.input import Input, named, select
from prep.sources.ranges import packed_samples
from prep.sources.source import CARRIED, Found, Sample, Source
from prep.sources.splits import each_split
from prep.sources.streams import read_packed, scan_each
from prep.sources.tf_example import Feature, is_image_file, unwrapped
from prep.storage.folder import Folder

_MOST_TEXT_BYTES = 1 << 16


def claim_records(input: Input, files: pa.Table) -> pa.Table:
    return select(
        named(files, tf_example.NAMES), lambda names: pc.invert(pc.match_substring_regex(names, tf_example.NOT_RECORDS))
    )


def _image(feature: Feature) -> Any:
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


def _image_feature(features: dict[str, Feature], asked: str | None, place: str) -> str:
    if asked:
        return find_column(list(features), asked, place, "--image-column")
    images = {name: _image(feature) for name, feature in sorted(features.items())}
    names = [name for name, image in images.items() if isinstance(image, np.ndarray) or is_image_file(image)]
    likely = names if len(names) == 1 else [name for name in names if name in ("image", "image/encoded")]
    if len(likely) != 1:
        finding = f"{' and '.join(names)} are all images" if names else "no feature is an image file or a uint8 tensor"
        raise PrepError(f"In {place}, {finding}. Name one of {', '.join(images)} with --image-column.")
    return likely[0]


def _plain(feature: Feature) -> Any:
    """A number or a short text, or a list of numbers. None for what is not carried along."""
    if isinstance(feature, list) and len(feature) == 1 and len(feature[0]) < _MOST_TEXT_BYTES:
        if isinstance(value := unwrapped(feature[0]), np.ndarray):
            return value.item() if value.size == 1 else None
        with suppress(UnicodeDecodeError):
            return value.decode()
    return feature.tolist() if isinstance(feature, np.ndarray) else None


def _examples(input: Input, file: dict[str, Any]) -> pa.Table:
    place, image = f"{input.folder.uri}/{file['file']}", ""
    offsets, sizes = [], []
    rows: list[dict[str, Any] | None] = []
    for offset, record in tf_example.records(input.folder, file["file"]):
        offsets.append(offset)
        sizes.append(len(record))
        try:
            features = tf_example.features(record)
        except Reject:
            rows.append(None)
            continue
        image = image or _image_feature(features, input.image_column, place)
        rows.append({name: _plain(feature) for name, feature in features.items() if name != image})
    names = sorted({name for row in rows for name, value in (row or {}).items() if value not in (None, [])})
    try:
        columns = {CARRIED + name: pa.array([(row or {}).get(name) for row in rows]) for name in names}
    except pa.ArrowException as error:
        raise PrepError(f"The examples in {place} don't hold the same kinds of value: {error}.") from None
    own = {"id": np.arange(len(rows)), "feature": pa.repeat(image, len(rows))}
    return packed_samples(
        file, offsets, sizes, **own, damaged=pa.array([row is None for row in rows], pa.bool_()), **columns
    )


def _single(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """A feature is a list, even where every example has one value in it."""
    if not pa.types.is_list(values.type) or pc.max(lengths := pc.list_value_length(values)).as_py() > 1:
        return values
    return pc.list_element(pc.if_else(pc.equal(lengths, 1), values, None), 0)


def _scan(input: Input, files: pa.Table) -> dict[str, Found]:
    def scan(own: pa.Table) -> Found:
        rows, features = set_apart(scan_each(input.folder, own, partial(_examples, input)))
        found = with_problem(Found(rows.drop_columns("damaged"), own), rows["damaged"], "damaged")
        others = pa.table({name: _single(features[name]) for name in features.column_names})
        return carry(found, others, input.label_column, input.uri)

    return each_split(input, files, scan)


def _read(folder: Folder, samples: pa.Table) -> Iterator[Sample]:
    files, ids, names = (samples[name].to_pylist() for name in ("file", "id", "feature"))
    for row, record in read_packed(folder, samples):
        try:
            if isinstance(record, Reject):
                raise record
            image = _image(tf_example.feature(tf_example.packed_features(record).get(names[row], b"")))
        except Reject as reject:
            image = reject
        yield Sample(row, f"{files[row]}#{ids[row]}", Reject("not an image", names[row]) if image is None else image)


TFRECORD = Source("tfrecord", "TFRecord", claim_records, _scan, _read)
