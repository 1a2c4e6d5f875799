"""Episodes in HDF5: robomimic's and robosuite's `data/demo_N`, or as ALOHA has them, a file for each."""

import math
import re
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import Reject
from prep.extras import import_extra
from prep.records import NOT_NUMBERS, Content, Episode, PerEpisode, Streamed
from prep.sources.containers import split_by_name
from prep.sources.input import File, Input, files_in, named
from prep.sources.natural import in_natural_order, natural_sorted
from prep.sources.presets.episode_splits import by_named_splits
from prep.sources.ranges import MAX_UNPACKED_BYTES, too_large
from prep.sources.samples import Contents, Samples, problems_of
from prep.sources.source import Sample, ScanResult, Source
from prep.storage.file_range import FileRange, open_range
from prep.storage.folder import Folder

_NUMBERED = r"(?i)(traj|trajectory|demo|episode|ep)[_-]?\d+"
_STREAMED_STEP = 8 << 10
"""Steps of more bytes are read a few at a time."""
_BLOCK_BYTES = 8 << 20
_MOST_CHUNK_BYTES = 256 << 20
_PADDED_LENGTHS = "compress_len"
"""ALOHA's table of its JPEG files' sizes, by camera and then by step. A file shows its own end."""


@contextmanager
def _opened(file: FileRange) -> Iterator[Any]:
    h5py = import_extra("h5py")
    with _rejecting_damage(), open_range(file) as opened, h5py.File(opened, "r") as root:
        yield root


@contextmanager
def _rejecting_damage() -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, RuntimeError, OverflowError, UnicodeError) as error:
        raise Reject("damaged", f"{error!s:.200}") from None


def _claim(input: Input, files: pa.Table) -> pa.Table:
    return named(files, r"(?i)\.(hdf5|h5)$")


