"""LeRobot, RLDS and HDF5, against what was written and against the real files."""

import io
import json
import math
import re
import struct
import zlib
from contextlib import suppress

import av
import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
import tf_writer
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from robot_data import DEPTH, SIZES, TASKS, TOP, WRIST, actions, depths, frames, hdf5, lerobot, level, video
from support import WITHOUT_TORCH, build, by_key, encoded, noise, opened, python, shards, stored, write
from test_episodes import reasons

import prep
from prep.kernels import stored_episodes
from prep.prepare.execute import spilling_rows
from prep.sources.formats import tf_example
from prep.sources.presets import rlds
from prep.storage.objects import ObjectFolder

pytestmark = pytest.mark.slow

LENGTHS = [12, 5, 20, 9, 1]
RAW = prep.Images(encoding="raw")


def check_frames(row, episode, names=SIZES):
    for name in names:
        assert row[name].shape == (row["steps"], *SIZES[name], 3)
        expected = [level(episode, row["first_step"] + step) for step in range(row["steps"])]
        assert np.abs(row[name][:, 4, 4, 1].astype(int) - expected).max() <= 2


@pytest.mark.parametrize("embedded", [False, True])
@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_lerobot_is_recognised_and_keeps_everything(tmp_path, out, version, embedded):
    data = prep.Dataset(build(lerobot(tmp_path / "in", LENGTHS, version, embedded), out, prep.Episodes()))
    assert data.manifest.layout == "lerobot" and data.column("steps").tolist() == LENGTHS
    for e, row in enumerate(data):
        assert np.array_equal(row["action"], actions(e, LENGTHS[e])) and row["key"].endswith(f".parquet#{e}")
        assert (row["task"], row["success"]) == (TASKS[e % 2], e != 1)
        check_frames(row, e)
        if embedded:
            assert row[DEPTH].dtype == np.uint16 and np.array_equal(row[DEPTH], depths(e, LENGTHS[e]))
    assert prep.verify(out)


def test_each_camera_has_its_own_size_and_depth_is_resized_with_nearest(tmp_path, out):
    flags = ["--width", 24, "--height", 20, "--sizes", f"{WRIST}=8x10", "--engine", "local"]
    python("-m", "prep", "episodes", "--input", lerobot(tmp_path / "in", [3], embedded=True), "--output", out, *flags)
    (row,) = prep.Dataset(out)
    assert (row[TOP].shape, row[WRIST].shape) == ((3, 20, 24, 3), (3, 10, 8, 3))
    expected = [Image.fromarray(own.astype(np.int32)).resize((24, 20), Image.NEAREST) for own in depths(0, 3)]
    assert row[DEPTH].dtype == np.uint16 and np.array_equal(row[DEPTH], expected)
    with pytest.raises(prep.PrepError, match="--sizes names left, but the cameras are"):
        build(tmp_path / "in", tmp_path / "b", prep.Episodes(sizes={"left": (8, 8)}))


def test_depth_in_a_video_becomes_millimetres(tmp_path, out):
    source = lerobot(tmp_path / "in", [3], "v2.1")
    codes = (np.arange(3 * 32 * 48).reshape(3, 32, 48) % 4096).astype(np.uint16)
    info = json.loads((source / "meta/info.json").read_text())
    facts = {
        "is_depth_map": True,
        "video.depth_min": 0.1,
        "video.depth_max": 8,
        "video.shift": 2,
        "video.use_log": True,
    }
    info["features"][DEPTH] = {"dtype": "video", "info": facts}
    file = video(list(codes), container="matroska", codec="ffv1", pixels="gray12le")
    write(source, {"meta/info.json": json.dumps(info), f"videos/{DEPTH}/chunk-000/episode_000000.mp4": file})
    (row,) = prep.Dataset(build(source, out, prep.Episodes()))
    metres = np.exp(math.log(2.1) + codes / 4095 * math.log(10 / 2.1)) - 2
    assert row[DEPTH].dtype == np.uint16 and np.abs(row[DEPTH] - metres * 1000).max() <= 0.51


