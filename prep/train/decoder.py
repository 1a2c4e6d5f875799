"""Decoding for `ray.data.read_parquet(...).map_batches(...)`."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from prep import seeded
from prep.errors import PrepError
from prep.format import names
from prep.format.columns import KEY, Column
from prep.format.images import decode_jpeg, decoding_buffer, normalise, shift_and_scale
from prep.format.manifest import Manifest, read_manifest
from prep.storage import FIRST_CONTACT, open_folder
from prep.storage.folder import Folder
from prep.train.choose import choose_columns, steady_shape
from prep.words import some

_BLOCK_BYTES = 128 << 20
"""Ray copies results together until they fill a block. One that does so by itself is spared that: a fifth faster."""


def decoder(
    uri: str | os.PathLike[str],
    *,
    flip: bool = False,
    seed: int | None = None,
    key: bool = False,
    columns: Sequence[str] | None = None,
    dtype: str = "float32",
) -> Callable[[Mapping[str, Any]], Iterator[dict[str, NDArray[Any]]]]:
    """A function for `map_batches` that turns the stored rows of the data set at `uri` into arrays.

    Images come out as normalised float32 NCHW, or with `dtype="uint8"` as plain pixels. `flip` mirrors each with
    a chance of one half, drawn anew on every pass, or with a `seed`, from that and the row's key alone. Text, which
    `iter_torch_batches` refuses, is left out unless `key` or `columns` asks for it.

    The function yields its results in pieces, because Ray may pass it a whole shard: 3 GB, once decoded.
    """
    manifest = read_manifest(open_folder(uri, FIRST_CONTACT))
    _check_files(open_folder(uri), manifest)
    chosen = choose_columns(manifest.columns, columns, key)
    ragged = {column for column in chosen if steady_shape(manifest, column) is None}
    if dtype not in ("float32", "uint8"):
        raise PrepError(f"dtype can't be {dtype!r}. Choose from float32, uint8.")
    if dtype == "uint8" and any(column.is_image and not column.holds_pixels for column in chosen):
        raise PrepError(f"{uri} holds normalised floats, which can't be read as uint8.")
    if flip and not any(column.is_image for column in chosen):
        raise PrepError(f"flip is for images, and these batches of {uri} have none.")
    if seed is not None and not (flip and isinstance(seed, int | np.integer)):
        raise PrepError(f"seed is {seed!r}. It must be a whole number, and is only for flip=True.")
    if ragged:  # Frames may be 60 times their stored size.
        row_bytes = 60 * manifest.bytes // manifest.rows
    else:
        row_bytes = sum(
            math.prod(c.shape) * np.dtype(dtype).itemsize if c.is_image else c.decoded_bytes for c in chosen if c.dtype
        )
    piece = _BLOCK_BYTES // max(1, row_bytes) + 1

    def decode(batch: Mapping[str, Any]) -> Iterator[dict[str, NDArray[Any]]]:
        present = [column for column in chosen if column.name in batch]
        mirrored = _draws(batch, seed) < 0.5 * flip
        for start in range(0, len(batch[present[0].name]), piece):
            values = {column: batch[column.name][start : start + piece] for column in present}
            flips = mirrored[start : start + piece]
            yield {c.name: (_ragged if c in ragged else _decoded)(c, values[c], flips, dtype) for c in present}

    return decode


def _draws(batch: Mapping[str, Any], seed: int | None) -> NDArray[np.float64]:
    """A number in [0, 1) for each row. Seeded ones don't depend on how Ray cuts and orders the batches."""
    if seed is None:
        return np.random.default_rng().random(len(next(iter(batch.values()))))
    if KEY.name not in batch:
        raise PrepError("Seeded flips depend on each row's key. Let read_parquet read the column key too.")
    return seeded.uniform(
        np.fromiter(map(xxhash.xxh3_64_intdigest, map(str.encode, batch[KEY.name])), np.uint64), seed, "flip"
    )


def _check_files(folder: Folder, manifest: Manifest) -> None:
    """Ray reads whichever files it finds, so it would miss a lost shard, and take a stray one."""
    found = {file["file"]: file["size"] for file in folder.listing().to_pylist() if names.passes_for_data(file["file"])}
    expected = {shard.name: shard.size for shard in manifest.shards}
    if wrong := sorted(name for name in found.keys() | expected.keys() if found.get(name) != expected.get(name)):
        raise PrepError(f"In {folder.uri}, {some(wrong, len(wrong))} is missing, damaged or stray. Run `prep verify`.")


def _ragged(column: Column, values: NDArray[Any], flips: NDArray[np.bool_], dtype: str) -> NDArray[Any]:
    """An array of arrays, which is how Ray Data holds tensors whose shapes differ."""
    arrays = np.empty(len(values), object)
    for i, array in enumerate(map(column.decode, values)):
        if column.holds_pixels:
            array = array[..., ::-1, :] if flips[i] else array
            array = (
                normalise(array, column.mean, column.std) if dtype == "float32" else np.moveaxis(array, -1, -3).copy()
            )
        arrays[i] = array
    return arrays


def _decoded(column: Column, values: NDArray[Any], flips: NDArray[np.bool_], dtype: str) -> NDArray[Any]:
    if column.encoding in ("number", "text", "bytes"):
        return values
    if not column.is_image:
        return np.stack([column.decode(value) for value in values])
    from prep.train.copying import to_image

    if not column.holds_pixels:
        images = np.stack([column.decode(value) for value in values]).astype(np.float32, copy=False)
        images[flips] = images[flips, ..., ::-1]
        return images
    height, width, channels = column.shape
    images = np.empty((len(values), channels, height, width), dtype)
    plain = np.array([[0] * channels, [1] * channels], np.float32)
    shift, scale = shift_and_scale(column.mean, column.std)[..., 0, 0] if dtype == "float32" else plain
    scratch = decoding_buffer(column.decoded_bytes)
    for value, mirrored, image in zip(values, flips.tolist(), images, strict=True):
        pixels = decode_jpeg(value, channels, scratch) if column.encoding == "jpeg" else column.decode(value)
        to_image(pixels, shift, scale, mirrored, image)
    return images
