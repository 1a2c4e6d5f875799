"""Episodes that share ids, and episodes that differ from the first five."""

import gzip
import json
import os
import re
import shlex

import numpy as np
import pytest
from PIL import Image
from support import build, by_key, noise, python, rows, write
from test_episodes import fields, frame, npz, steps_of
from tf_writer import tfrecord

import prep

CLOCK = 1.7e9 + np.arange(4) / 30


def numbered(episode, id):
    return [step | {"sequence_id": id} for step in steps_of(episode)]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("names", [("a/x", "b/x"), ("a", "b")])
def test_folders_and_files_may_each_number_their_episodes_from_0(tmp_path, out, names, pack):
    first, second = numbered(0, 0) + numbered(1, 1) + numbered(2, 2), numbered(3, 0) + numbered(4, 1)
    files = {f"{name}.tfrecord": pack(tfrecord(steps)) for name, steps in zip(names, (first, second), strict=True)}
    data = prep.Dataset(build(write(tmp_path / "in", files), out, prep.Episodes(), max_rejects=0, shard_rows=2))
    assert [(row["obs"][0, 0], row["steps"]) for row in data] == [(0, 12), (1000, 3), (2000, 9), (3000, 7), (4000, 15)]
    assert data[4]["key"] == f"{names[1]}.tfrecord#1"


def test_steps_are_joined_within_a_folder_and_an_unclear_owner_stops_the_job(tmp_path, out):
    parts = {"a/0": numbered(0, 0)[:5], "a/1": numbered(0, 0)[5:], "b/0": numbered(2, 0)[:5], "b/1": numbered(2, 0)[5:]}
    source = write(tmp_path / "in", {f"{name}.tfrecord": tfrecord(steps) for name, steps in parts.items()})
    assert by_key(build(source, out, prep.Episodes()), "steps") == {"a/0.tfrecord#0": 12, "b/0.tfrecord#0": 9}
    source = write(tmp_path / "one", {f"{name[::2]}.tfrecord": tfrecord(steps) for name, steps in parts.items()})
    with pytest.raises(prep.PrepError, match=r"a0\.tfrecord and b0\.tfrecord each begin .* a1\.tfrecord could belong"):
        build(source, tmp_path / "b", prep.Episodes())


def recording(folder, odd, extra):
    """Eight episodes, of which number `odd` has these arrays too."""
    usual = {"obs": np.ones((4, 2)), "time": np.arange(4.0)}
    return write(
        folder / "in", {f"obs_act_etc/{e}/data.npz": npz(usual | (extra if e == odd else {})) for e in range(8)}
    )


def follow_the_advice(source, out, kernel, words):
    with pytest.raises(prep.PrepError, match=words) as caught:
        build(source, out, kernel)
    flags = shlex.split(re.search(r"[Pp]ass (--.*?--overwrite)", str(caught.value))[1])
    python("-m", "prep", "episodes", "--input", source, "--output", out, "--engine", "local", *flags)
    return prep.Dataset(out)


@pytest.mark.parametrize("cast", ["float32", "float16"])
@pytest.mark.parametrize("odd", [0, 4, 6])
def test_timestamps_keep_their_detail_wherever_they_first_appear(tmp_path, out, cast, odd):
    source, kernel = recording(tmp_path, odd, {"time": CLOCK}), prep.Episodes(cast=cast)
    if odd < 5:
        data = prep.Dataset(build(source, out, kernel))
    else:
        data = follow_the_advice(source, out, kernel, "6/data.npz: its time holds 17")
    assert len(data) == 8 and np.array_equal(data[odd]["time"], CLOCK)


def test_whole_number_timestamps_in_a_float_field_keep_theirs_too(tmp_path, out):
    clock = 1_700_000_001 + np.arange(4)
    data = follow_the_advice(recording(tmp_path, 6, {"time": clock}), out, prep.Episodes(), "its time")
    assert np.array_equal(data[6]["time"], clock)


def test_an_infinite_value_is_a_reject_and_widens_nothing(tmp_path, out):
    data = prep.Dataset(build(recording(tmp_path, 0, {"time": CLOCK % 1 + [0, np.inf, 0, 0]}), out, prep.Episodes()))
    assert data.manifest.rejects == {"not finite": 1} and data[0]["time"].dtype == np.float32


@pytest.mark.parametrize("odd", [1, 6])
def test_a_field_that_the_first_episodes_lack_is_not_dropped_in_silence(tmp_path, out, odd):
    source = recording(tmp_path, odd, {"force": np.ones(4)})
    assert len(follow_the_advice(source, out, prep.Episodes(), f"{odd}/data.npz: it has force")) == 8


def test_nor_is_a_camera(tmp_path, out):
    shots = {f"states_and_ims/6/ims/{step}_wrist.jpg": frame(0, step) for step in range(4)}
    source = write(recording(tmp_path, 6, {}), shots)
    assert len(follow_the_advice(source, out, prep.Episodes(), "6/data.npz: it has frames_wrist")) == 8


def test_nor_is_a_field_that_a_transform_gives_later(tmp_path, out):
    source = write(tmp_path / "in", {f"{e}.npz": npz(fields(e, 4)) for e in range(8)})
    kernel = prep.Episodes(transform=lambda e: e | ({"late": e["obs"]} if e["obs"][0, 0] > 6500 else {}))
    with pytest.raises(prep.PrepError, match=r"7\.npz: it gives late"):
        build(source, out, kernel)


