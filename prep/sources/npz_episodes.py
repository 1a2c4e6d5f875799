"""One .npz for each episode, as obs_act_etc/N/data.npz, with any frames in states_and_ims/N/ims/."""

import io
import lzma
import re
import shutil
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import pyarrow as pa

from prep.errors import Reject
from prep.sources.input import Input, named
from prep.sources.npy import read_npy
from prep.sources.parts import Part, read_parts, samples_of_parts
from prep.sources.ranges import MAX_SAMPLE_BYTES, MAX_UNPACKED_BYTES, too_large
from prep.sources.source import Found, Source
from prep.sources.splits import each_split
from prep.sources.steps import first_step, step_problem
from prep.storage.folder import Bytes

_FRAME = re.compile(r"(.*)states_and_ims/([^/]+)/ims/(\d+)(?:_([^/]+))?\.\w+")


def _claim(input: Input, files: pa.Table) -> pa.Table:
    archives = named(files, r"(?i)\.npz$")
    return named(archives, "(^|/)obs_act_etc/") or archives


def _scan(input: Input, files: pa.Table) -> dict[str, Found]:
    frames: dict[str, list[tuple[str, int, dict[str, Any]]]] = defaultdict(list)
    for file in [] if input.file else input.images.to_pylist():
        if match := _FRAME.fullmatch(file["file"]):
            camera = f"frames_{match[4]}" if match[4] else "frames"
            frames[f"{match[1]}obs_act_etc/{match[2]}"].append((camera, int(match[3]), file))
    first = first_step([step for _, step, _ in own] for own in frames.values())

    def scan(own: pa.Table) -> Found:
        samples, used = [], []
        for file in own.to_pylist():
            shots = sorted(frames.get(file["file"].rpartition("/")[0], []), key=lambda shot: shot[:2])
            cameras = dict.fromkeys(camera for camera, _, _ in shots)
            problems = (
                step_problem([step for c, step, _ in shots if c == camera], first, camera) for camera in cameras
            )
            parts = [Part.whole("", file), *(Part.whole(camera, image) for camera, _, image in shots)]
            samples.append((file["file"], parts, next(filter(None, problems), None)))
            used += [image for _, _, image in shots]
        inputs = pa.concat_tables([own, pa.Table.from_pylist(used, own.schema)])
        return Found(samples_of_parts(samples), inputs, ordered=True)

    return each_split(input, files, scan)


@contextmanager
def _rejecting_damage() -> Iterator[None]:
    """For calls to `zipfile` alone."""
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, ValueError, RuntimeError) as error:
        raise Reject("damaged", str(error)) from None


def _arrays(data: Bytes) -> dict[str, Any]:
    if not len(data):
        raise Reject("empty")
    with _rejecting_damage():
        archive = zipfile.ZipFile(io.BytesIO(data))
    members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    if (size := sum(member.file_size for member in members)) > MAX_UNPACKED_BYTES:
        raise too_large(size, MAX_UNPACKED_BYTES)
    arrays = {member.filename[:-4]: read_npy(_unpacked(archive, member)) for member in members}
    return {name: array for name, array in arrays.items() if array is not None}


def _unpacked(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Bytes:
    """It is read in pieces, since `ZipFile.read` holds the whole twice, and trusts the stream over the stated size."""
    content = io.BytesIO()
    with _rejecting_damage(), archive.open(member) as stream:
        shutil.copyfileobj(stream, content, 1 << 20)
    return content.getvalue()


def _episode(parts: list[tuple[str, Bytes]]) -> dict[str, Any]:
    cameras = defaultdict(list)
    for camera, frame in parts[1:]:
        cameras[camera].append(frame)
    return _arrays(parts[0][1]) | cameras


NPZ_EPISODES = Source("npz", "episodes in .npz files", _claim, _scan, partial(read_parts, _episode, MAX_SAMPLE_BYTES))
