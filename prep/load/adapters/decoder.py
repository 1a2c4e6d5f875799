"""Decoding for `ray.data.read_parquet(...).map_batches(...)`."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from prep.errors import PrepError
from prep.fields import KEY, Field
from prep.format import names
from prep.format.manifest import Manifest
from prep.format.versions import open_version
from prep.load.adapters.host import Host
from prep.load.pipeline.columns import choose_columns, common_shape
from prep.load.pipeline.make import Crop, PerChannel, Pipeline
from prep.load.samplers.rows import Rows
from prep.ops.stored_values import StoredValues, fresh
from prep.storage import FIRST_CONTACT, open_folder
from prep.storage.folder import Folder, sizes_in
from prep.words import some

_BLOCK_BYTES = 128 << 20
"""Ray copies results together until they fill a block. One that does so by itself is spared that: a fifth faster."""


def decoder(
    uri: str | os.PathLike[str],
    *,
    flip: bool = False,
    crop: Crop | None = None,
    seed: int | None = None,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    key: bool = False,
    columns: Sequence[str] | None = None,
    dtype: str = "float32",
) -> Callable[[Mapping[str, Any]], Iterator[dict[str, NDArray[Any]]]]:
    """A function for `map_batches` that turns the stored rows of the data set at `uri` into arrays.

    Images come out as normalised float32 NCHW, or with `dtype="uint8"` as plain pixels. `flip`, `crop`, `mean` and
    `std` are `Loader`'s. Flips and crops are drawn anew on every pass, or with a `seed`, from that and the row's key
    alone. Text and lists of numbers, which `iter_torch_batches` may refuse, are left out unless `key` or
    `columns` asks for them.

    The function yields its results in pieces, because Ray may pass it a whole shard: 3 GB, once decoded.
    """
    manifest = open_version(open_folder(uri, FIRST_CONTACT)).manifest
    _check_files(open_folder(uri), manifest)
    chosen = choose_columns(manifest.columns, columns, key)
    chosen = [field for field in chosen if columns is not None or not (field.native and field.shape)]
    ragged = {field for field in chosen if common_shape(manifest, field) is None}
    if dtype not in ("float32", "uint8"):
        raise PrepError(f"dtype can't be {dtype!r}. Choose from float32, uint8.")
    if seed is not None and not ((flip or crop) and isinstance(seed, int | np.integer)):
        raise PrepError(f"seed is {seed!r}. It must be a whole number, and is only for flip and crop.")
    normalised, host = dtype == "float32", Host(np.dtype(dtype))
    pipeline = Pipeline.checked(chosen, planar=True, normalised=normalised, flip=flip, crop=crop, mean=mean, std=std)
    spec = Rows().buffers(manifest, chosen)
    row_bytes = sum(spec.array_bytes) * (60 if spec.padded else np.dtype(dtype).itemsize)  # JPEG frames shrink so much.
    piece = _BLOCK_BYTES // max(1, row_bytes) + 1

    def decoded(field: Field, values: NDArray[Any], draws: NDArray[Any]) -> Any:
        gathered = {field.name: field.gather(StoredValues.joined(values), fresh)}
        return host.send(pipeline.make(gathered, draws, (seed or 0,), fresh)[field.name])

    def column(field: Field, values: NDArray[Any], draws: NDArray[Any]) -> Any:
        if field.native or field not in ragged:
            return values if field.native else decoded(field, values, draws)
        arrays = np.empty(len(values), object)  # This is how Ray Data holds tensors whose shapes differ.
        for i in range(len(values)):
            (arrays[i],) = decoded(field, values[i : i + 1], draws[i : i + 1])
        return arrays

    def decode(batch: Mapping[str, Any]) -> Iterator[dict[str, NDArray[Any]]]:
        present, draws = [field for field in chosen if field.name in batch], _sample_numbers(batch, seed)
        for rows in (slice(start, start + piece) for start in range(0, len(draws), piece)):
            yield {field.name: column(field, batch[field.name][rows], draws[rows]) for field in present}

    return decode


def _sample_numbers(batch: Mapping[str, Any], seed: int | None) -> NDArray[np.uint64]:
    """What each row's draws depend on. Seeded ones don't depend on how Ray cuts and orders the batches."""
    if seed is None:
        return np.random.default_rng().integers(0, 2**64, len(next(iter(batch.values()))), np.uint64)
    if KEY.name not in batch:
        raise PrepError("Seeded flips and crops depend on each row's key. Let read_parquet read the column key too.")
    return np.fromiter(map(xxhash.xxh3_64_intdigest, map(str.encode, batch[KEY.name])), np.uint64)


def _check_files(folder: Folder, manifest: Manifest) -> None:
    """Ray reads whichever files it finds, so it would miss a lost shard, and take a stray one."""
    found = {name: size for name, size in sizes_in(folder).items() if names.passes_for_data(name)}
    expected = {shard.name: shard.size for shard in manifest.shards}
    if wrong := sorted(name for name in found.keys() | expected.keys() if found.get(name) != expected.get(name)):
        raise PrepError(f"In {folder.uri}, {some(wrong, len(wrong))} is missing, damaged or stray. Run `prep verify`.")
