"""One .npz for each episode, as obs_act_etc/N/data.npz, with any frames in states_and_ims/N/ims/."""

import io
import re
import zipfile
import zlib
from collections import defaultdict
from functools import partial
from typing import Any

import pyarrow as pa

from prep.errors import Reject
from prep.sources.input import Input, named
from prep.sources.npy import read_npy
from prep.sources.parts import Part, read_parts, samples_of_parts
from prep.sources.ranges import MAX_SAMPLE_BYTES, too_large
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


def _arrays(data: Bytes) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if (size := sum(member.file_size for member in archive.infolist())) > 4 * MAX_SAMPLE_BYTES:
                raise too_large(size)
            arrays = {n[:-4]: read_npy(archive.read(n)) for n in archive.namelist() if n.endswith(".npy")}
            return {name: array for name, array in arrays.items() if array is not None}
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError, RuntimeError) as error:
        raise Reject("damaged" if len(data) else "empty", str(error)) from None


def _episode(parts: list[tuple[str, Bytes]]) -> dict[str, Any]:
    cameras = defaultdict(list)
    for camera, frame in parts[1:]:
        cameras[camera].append(frame)
    return _arrays(parts[0][1]) | cameras


NPZ_EPISODES = Source("npz", "episodes in .npz files", _claim, _scan, partial(read_parts, _episode))
