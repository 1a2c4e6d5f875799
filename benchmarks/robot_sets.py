"""LeRobot v3 data sets of any size, whose episodes all show one 640x480 AV1 clip. Its packets are copied."""

import io
import json
from itertools import batched
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from benchmarks.made import camera_frames

CAMERA, FPS, TASKS = "observation.images.top", 30, ["Pick up the bottle.", "Put the bottle down."]
_EPISODES_IN_A_FILE = 50


def write_clip(folder: Path) -> None:
    """Made-up frames, encoded as LeRobot does by default."""
    with av.open(folder / "clip.mp4", "w") as file:
        stream = file.add_stream("libsvtav1", FPS, {"g": "2", "crf": "30", "preset": "12"})
        stream.codec_context.width, stream.codec_context.height = 640, 480
        for _, data in camera_frames(221):
            picture = Image.open(io.BytesIO(data)).resize((640, 480))
            file.mux(stream.encode(av.VideoFrame.from_image(picture)))
        file.mux(stream.encode())


def write_repeated(clip: Path, path: Path, times: int) -> int:
    """Gives the clip's number of frames."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(clip) as source, av.open(path, "w") as file:
        stream = file.add_stream_from_template(source.streams.video[0], opaque=True)
        stream.time_base = unit = source.streams.video[0].time_base
        packets = [(bytes(own), own.is_keyframe) for own in source.demux(video=0) if own.size]
        for number in range(times * len(packets)):
            data, is_keyframe = packets[number % len(packets)]
            packet = av.Packet(data)
            packet.stream, packet.time_base, packet.is_keyframe = stream, unit, is_keyframe
            packet.pts = packet.dts = round(number / FPS / unit)
            packet.duration = round(1 / FPS / unit)
            file.mux(packet)
    return len(packets)


def write_lerobot(folder: Path, clip: Path, episodes: int, repeats: int = 1) -> None:
    """Each episode shows the clip so many times."""
    listed, draw, first = [], np.random.default_rng(0), 0
    for file, own in enumerate(batched(range(episodes), _EPISODES_IN_A_FILE, strict=False)):
        name = f"chunk-000/file-{file:03}"
        steps = repeats * write_repeated(clip, folder / f"videos/{CAMERA}/{name}.mp4", repeats * len(own))
        numbers, frames = np.repeat(own, steps), np.tile(np.arange(steps), len(own))
        columns = {
            field: pa.FixedSizeListArray.from_arrays(draw.normal(size=len(frames) * 26).astype(np.float32), 26)
            for field in ("observation.state", "action")
        }
        columns |= {"timestamp": (frames / FPS).astype(np.float32), "frame_index": frames, "episode_index": numbers}
        columns |= {"index": first + np.arange(len(frames)), "task_index": numbers % 2}
        _write(folder / f"data/{name}.parquet", pa.table(columns))
        for at, number in enumerate(own):
            row = {"episode_index": number, "tasks": [TASKS[number % 2]], "length": steps}
            row |= {"dataset_from_index": first, "dataset_to_index": (first := first + steps)}
            for kind in ("data", f"videos/{CAMERA}"):
                row |= {f"{kind}/chunk_index": 0, f"{kind}/file_index": file}
            times = {"from_timestamp": at * steps / FPS, "to_timestamp": (at + 1) * steps / FPS}
            listed.append(row | {f"videos/{CAMERA}/{key}": own for key, own in times.items()})
    _write(folder / "meta/episodes/chunk-000/file-000.parquet", pa.Table.from_pylist(listed))
    column = {"name": "task", "field_name": "task", "pandas_type": "unicode", "numpy_type": "object", "metadata": None}
    as_index = {"index_columns": ["task"], "columns": [column], "column_indexes": []}
    tasks = pa.table({"task_index": range(2), "task": TASKS}, metadata={"pandas": json.dumps(as_index)})
    _write(folder / "meta/tasks.parquet", tasks)
    features = {
        name: {"dtype": "int64" if "index" in name else "float32", "shape": [26 if at < 2 else 1], "names": None}
        for at, name in enumerate(columns)
    }
    features[CAMERA] = {"dtype": "video", "shape": [480, 640, 3], "names": ["height", "width", "channels"]}
    info = {"codebase_version": "v3.0", "fps": FPS, "features": features, "splits": {"train": f"0:{episodes}"}}
    info |= {"total_episodes": episodes, "total_frames": first, "total_tasks": 2, "chunks_size": 1000}
    name = "chunk-{chunk_index:03d}/file-{file_index:03d}"
    info |= {"data_path": f"data/{name}.parquet", "video_path": f"videos/{{video_key}}/{name}.mp4"}
    (folder / "meta/info.json").write_text(json.dumps(info))


def _write(path: Path, table: pa.Table) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)