def test_an_episode_whose_video_does_not_match_is_a_reject(tmp_path, out):
    source = lerobot(tmp_path / "in", [6] * 8, "v2.1")
    files = sorted(source.glob(f"videos/{TOP}/*/*.mp4"))
    files[0].write_bytes(video(frames(0, 5, SIZES[TOP])))
    files[2].write_bytes(video(frames(2, 7, SIZES[TOP])))
    files[3].write_bytes(b"<html>")
    files[4].unlink()
    sorted(source.glob("data/*/*"))[6].write_bytes(b"PAR1")
    found = reasons(build(source, out, prep.Episodes(), max_rejects=1))
    assert {key[-1]: re.sub(r"(damaged|undecodable|missing): .*", r"\1", why) for key, why in found.items()} == {
        "0": f"unequal lengths: {TOP} has 5 steps, but the episode has 6",
        "2": f"unequal lengths: {TOP} has more than the episode's 6 steps",
        "3": "undecodable",
        "4": "missing",
        "6": "damaged",
    }
    assert len(prep.Dataset(build(source, tmp_path / "b", prep.Episodes(cameras=[WRIST])))) == 7


def test_lerobots_splits(tmp_path, out):
    source = lerobot(tmp_path / "in", LENGTHS, splits={"train": "0:3", "val": "3:5"})
    build(source, out, prep.Episodes(cameras=[]))
    assert [list(by_key(out / split, "steps").values()) for split in ("train", "val")] == [LENGTHS[:3], LENGTHS[3:]]
    assert len(prep.Dataset(build(source, tmp_path / "b", prep.Episodes(cameras=[]), splits=[]))) == 5
    source = lerobot(tmp_path / "c", LENGTHS, splits={"train": "0:3", "val": "3:4"})
    with pytest.raises(prep.PrepError, match=r"None of the splits train, val has .*#4"):
        build(source, tmp_path / "d", prep.Episodes())


@pytest.fixture
def small_rows(monkeypatch):
    monkeypatch.setattr(stored_episodes, "PART_BYTES", 30_000)
    monkeypatch.setattr(spilling_rows, "_HELD_BYTES", 40_000)


@pytest.mark.parametrize("settings", [{}, {"shard_rows": 3}, {"order": "mixed"}])
def test_a_long_episode_has_rows_that_follow_each_other(tmp_path, out, small_rows, monkeypatch, settings):
    monkeypatch.setattr("prep.prepare.passes.ENOUGH_SHARDS", 1)
    lengths = [3, 22, 2, 4, 17, 1]
    data = prep.Dataset(build(lerobot(tmp_path / "in", lengths), out, prep.Episodes(frames=RAW), **settings))
    episodes = np.array([int(key[-1]) for key in data.column("key")])
    assert np.count_nonzero(np.diff(episodes)) == 5 and data.manifest.samples == 6 < len(data)
    assert settings.get("order") or episodes.tolist() == sorted(episodes)
    for e, steps in enumerate(lengths):
        rows = list(data.select(episodes == e))
        assert np.array_equal(np.concatenate([row["action"] for row in rows]), actions(e, steps))
        for row in rows:
            check_frames(row, e)
    assert prep.verify(out) and not list(out.rglob("piece*"))


def test_a_fault_late_in_a_long_episode_leaves_none_of_its_rows(tmp_path, out, small_rows):
    source = lerobot(tmp_path / "in", [30, 4], "v2.1")
    write(source, {f"videos/{TOP}/chunk-000/episode_000000.mp4": video(frames(0, 29, SIZES[TOP]))})
    assert list(by_key(build(source, out, prep.Episodes(frames=RAW), max_rejects=1), "steps").values()) == [4]


def test_updates_and_repairs_keep_episodes_whole(tmp_path, out, small_rows):
    def content(folder):
        return sorted((r["key"], r["first_step"], r["task"], r[TOP].tobytes()) for r in prep.Dataset(folder))

    def update():
        before = prep.Dataset(build(source, tmp_path / "fresh", kernel, overwrite=True))
        assert content(build(source, out, kernel, update=True, shard_rows=3)) == content(before.uri)
        assert prep.Dataset(out).manifest.samples == before.manifest.samples and prep.verify(out)

    source, kernel = lerobot(tmp_path / "in", [22, 17, 9], "v2.1"), prep.Episodes(frames=RAW)
    expected = stored(build(source, out, kernel, shard_rows=3))
    shards(out)[1].unlink()
    assert stored(build(source, out, kernel, shard_rows=3)) == expected
    more = lerobot(tmp_path / "more", [22, 17, 9, 14], "v2.1")
    write(source, {str(p.relative_to(more)): p.read_bytes() for p in [*more.rglob("*3.*"), *more.glob("meta/*")]})
    update()
    assert {shard.name for shard in shards(out)} > {name for name in expected if name.endswith(".parquet")}
    write(source, {"meta/tasks.jsonl": (source / "meta/tasks.jsonl").read_text().replace("cup", "mug")})
    update()
    shards(out)[1].unlink()
    update()


