"""One .npz for each episode, as obs_act_etc/N/data.npz, with any frames in states_and_ims/N/ims/."""

import io
import lzma
import re
import shutil
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from prep.errors import Reject
from prep.records import NOT_NUMBERS, Content, Episode, Picture
from prep.sources.containers import split_by_name
from prep.sources.formats.folders import read_files
from prep.sources.formats.npy import read_npy
from prep.sources.input import IMAGE, Input, named
from prep.sources.natural import in_natural_order
from prep.sources.parts import FileFormat, Group, grouped, parts_of, read_parts
from prep.sources.presets.steps import first_step, step_problem
from prep.sources.ranges import MAX_SAMPLE_BYTES, MAX_UNPACKED_BYTES, too_large
from prep.sources.samples import Samples
from prep.sources.source import ScanResult, Source
from prep.storage.folder import Bytes

_NPZ, _IN_PLAY_DATA = r"(?i)\.npz$", "(^|/)obs_act_etc/"
_FRAME = re.compile(r"(.*)states_and_ims/([^/]+)/ims/(\d+)(?:_([^/]+))?\.\w+")


def _claim(input: Input, files: pa.Table) -> pa.Table:
    archives = named(files, _NPZ)
    return named(archives, _IN_PLAY_DATA) or archives


def _group(paths: Sequence[str]) -> list[Group]:
    """Each .npz, with its frames by camera and step. A frame's role is its camera."""
    frames: dict[str, list[tuple[str, int, int]]] = defaultdict(list)
    episodes = []
    for row, path in enumerate(paths):
        if re.search(_NPZ, path):
            episodes.append(row)
        elif match := _FRAME.fullmatch(path):
            camera = f"frames_{match[4]}" if match[4] else "frames"
            frames[f"{match[1]}obs_act_etc/{match[2]}"].append((camera, int(match[3]), row))
    first = first_step([step for _, step, _ in own] for own in frames.values())

    def group(row: int) -> Group:
        shots = sorted(frames.get(paths[row].rpartition("/")[0], []))
        cameras = dict.fromkeys(camera for camera, _, _ in shots)
        problems = (step_problem([step for c, step, _ in shots if c == camera], first, camera) for camera in cameras)
        return Group([("", row), *((camera, at) for camera, _, at in shots)], next(filter(None, problems), None))

    return list(map(group, [row for row in episodes if re.search(_IN_PLAY_DATA, paths[row])] or episodes))


def _scan(input: Input, files: pa.Table) -> dict[str, ScanResult]:
    listing = pa.concat_tables([in_natural_order(files), files[:0] if input.file else input.images])
    samples = grouped(Samples.of_files(listing), _group(listing["file"].to_pylist()))
    splits = {}
    for split, result in split_by_name(input, samples, samples.files).items():
        used = parts_of(result.samples).listing
        splits[split] = replace(result, inputs=pa.concat_tables([named(used, _NPZ), named(used, IMAGE)]))
    return splits


@contextmanager
def _rejecting_damage() -> Iterator[None]:
    """For calls to `zipfile` alone."""
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, ValueError, RuntimeError) as error:
        raise Reject("damaged", str(error)) from None


def _arrays(data: Bytes) -> dict[str, NDArray[Any]]:
    if not len(data):
        raise Reject("empty")
    with _rejecting_damage():
        archive = zipfile.ZipFile(io.BytesIO(data))
    members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    if (size := sum(member.file_size for member in members)) > MAX_UNPACKED_BYTES:
        raise too_large(size, MAX_UNPACKED_BYTES)
    arrays = {member.filename[:-4]: read_npy(_unpacked(archive, member)) for member in members}
    return {name: NOT_NUMBERS if array is None else array for name, array in arrays.items()}


def _unpacked(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Bytes:
    """It is read in pieces, since `ZipFile.read` holds the whole twice, and trusts the stream over the stated size."""
    content = io.BytesIO()
    with _rejecting_damage(), archive.open(member) as stream:
        shutil.copyfileobj(stream, content, 1 << 20)
    return content.getvalue()


def _episode(parts: list[tuple[str, Bytes]]) -> Episode:
    cameras: dict[str, list[Picture]] = defaultdict(list)
    for camera, frame in parts[1:]:
        cameras[camera].append(frame)
    return {**_arrays(parts[0][1]), **cameras}


_NAMES = f"{_NPZ}|states_and_ims/.*{IMAGE.removeprefix('(?i)')}"
NPZ = FileFormat(Content.EPISODE, "episodes in .npz files", _NAMES, _group, _episode, MAX_SAMPLE_BYTES, classes=False)
_read = partial(read_parts, read_files, NPZ.parse, NPZ.limit)
NPZ_EPISODES = Source("npz", NPZ.description, (NPZ.content,), _claim, _scan, _read)
