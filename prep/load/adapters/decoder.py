"""Decoding for `ray.data.read_parquet(...).map_batches(...)`."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from prep.errors import PrepError
from prep.fields import BOXES, KEY, BoxValues, Field, Image, Mask, SourceSide
from prep.fields.boxes import BoxBatch
from prep.format import names
from prep.format.manifest import Manifest
from prep.format.versions import open_version
from prep.load.adapters.host import Host
from prep.load.pipeline.columns import Names, choose_columns, common_shape
from prep.load.pipeline.crops import AnyCrop
from prep.load.pipeline.make import PerChannel, Pipeline
from prep.load.pipeline.spatial import GEOMETRY, Spatial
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
    crop: AnyCrop | None = None,
    seed: int | None = None,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    key: bool = False,
    columns: Names | None = None,
    dtype: str = "float32",
) -> Callable[[Mapping[str, Any]], Iterator[dict[str, NDArray[Any]]]]:
    """A function for `map_batches` that turns the stored rows of the data set at `uri` into arrays.

    Images come out as normalised float32 NCHW, or with `dtype="uint8"` as plain pixels, which `normaliser`
    finishes on the training device. `flip`, `crop`, `mean` and `std` are `Loader`'s. Flips and crops are drawn anew on
    every pass, or with a `seed`, from that and the row's key alone.

    Text and lists of numbers, which `iter_torch_batches` may refuse, are left out unless `key` or `columns` asks for
    them. Boxes are padded with -1 to the most that any row has, and nothing else is padded.

    The function yields its results in pieces, because Ray may pass it a whole shard: 3 GB, once decoded.
    """
    if not isinstance(uri, str | os.PathLike):
        raise PrepError("decoder takes the URI that Ray reads. For chosen rows, write them with data.save(uri) first.")
    manifest = open_version(open_folder(uri, FIRST_CONTACT)).manifest
    _check_files(open_folder(uri), manifest)
    chosen, affine = choose_columns(manifest.columns, columns, key)
    named = [columns] if isinstance(columns, str) else columns or ()
    chosen = [field for field in chosen if field.name in named or not (_as_it_is(field) and field.shape)]
    if dtype not in ("float32", "uint8"):
        raise PrepError(f"dtype can't be {dtype!r}. Choose from float32, uint8.")
    if seed is not None and not ((flip or crop) and isinstance(seed, int | np.integer)):
        raise PrepError(f"seed is {seed!r}. It must be a whole number, and is only for flip and crop.")
    normalised, host = dtype == "float32", Host(np.dtype(dtype))
    spatial = Spatial.checked(manifest, chosen, flip, crop, affine)
    pipeline = Pipeline.checked(chosen, planar=True, normalised=normalised, spatial=spatial, mean=mean, std=std)
    shaped = spatial.shaped(chosen)
    spec = Rows().buffers(manifest, shaped)
    unknown = any(
        own.compressed and -1 in own.shape and f"{own.name}.shape" not in manifest.statistics for own in shaped
    )
    row_bytes = sum(spec.array_bytes) * (60 if unknown else np.dtype(dtype).itemsize)  # JPEG frames shrink so much.
    piece = _BLOCK_BYTES // max(1, row_bytes) + 1
    ragged = {own.name for own in shaped if common_shape(manifest, own) is None and not isinstance(own, BoxValues)}
    most_boxes = int(manifest.statistics[f"{BOXES.name}.shape"].max[0]) if BOXES in manifest.columns else 0

    def decoded(fields: Sequence[Field], batch: Mapping[str, Any], rows: slice, draws: NDArray[Any]) -> dict[str, Any]:
        gathered = {field.name: field.gather(_stored(field, batch[field.name][rows]), fresh) for field in fields}
        gathered |= {n: replace(own, room=most_boxes) for n, own in gathered.items() if isinstance(own, BoxBatch)}
        made = pipeline.make(gathered, draws[rows], (seed or 0,), fresh)
        return {name: host.send(values) for name, values in made.items() if name in gathered or name == GEOMETRY}

    def decode(batch: Mapping[str, Any]) -> Iterator[dict[str, NDArray[Any]]]:
        if lacking := [own.name for own in spatial.needed if own.name not in batch]:
            raise PrepError(f"Boxes and geometry depend on the column {lacking[0]}. Let read_parquet read it too.")
        present, draws = [field for field in chosen if field.name in batch], _sample_numbers(batch, seed)
        fields = list(dict.fromkeys([*(own for own in present if not _as_it_is(own)), *spatial.needed]))
        # Those that lie in an image share its geometry, so they are made together.
        alone = [own for own in fields if own.name in ragged or (spatial.varied and not spatial.crop and _lies(own))]
        together = [own for own in fields if own not in alone]
        for start in range(0, len(draws), piece):
            rows = slice(start, min(start + piece, len(draws)))
            made = {own.name: batch[own.name][rows] for own in present} | decoded(together, batch, rows, draws)
            each = [decoded(alone, batch, slice(i, i + 1), draws) for i in range(start, rows.stop if alone else start)]
            for name in each[0] if each else ():
                made[name] = (
                    _objects([own[name][0] for own in each])
                    if name in ragged
                    else np.concatenate([own[name] for own in each])
                )
            yield made

    return decode


def _as_it_is(field: Field) -> bool:
    return field.native and not isinstance(field, BoxValues)


def _lies(field: Field) -> bool:
    """Whether it lies in the row's image, or tells where that lies in its source."""
    return isinstance(field, Image | Mask | BoxValues | SourceSide)


def _stored(field: Field, values: NDArray[Any]) -> StoredValues:
    """Ray's values as the bytes that the file has for them."""
    if field.native:
        return StoredValues.joined(
            [np.array(list(own) if field.shape else own, field.dtype).tobytes() for own in values]
        )
    return StoredValues.joined(values)


def _objects(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """This is how Ray Data holds tensors whose shapes differ."""
    return np.fromiter(arrays, object, len(arrays))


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