def test_a_task_that_changes_begins_a_row(tmp_path, out):
    source = lerobot(tmp_path / "in", [9, 6], tasks_of=lambda e, steps: [int(step >= 4) for step in range(steps)])
    data = prep.Dataset(build(source, out, prep.Episodes()))
    assert data.column("first_step").tolist() == [0, 4, 0, 4]
    (batch,) = data.batches(99, sample=prep.Windows(offsets={"action": [0, 1]}), shuffle=False)
    assert batch["task"] == [TASKS[step >= 4] for steps in (9, 6) for step in range(steps)]
    assert batch["action"][3, :, 0].tolist() == [3, 4] and batch["action_is_pad"].sum() == 2


def test_shared_files_on_s3_are_read_by_range(tmp_path, s3, monkeypatch):
    source = lerobot(tmp_path / "in", LENGTHS)
    uri, whole, real = s3.upload(source, "in"), [], ObjectFolder.read
    monkeypatch.setattr(ObjectFolder, "read", lambda folder, name: (whole.append(name), real(folder, name))[1])
    ours, theirs = (build(own, tmp_path / name, prep.Episodes()) for own, name in ((uri, "a"), (source, "b")))
    assert pq.read_table(ours) == pq.read_table(theirs) and all(name.startswith("meta/") for name in whole)


@pytest.mark.parametrize(("module", "extra"), [("av", "video"), ("h5py", "hdf5"), ("laspy", "las")])
def test_a_missing_library_is_named(tmp_path, out, module, extra):
    source = lerobot(tmp_path / "in", [2]) if module == "av" else write(tmp_path / "in", {f"a.{extra}": "x"})
    script = WITHOUT_TORCH.replace('"torch"', repr(module)) + "from prep.cli.main import main; main()"
    flags = ["points" if extra == "las" else "episodes", "--input", source, "--output", out, "--engine", "local"]
    assert f"the extra [{extra}]" in python("-c", script, *flags, code=1)


def robomimic(count, **options):
    datasets, attributes = {}, {"data": {"env_args": '{"env_name": "Lift"}'}}
    for e in range(count):
        own = {"actions": actions(e, 4 + e), "obs/wrist": np.stack(frames(e, 4 + e, (16, 16)))}
        own |= {"obs/top": np.stack(frames(e, 4 + e, (64, 64))), "obs/depth": np.tile(depths(e, 4 + e), (1, 2, 2))}
        datasets |= {f"data/demo_{e}/{name}": values for name, values in own.items()}
        attributes[f"data/demo_{e}"] = {"success": e != 2, "goal_pose": np.arange(3.0) + e}
    masks = {"train": range(2, count), "valid": [0, 1], "better": [3]}
    datasets |= {f"mask/{name}": np.array([f"demo_{e}" for e in own], "S") for name, own in masks.items()}
    return hdf5(datasets, attributes, **options)


@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}])
def test_robomimic_with_its_splits(tmp_path, out, options, either_way):
    source = write(tmp_path / "in", {"lift.hdf5": robomimic(12, **options)})
    build(source, out, prep.Episodes(frames=RAW))
    assert list(by_key(out / "valid", "steps").items()) == [("lift.hdf5#data/demo_0", 4), ("lift.hdf5#data/demo_1", 5)]
    for e, row in enumerate(prep.Dataset(out / "train"), 2):
        assert np.array_equal(row["actions"], actions(e, 4 + e)) and row["goal_pose"].tolist() == [e, e + 1, e + 2]
        assert np.array_equal(row["obs/top"], frames(e, 4 + e, (64, 64))) and row["success"] == (e != 2)
        assert np.array_equal(row["obs/depth"], np.tile(depths(e, 4 + e), (1, 2, 2))) and "Lift" in row["env_args"]
    assert e == 11
    build(source, tmp_path / "b", prep.Episodes(frames=prep.Images(width=8, height=8)), splits=["better"])
    (row,) = prep.Dataset(tmp_path / "b/better")
    assert row["obs/top"].shape[1:] == row["obs/wrist"].shape[1:] == (*row["obs/depth"].shape[1:], 3) == (8, 8, 3)