def test_text_and_single_values_are_kept_and_the_rest_is_named(tmp_path, out, capsys):
    arrays = {"obs": np.ones((4, 2)), "success": np.array(True), "lang": np.array(["a"] * 4), "z": np.ones(4, complex)}
    arrays["stamp"] = np.array(list("abcd"))
    source = write(tmp_path / "in", {"1.npz": npz(arrays), "2.npz": npz(arrays | {"late": np.array(1)})})
    assert [(row["success"], row["lang"]) for row in rows(build(source, out, prep.Episodes()))] == [(1, "a")] * 2
    reasons = "left out z: not numbers .*; stamp: text that changes .*; late: the first episodes do not all have it"
    assert re.search(reasons, capsys.readouterr().out)
    with pytest.raises(prep.PrepError, match="z is there, but it is neither numbers nor text"):
        build(source, tmp_path / "other", prep.Episodes(fields=("obs", "z")))


@pytest.mark.parametrize("channels_first", [False, True])
def test_an_array_of_frames_is_a_camera(tmp_path, out, channels_first):
    frames, grid = noise(4, 20, 30, 3), noise(4, 7, 7, 3)
    arrays = {"image": np.moveaxis(frames, 3, 1) if channels_first else frames, "grid": grid, "seg": frames[..., 0]}
    source = write(tmp_path / "in", {"0.npz": npz(arrays)})
    (row,) = prep.Dataset(build(source, out, prep.Episodes(frames=prep.Images(width=15, height=10))))
    assert np.array_equal(row["image"], [Image.fromarray(own).resize((15, 10)) for own in frames])
    assert np.array_equal(row["grid"], grid) and np.array_equal(row["seg"], frames[:, 1::2, 1::2, 0])
    assert "image" not in prep.Dataset(build(source, tmp_path / "b", prep.Episodes(cameras=[]))).columns
    kernel = prep.Episodes(fields=["image"], transform=lambda own: own | {"mean": own["image"].mean((1, 2, 3))})
    assert list(prep.Dataset(build(source, tmp_path / "c", kernel)).columns)[:2] == ["mean", "image"]


@pytest.mark.parametrize("engine", ["local", "pool"])
def test_the_users_reader_takes_any_format(tmp_path, out, engine):
    def read(file):
        own = json.loads(file)
        return own | {"camera": [frame(0, step) for step in range(len(own["action"]))]}

    files = {f"{e}.json": json.dumps({"action": [[e, 0.5]] * 3, "task": "wave", "reward": e / 2}) for e in range(3)}
    source = write(tmp_path / "in", files | {"README.md": "Not an episode."})
    row = prep.Dataset(build(source, out, prep.Episodes(read=read, suffixes=".json"), engine=engine))["2.json"]
    assert (row["action"][0].tolist(), row["task"], row["reward"], len(row["camera"])) == ([2, 0.5], "wave", 1, 3)
    with pytest.raises(prep.PrepError, match=r"README\.md: your function failed"):
        build(source, tmp_path / "b", prep.Episodes(read=read))


def test_arrays_follow_the_frames_if_they_are_depth_or_have_their_size(tmp_path, out):
    arrays = {"image": noise(4, 20, 30, 3), "depth": noise(4, 1, 40, 60).astype("f4"), "seg_rgb": noise(4, 20, 30, 3)}
    arrays |= {"attention_mask": noise(4, 16, 16), "tactile": noise(4, 16, 16).astype("u2")}
    build(write(tmp_path / "in", {"0.npz": npz(arrays)}), out, prep.Episodes(frames=prep.Images(width=15, height=10)))
    (row,) = prep.Dataset(out)
    assert all(np.array_equal(row[name], arrays[name]) for name in ("attention_mask", "tactile"))
    assert np.array_equal(row["seg_rgb"], arrays["seg_rgb"][:, 1::2, 1::2]) and row["depth"].shape == (4, 10, 15, 1)
    stored = {name: np.array([own], object) for name, own in rows(out)[0].items()}
    (cropped,) = prep.decoder(out, crop=prep.CenterCrop(6), columns=["image", "seg_rgb"])(stored)
    assert np.array_equal(cropped["seg_rgb"][0], row["seg_rgb"][:, 2:8, 4:10])


def test_a_value_that_does_not_fit_its_column_stops_the_job(tmp_path, out):
    files = {f"{e}.npz": npz({"obs": np.ones(4), "score": np.array(0.5 if e == 6 else 1)}) for e in range(7)}
    with pytest.raises(prep.PrepError, match=r"6\.npz: its score is 0\.5"):
        build(write(tmp_path / "in", files), out, prep.Episodes())


@pytest.mark.parametrize("engine", ["local", "pool"])
def test_a_reader_and_a_transform_are_each_opened_once_in_a_process(tmp_path, out, engine):
    log = tmp_path / "opened.txt"

    class Read:
        def __init__(self):
            with log.open("a") as file:
                print(os.getpid(), type(self).__name__, file=file)

        def __call__(self, file):
            return {"action": np.ones((3, 2))}

    class Double(Read):
        def __call__(self, episode):
            return {"action": 2 * episode["action"]}

    source = write(tmp_path / "in", {f"{e}.bin": "x" for e in range(8)})
    data = prep.Dataset(build(source, out, prep.Episodes(read=Read, transform=Double), engine=engine, shard_rows=2))
    opened = log.read_text().splitlines()
    assert len(opened) == len(set(opened)) >= 2 and [row["action"].sum() for row in data] == [12] * 8
