"""Videos and robot data sets, written by the tests. Every frame's grey level says which step it is."""

import io
import json
from fractions import Fraction

import av
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from support import encoded, write

TOP, WRIST, DEPTH = "observation.images.top", "observation.images.wrist", "observation.images.depth"
SIZES = {TOP: (32, 48), WRIST: (16, 16)}
TASKS = ["pick up the cup", "put it down"]


def level(episode, step):
    return 20 + (episode * 50 + step * 6) % 216


def frames(episode, steps, size):
    return [np.full((*size, 3), level(episode, step), np.uint8) for step in range(steps)]


def video(pictures, fps=10, times=None, container="mp4", codec="libx264", pixels="yuv420p", setup=None, bt709=False):
    """`times` are in milliseconds."""
    file = io.BytesIO()
    with av.open(file, "w", format=container) as output:
        stream = output.add_stream(
            codec, fps, {"crf": "8", "g": "7", "x264-params": "b-adapt=0:scenecut=0"} if codec == "libx264" else {}
        )
        context = stream.codec_context
        (context.height, context.width), context.pix_fmt = pictures[0].shape[:2], pixels
        context.time_base = Fraction(1, fps if container == "avi" else 1000)
        if bt709:
            context.colorspace = 1
        if setup:
            setup(stream)
        for number, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(picture, format="rgb24" if picture.ndim == 3 else pixels)
            frame = frame.reformat(format=pixels, dst_colorspace="ITU709", dst_color_range="MPEG") if bt709 else frame
            frame.pts, frame.time_base = times[number] if times else round(number * 1000 / fps), Fraction(1, 1000)
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return file.getvalue()


def actions(episode, steps):
    return (episode * 1000 + np.arange(steps)[:, None] + [0, 0.5]).astype(np.float32)


def depths(episode, steps):
    return (np.arange(steps)[:, None, None] * 100 + np.arange(32 * 48).reshape(32, 48) + episode).astype(np.uint16)


def parquet(table, **options):
    sink = io.BytesIO()
    pq.write_table(table, sink, **options)
    return sink.getvalue()


def lerobot(folder, lengths, version="v3.0", embedded=False, splits=None, tasks_of=None):
    """Two episodes share each file in v3."""
    shared, files, listed = version == "v3.0", {}, []
    cameras = {name: {"dtype": "image" if embedded else "video", "shape": [*size, 3]} for name, size in SIZES.items()}
    cameras |= {DEPTH: {"dtype": "image", "info": {"is_depth_map": True}}} if embedded else {}
    info = {
        "codebase_version": version,
        "fps": 10,
        "chunks_size": 2,
        "features": {"action": {"dtype": "float32"}} | cameras,
    }
    name = (
        "chunk-{chunk_index:03d}/file-{file_index:03d}"
        if shared
        else "chunk-{episode_chunk:03d}/episode_{episode_index:06d}"
    )
    info |= {"data_path": f"data/{name}.parquet", "video_path": f"videos/{{video_key}}/{name}.mp4"}
    info["splits"] = splits or {"train": f"0:{len(lengths)}"}
    for first in range(0, len(lengths), 1 + shared):
        own, tables, at = list(enumerate(lengths))[first : first + 1 + shared], [], 0
        places = {"chunk_index": 0, "file_index": first // 2, "episode_chunk": first // 2, "episode_index": first}
        for e, steps in own:
            tasks = tasks_of(e, steps) if tasks_of else [e % 2] * steps
            columns = {
                "action": actions(e, steps).tolist(),
                "observation.state": actions(e, steps).tolist(),
                "frame_index": range(steps),
                "episode_index": [e] * steps,
            }
            for camera, size in SIZES.items() if embedded else ():
                columns[camera] = [{"bytes": encoded(picture), "path": ""} for picture in frames(e, steps, size)]
                columns[DEPTH] = [{"bytes": encoded(depth), "path": ""} for depth in depths(e, steps)]
            tables.append(pa.table(columns | {"task_index": tasks}))
            row = {"episode_index": e, "length": steps, "tasks": sorted({TASKS[t] for t in tasks}), "success": e != 1}
            for column in ("data", *(f"videos/{camera}" for camera in SIZES)) if shared else ():
                row |= {f"{column}/chunk_index": 0, f"{column}/file_index": first // 2}
                row |= {f"{column}/from_timestamp": at / 10, f"{column}/to_timestamp": (at + steps) / 10}
            listed.append(row)
            at += steps
        files[info["data_path"].format(**places)] = parquet(pa.concat_tables(tables), row_group_size=7)
        for camera, size in () if embedded else SIZES.items():
            pictures = [picture for e, steps in own for picture in frames(e, steps, size)]
            files[info["video_path"].format(video_key=camera, **places)] = video(pictures)
    if shared:
        files["meta/episodes/chunk-000/file-000.parquet"] = parquet(pa.Table.from_pylist(listed))
        files["meta/tasks.parquet"] = parquet(pa.table({"task_index": [0, 1], "__index_level_0__": TASKS}))
    else:
        files["meta/episodes.jsonl"] = "".join(json.dumps(row) + "\n" for row in listed)
        files["meta/tasks.jsonl"] = "\n".join(json.dumps({"task_index": n, "task": t}) for n, t in enumerate(TASKS))
    return write(folder, files | {"meta/info.json": json.dumps(info)})


def hdf5(datasets, attributes=(), **options):
    """`attributes` are by the path of their group."""
    file = io.BytesIO()
    with h5py.File(file, "w") as root:
        for path, values in datasets.items():
            root.create_dataset(path, data=values, **options if np.ndim(values) > 2 else {})
        for path, own in dict(attributes).items():
            root[path].attrs.update(own)
    return file.getvalue()