def test_aloha_with_padded_jpegs(tmp_path, out, s3):
    def episode(e):
        files = [encoded(noise(24, 32, 3, seed=e * 9 + step) >> step, "JPEG") for step in range(5)]
        padded = np.array([list(own.ljust(3000, b"\0")) for own in files], np.uint8)
        lengths = [list(map(len, files))]
        datasets = {"action": actions(e, 5), "observations/images/cam_high": padded, "compress_len": lengths}
        return files, hdf5(datasets, {"/": {"sim": False}})

    source = write(tmp_path / "in", {f"episode_{e}.hdf5": episode(e)[1] for e in (2, 10)} | {"episode_3.hdf5": "x"})
    data = prep.Dataset(build(s3.upload(source, "in"), out, prep.Episodes(), max_rejects=1))
    assert data.column("key").tolist() == ["episode_2.hdf5", "episode_10.hdf5"] and data[0]["sim"] == 0
    assert np.array_equal(data[1]["observations/images/cam_high"], list(map(opened, episode(10)[0])))
    assert reasons(out)["episode_3.hdf5"].startswith("damaged")


def test_hdf5_links_to_other_files_are_named_and_not_followed(tmp_path, out, capsys):
    write(tmp_path / "in", {"a.h5": hdf5({"action": actions(0, 3)})})
    (tmp_path / "private").write_bytes(b"abc")
    with h5py.File(tmp_path / "in/a.h5", "a") as root:
        root["linked"] = h5py.ExternalLink(tmp_path / "private", "/")
        root.create_dataset("outside", (3,), "u1", external=[(str(tmp_path / "private"), 0, 3)])
    assert list(prep.Dataset(build(tmp_path / "in", out, prep.Episodes())).columns)[:2] == ["action", "steps"]
    assert "left out linked, outside" in capsys.readouterr().out


def tensor(dtype, *shape, kind="tensor", encoding="none"):
    return {kind: {"dtype": dtype, "shape": {"dimensions": list(map(str, shape))}, "encoding": encoding}}


def nested(**features):
    return {"featuresDict": {"features": features}}


STEP = nested(
    action=tensor("float32", 2),
    is_last=tensor("bool"),
    force=tensor("float64", 3, encoding="zlib"),
    language_instruction={"text": {}},
    observation=nested(image=tensor("uint8", 32, 48, 3, kind="image"), depth=tensor("uint16", 32, 48, 1, kind="image")),
)
FEATURES = nested(steps={"sequence": {"feature": STEP}}, episode_metadata=nested(success=tensor("bool")))


def example(e, steps):
    """With several values in a list of bytes, which the plain writer has no form for."""
    lists = {
        "steps/force": [zlib.compress(np.full(3, step + 0.25).tobytes()) for step in range(steps)],
        "steps/language_instruction": [TASKS[e % 2].encode()] * steps,
        "steps/observation/image": list(map(encoded, frames(e, steps, (32, 48)))),
        "steps/observation/depth": list(map(encoded, depths(e, steps))),
    }
    field = tf_writer.field
    entries = (
        field(1, k.encode()) + field(2, field(1, b"".join(field(1, v) for v in own))) for k, own in lists.items()
    )
    numbers = {"steps/action": actions(e, steps).ravel().tolist(), "steps/is_last": [0] * (steps - 1) + [1]}
    return tf_writer.example(numbers | {"episode_metadata/success": e % 2}) + field(
        1, b"".join(field(1, own) for own in entries)
    )


def records(episodes):
    parts = [(struct.pack("<Q", len(data)), data) for data in (example(e, LENGTHS[e]) for e in episodes)]
    return b"".join(size + tf_writer.masked_crc(size) + data + tf_writer.masked_crc(data) for size, data in parts)


def test_rlds_with_its_splits(tmp_path, out, either_way):
    files = {
        "set-train.tfrecord-00000-of-00002": [0, 1],
        "set-train.tfrecord-00001-of-00002": [2],
        "set-val.tfrecord-00000-of-00001": [3, 4],
    }
    source = write(tmp_path / "in/set/1.0.0", {name: records(own) for name, own in files.items()})
    write(source, {"features.json": json.dumps(FEATURES)})
    build(tmp_path / "in", out, prep.Episodes(frames=RAW))
    for e, row in enumerate([*prep.Dataset(out / "train"), *prep.Dataset(out / "val")]):
        steps = LENGTHS[e]
        assert np.array_equal(row["action"], actions(e, steps)) and row["force"][-1, 0] == steps - 0.75
        assert np.array_equal(row["observation/image"], frames(e, steps, (32, 48))) and row["is_last"].dtype == bool
        assert np.array_equal(row["observation/depth"], depths(e, steps)[..., None])
        assert (row["language_instruction"], row["episode_metadata/success"]) == (TASKS[e % 2], e % 2)
    assert e == 4