def _list(input: Input, file: File) -> Contents:
    """A member is the group of a demonstration, or "" for the whole file. Its facts are the splits in `mask`."""
    h5py, members, masks, problem = import_extra("h5py"), [""], {}, None
    try:
        with _opened(FileRange(input.folder, file.name, file.version)) as root:
            groups: Any = (own if isinstance(own := root.get(name), h5py.Group) else {} for name in ("data", "mask"))
            data, mask = groups
            if demos := [name for name in data if data.get(name, getclass=True) is h5py.Group]:
                members = [f"data/{name}" for name in natural_sorted(demos)]
                masks = {name: [f"data/{own}" for own in np.ravel(mask[name][()]).astype(str)] for name in mask}
            elif numbered := [name for name in root if re.fullmatch(_NUMBERED, name)]:
                members = natural_sorted(numbered)
    except Reject as reject:
        problem = reject
    sizes = np.full(len(members), file.size // len(members))
    samples = Samples.packed(file, np.arange(len(members)), sizes, pa.array(members, pa.string()))
    keys = pa.chunked_array([[f"{file.name}#{own}" if own else file.name for own in members]], pa.large_string())
    return Contents(replace(samples, names=keys, problems=problems_of([problem] * len(members))), {"masks": masks})


def _scan(input: Input, files: pa.Table) -> dict[str, ScanResult]:
    files = in_natural_order(files)
    each = [input.contents_of(file, _list) for file in files_in(files)]
    samples, masks = Samples.concat(own.samples for own in each), []
    for contents in each:
        assert contents.samples.members is not None
        named_in = {name: set(own) for name, own in contents.facts["masks"].items()}
        masks += [
            [name for name in named_in if demo in named_in[name]] for demo in contents.samples.members.to_pylist()
        ]
    kept = ~input.excludes(samples.paths.full)
    samples, masks = samples.filter(kept), [own for own, keep in zip(masks, kept, strict=True) if keep]
    known = sorted({name for own in masks for name in own})
    usual = [name for name in known if name.lower() in ("train", "valid", "val", "validation", "test")]
    if not input.layout.pattern and (len(usual) > 1 or set(input.layout.splits or ()) & set(known)):
        results = by_named_splits(input, samples, masks, usual)
    else:
        results = split_by_name(input, samples, samples.files)
    if others := [name for name in known if name not in results and not input.layout.splits]:
        input.choices.note(f"mask/ also names {', '.join(others)}, which --splits can build.")
    used = {split: own.samples.files.unique().cast(pa.large_string()) for split, own in results.items()}
    return {
        split: replace(own, inputs=files.filter(pc.is_in(files["file"], used[split]))) for split, own in results.items()
    }


def _steps(file: FileRange, path: str, files: bool) -> Generator[Any]:
    """They are read in whole chunks, so that none is unpacked twice."""
    with _opened(file) as root:
        dataset = root[path]
        step, chunk = _step_bytes(dataset), (dataset.chunks or (1,))[0]
        count = (
            64
            if dataset.dtype == object
            else min(chunk * max(1, _BLOCK_BYTES // (chunk * step)), max(1, _MOST_CHUNK_BYTES // step))
        )
        for start in range(0, len(dataset), count):
            for own in dataset[start : start + count]:
                yield _file(own) if files else own


def _step_bytes(dataset: Any) -> int:
    return max(1, int(math.prod(dataset.shape[1:]) * dataset.dtype.itemsize))


def _file(step: Any) -> bytes:
    """Without the zeros that pad a JPEG file to the length of the longest."""
    data = step.encode() if isinstance(step, str) else bytes(step)
    return data.rstrip(b"\0") if data.startswith(b"\xff\xd8") else data


def _field(file: FileRange, dataset: Any) -> Any:
    if dataset.shape is None or dataset.dtype.names or dataset.is_virtual or dataset.external:
        return NOT_NUMBERS
    if (step := _step_bytes(dataset)) > _MOST_CHUNK_BYTES:
        raise too_large(step, _MOST_CHUNK_BYTES)
    if dataset.shape and len(dataset):
        packed = (dataset.ndim == 2 and dataset.dtype == np.uint8) or (
            dataset.ndim == 1 and dataset.dtype.kind in "OSV"
        )
        first = _file(dataset[0]) if packed else b""
        files = first.startswith((b"\xff\xd8\xff", b"\x89PNG"))
        if files or (step > _STREAMED_STEP and dataset.dtype.kind in "biuf"):
            return Streamed(partial(_steps, file, dataset.name, files), files, len(dataset), first * files)
    if dataset.nbytes > MAX_UNPACKED_BYTES:
        raise too_large(dataset.nbytes, MAX_UNPACKED_BYTES)
    return np.asarray(dataset[()])


def _episode(file: FileRange, root: Any, member: str) -> Episode:
    """Its datasets by their paths, and as single values, the attributes in it and above it."""
    h5py, group, episode = import_extra("h5py"), root[member or "/"], dict[str, Any]()

    def visit(path: str, link: Any) -> None:
        if isinstance(link, h5py.ExternalLink):
            episode[path] = NOT_NUMBERS
        elif (own := group.get(path)) is not None and path != _PADDED_LENGTHS:
            episode.update({path: _field(file, own)} if isinstance(own, h5py.Dataset) else {})
            episode.update({f"{path}/{name}": PerEpisode(value) for name, value in own.attrs.items()})

    group.visititems_links(visit)
    for owner in (group, group.parent, root) if member else (root,):
        episode |= {name: PerEpisode(value) for name, value in owner.attrs.items() if name not in episode}
    return episode


def _read(folder: Folder, samples: Samples) -> Iterator[Sample]:
    assert samples.members is not None
    keys, members = samples.keys.to_pylist(), samples.members.to_pylist()
    files = list(zip(samples.files.to_pylist(), samples.versions.to_pylist(), strict=True))
    for (name, version), rows in groupby(range(len(keys)), files.__getitem__):
        file, root = FileRange(folder, name, version), None
        with ExitStack() as stack:
            for row in rows:
                try:
                    root = root or stack.enter_context(_opened(file))
                    with _rejecting_damage():
                        sample = Sample(row, keys[row], _episode(file, root, members[row]))
                except Reject as reject:
                    sample = Sample(row, keys[row], Reject(reject.reason, reject.detail))
                yield sample


HDF5 = Source("hdf5", "episodes in HDF5 files", (Content.EPISODE,), _claim, _scan, _read, list_file=_list)