@settings(max_examples=150)
@given(st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 255)), min_size=1, max_size=3))
def test_any_damage_to_an_rlds_example_is_read_or_rejected(changes):
    data = bytearray(example(0, 2))
    for at, value in changes:
        data[at % len(data)] = value
    with suppress(prep.Reject):
        packed = tf_example.packed_features(bytes(data) + tf_writer.masked_crc(data))
        episode = rlds._episode(dict(rlds._leaves(FEATURES)), packed)
        assert episode["action"].shape[1:] == (2,) and len(list(episode["observation/depth"].read())) <= 2


@pytest.mark.parametrize("name", ["episodes-lerobot", "episodes-lerobot-v3"])
def test_real_lerobot(real, out, name):
    rows = list(prep.Dataset(build(real / name, out, prep.Episodes(frames=RAW))))
    table = pq.read_table(next((real / name).glob("data/*/*.parquet")))
    for column in table.column_names:
        assert np.concatenate([row[column] for row in rows]).tolist() == table[column].to_pylist()
    for path in (real / name).rglob("*.mp4"):
        (camera,) = (part for part in path.parts if part.startswith("observation"))
        with av.open(io.BytesIO(path.read_bytes())) as file:
            pairs = zip((own for row in rows for own in row[camera]), file.decode(video=0), strict=True)
            assert all(np.array_equal(ours, theirs.to_ndarray(format="rgb24")) for ours, theirs in pairs)


def test_real_rlds_and_hdf5(real, tmp_path):
    data = prep.Dataset(build(real / "episodes-rlds", tmp_path / "a", prep.Episodes()))
    assert data.column("steps").tolist() == [10] * 25 and data[0]["observation/image_0"].shape == (10, 64, 64, 3)
    assert any(data.column("language_instruction")) and data[0]["is_first"].tolist() == [True] + [False] * 9
    (row,) = prep.Dataset(build(real / "episodes-hdf5", tmp_path / "b", prep.Episodes(cast="float64")))
    with h5py.File(real / "episodes-hdf5/demo.hdf5") as root:
        assert all(np.array_equal(row[name], own) for name, own in root["data/demo_1"].items())


def test_an_incomplete_download_stops_the_job(tmp_path, out):
    files = {"set-train.tfrecord-00001-of-00004": records([0]), "features.json": json.dumps(FEATURES)}
    with pytest.raises(prep.PrepError, match="Only 1 of the 4 files"):
        build(write(tmp_path / "a", files), out, prep.Episodes())
    info = json.loads((lerobot(tmp_path / "b", [2, 2]) / "meta/info.json").read_text()) | {"total_episodes": 3}
    with pytest.raises(prep.PrepError, match="lists 2 of the 3 episodes"):
        build(write(tmp_path / "b", {"meta/info.json": json.dumps(info)}), out, prep.Episodes())
    assert len(prep.Dataset(build(tmp_path / "a", out, prep.Episodes(), allow=["passed-over"]))) == 1


def test_lerobot_sets_in_the_folders_of_splits(tmp_path, out):
    lerobot(tmp_path / "in/train", [3, 4])
    build(lerobot(tmp_path / "in/val", [5]).parent, out, prep.Episodes())
    assert [list(by_key(out / split, "steps").values()) for split in ("train", "val")] == [[3, 4], [5]]


def test_hdf5_with_numbered_groups_depth_files_and_values_of_the_whole_episode(tmp_path, out):
    datasets, attributes = {}, {}
    for e in range(3):
        files = [list(encoded(own).ljust(4000, b"\0")) for own in depths(e, 6 + e)]
        own = {"actions": actions(e, 6 + e), "obs/d435": np.array(files, np.uint8), "K": np.eye(3) * e}
        datasets |= {f"traj_{e}/{name}": values for name, values in (own | {"language_raw": [b"wave"]}).items()}
        attributes |= {f"traj_{e}": {"goal": "stack"}, f"traj_{e}/obs": {"fov": 60.5}}
    source = write(tmp_path / "in", {"a.h5": hdf5(datasets, attributes)})
    for e, row in enumerate(prep.Dataset(build(source, out, prep.Episodes()))):
        assert np.array_equal(row["obs/d435"], depths(e, 6 + e)) and np.array_equal(row["K"], np.eye(3) * e)
        assert (row["language_raw"], row["source_goal"], row["obs/fov"]) == ("wave", "stack", 60.5)
    assert e == 2
    write(source, {"a.h5": hdf5(datasets | {f"traj_{e}/states": actions(e, 7 + e) for e in range(3)})})
    with pytest.raises(prep.PrepError, match="states has not as many steps as the rest"):
        build(source, tmp_path / "b", prep.Episodes())
