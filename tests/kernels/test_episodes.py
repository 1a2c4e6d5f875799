"""Every value encodes its episode, its step and its dimension."""

import gzip
import io
import json
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as drawn
from PIL import Image
from support import ROOT, build, encoded, python, rows, shards, stored, write
from test_loader import DEVICES
from tf_writer import tfrecord

import prep
from prep.errors import Reject
from prep.fields import image_batch
from prep.ops.statistics import measure, merge
from prep.sources.presets import tfrecord_episodes

LENGTHS = [12, 3, 9, 7, 15, 8, 8, 8, 8, 8, 10]


def fields(episode, steps):
    obs = episode * 1000.0 + np.arange(steps)[:, None] + [0, 0.5]
    return {
        "obs": obs,
        "acts": np.stack([np.sin(obs[:, 0]), np.full(steps, 0.25)], 1),
        "done": np.arange(steps) == steps - 1,
    }


def frame(episode, step):
    return encoded(Image.new("RGB", (16, 8), (episode * 16 + step,) * 3), "JPEG", quality=100)


def npz(arrays):
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **arrays)
    return buffer.getvalue()


def play(folder, cameras=("",)):
    files = {f"obs_act_etc/{e}/data.npz": npz(fields(e, steps)) for e, steps in enumerate(LENGTHS)}
    shots = [(e, step, camera) for e, steps in enumerate(LENGTHS) for step in range(steps) for camera in cameras]
    return write(
        folder, files | {f"states_and_ims/{e}/ims/{step}{camera}.jpg": frame(e, step) for e, step, camera in shots}
    )


def steps_of(episode):
    arrays = fields(episode, LENGTHS[episode])
    return [
        {
            "obs": arrays["obs"][i],
            "acts": arrays["acts"][i].tolist(),
            "img": frame(episode, i),
            "sequence_id": episode,
            "sequence_index": i,
        }
        for i in range(LENGTHS[episode])
    ]


@pytest.fixture(scope="module", params=["jpeg", "raw"])
def episodes(request, tmp_path_factory):
    folder, kernel = tmp_path_factory.mktemp("play"), prep.Episodes(frames=prep.Images(encoding=request.param))
    return build(play(folder / "in"), folder / "out", kernel, shard_rows=3)


def loader(data, batch_size=5, **windows):
    options = {name: windows.pop(name) for name in ("device", "rank", "world_size") if name in windows}
    with pytest.warns(UserWarning, match="1 of 11 episodes are shorter than 6 steps"):
        return prep.Loader(data, batch_size, sample=prep.Windows(6, **windows), dtype=torch.uint8, workers=0, **options)


def reasons(output):
    lines = map(json.loads, (output / "_prep/rejects.jsonl").read_text().splitlines())
    return {line["key"]: f"{line['reason']}: {line['detail']}" for line in lines}


def test_episodes_keep_their_natural_order_steps_and_frames(episodes):
    data = prep.Dataset(episodes)
    assert [row["steps"] for row in rows(episodes)] == LENGTHS
    for e, row in enumerate(data):
        assert row["key"] == f"obs_act_etc/{e}/data.npz" and (row["obs"].dtype, row["done"].dtype) == (np.float32, bool)
        assert all(np.allclose(row[name], values) for name, values in fields(e, LENGTHS[e]).items())
        assert row["frames"][:, 0, 0, 0].tolist() == [e * 16 + step for step in range(LENGTHS[e])]


def test_statistics_are_numpys_and_a_constant_has_std_1(episodes):
    acts, found = (
        np.concatenate([row["acts"] for row in prep.Dataset(episodes)]),
        prep.Dataset(episodes).statistics["acts"],
    )
    assert np.allclose([found.mean, found.std], [acts.mean(0), [acts[:, 0].std(), 1]], atol=1e-6)
    assert (found.min, found.max, found.count) == (acts.min(0).tolist(), acts.max(0).tolist(), sum(LENGTHS))


@given(st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=5), min_size=1, max_size=5))
def test_merged_statistics_survive_a_large_offset(parts):
    whole, merged = 1e9 + np.concatenate(parts), merge([measure(1e9 + np.array(part)) for part in parts])
    assert merged.std[0] == pytest.approx(whole.std() or 1, rel=1e-5) and merged.mean[0] == pytest.approx(whole.mean())


@given(st.lists(st.lists(st.integers(-9, 9), min_size=1, max_size=9), min_size=1, max_size=5))
def test_the_quantiles_of_small_shards_are_numpys(parts):
    merged = merge([measure(np.array(part), quantiles=True) for part in parts])
    assert np.allclose(merged.q01 + merged.q99, np.quantile(np.concatenate(parts), [0.01, 0.99]))


@pytest.mark.parametrize("width", [3, 100])
def test_the_quantiles_of_large_and_unlike_shards_are_near_numpys(width):
    draw = np.random.default_rng(0)
    parts = [draw.normal(draw.normal(), draw.uniform(0.2, 2), (draw.integers(99, 5000), width)) for _ in range(30)]
    each, whole = [measure(part, quantiles=True) for part in parts], np.concatenate(parts)
    for merged in (merge(each), merge([merge(each[:9]), merge(each[9:])])):
        assert np.abs([(whole < merged.q01).mean(0) - 0.01, (whole < merged.q99).mean(0) - 0.99]).max() < 0.003


@pytest.mark.parametrize("shift", [1, 4])
def test_each_window_comes_once_over_ranks_and_never_crosses_episodes(episodes, shift):
    ranks = [list(loader(episodes, shift=shift, rank=rank, world_size=2)) for rank in range(2)]
    windows = torch.cat([batch["obs"][..., 0] for rank in ranks for batch in rank])
    expected = [e * 1000 + start for e, steps in enumerate(LENGTHS) for start in range(0, steps - 5, shift)]
    assert sorted(windows[:, 0].tolist()) == expected != windows[:, 0].tolist()
    assert (windows.diff() == 1).all() and len(ranks[0]) == len(ranks[1])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("goal", ["obs", "frames"])
def test_lengths_masks_zeros_and_goals(episodes, goal, device):
    lengths = set()
    for batch in loader(episodes, min_length=3, goal=goal, device=device):
        for i, (e, start, n) in enumerate(
            zip(*(batch[name].tolist() for name in ("episode", "start", "length")), strict=True)
        ):
            real = [step < n for step in range(6)]
            assert batch["mask"][i].tolist() == real
            assert batch["obs"][i, :, 0].tolist() == [(e * 1000 + start + step) * real[step] for step in range(6)]
            assert batch["frames"][i, :, 2, 7, 15].tolist() == [
                (e * 16 + start + step) * real[step] for step in range(6)
            ]
            assert all(torch.equal(tiled, batch[goal][i, n - 1]) for tiled in batch["goal"][i])
            lengths.add(n)
    assert lengths == {3, 4, 5, 6}


def test_a_constant_dimension_normalises_to_zero(episodes):
    (batch,) = loader(episodes, 100, normalise=True)
    assert (batch["acts"][..., 1] == 0).all() and 0.7 < batch["obs"].std() < 1.3 and batch["done"].dtype == torch.bool


def test_a_frame_is_decoded_once_a_batch(episodes, monkeypatch):
    calls, real = [], image_batch.decode_jpeg
    monkeypatch.setattr(image_batch, "decode_jpeg", lambda *given: (calls.append(1), real(*given))[1])
    list(loader(episodes, 100))
    assert len(calls) == (sum(LENGTHS) - 3) * (prep.Dataset(episodes).columns["frames"].encoding == "jpegs")


def test_windows_resume_exactly_and_stream_from_s3(episodes, s3):
    first, second = loader(episodes, min_length=2), loader(s3.upload(episodes, "d"), min_length=2)
    going = iter(first)
    list(islice(going, 3))
    second.load_state_dict(first.state_dict())
    for ours, theirs in zip(second, going, strict=True):
        assert all(torch.equal(ours[name], theirs[name]) for name in theirs)
    with pytest.raises(prep.PrepError, match="sampling="):
        loader(episodes, shift=2).load_state_dict(first.state_dict())


def test_numpy_windows_and_whole_episodes(episodes):
    data = prep.Dataset(episodes)
    (batch,) = data.batches(9, sample=prep.Windows(3, shift=100), drop_last=True)
    assert np.array_equal(batch["frames"], [row["frames"][:3] for row in islice(data, 9)])
    whole = next(iter(prep.Loader(data, 2, shuffle=False)))
    assert whole["frames"].shape == (2, 12, 3, 8, 16) and whole["obs_shape"].tolist() == [[12, 2], [3, 2]]
    with pytest.raises(prep.PrepError, match="No episode has 99 steps"):
        prep.Loader(data, 2, sample=prep.Windows(99))


def test_bad_episodes_are_rejects_that_name_the_place(tmp_path, out):
    def changed(episode, name, change):
        arrays = fields(episode, LENGTHS[episode])
        return {f"obs_act_etc/{episode}/data.npz": npz(arrays | {name: change(arrays[name])})}

    def put(value):
        return lambda array: np.where((np.arange(len(array)) == 2)[:, None] & [False, True], value, array)

    files = changed(0, "obs", lambda a: a[:, :1]) | changed(4, "acts", put(-1.5)) | changed(5, "obs", put(np.nan))
    files |= changed(6, "acts", lambda a: a[:-1]) | {
        "obs_act_etc/7/data.npz": b"PK",
        "states_and_ims/9/ims/03.jpg": b"x",
    }
    source = write(play(tmp_path / "in"), files | {"states_and_ims/10/ims/4.jpg": frame(0, 0)[:-30]})
    (source / "states_and_ims/8/ims/5.jpg").unlink()
    found = reasons(build(source, out, prep.Episodes(limits={"acts": [1.1, 1.5]}), max_rejects=1))
    expected = {
        0: "unsteady shape: obs",
        4: "over its limit: acts, step 2, dimension 1, value -1.5",
        5: "not finite: obs, step 2, dimension 1, value nan",
        6: "unequal lengths: acts has 7 steps, but obs has 8",
        7: "damaged",
        8: "missing step: frames, step 5",
        9: "repeated step: frames, step 3",
        10: "frame cut off: frames, step 4",
    }
    assert len(found) == len(expected) and len(rows(out)) == 3
    assert all(found[f"obs_act_etc/{e}/data.npz"].startswith(words) for e, words in expected.items())


def test_fields_cameras_and_a_transform_that_is_part_of_the_recipe(tmp_path, out):
    def kernel(factor):
        return prep.Episodes(
            fields=["obs"],
            cameras=["frames_top"],
            frames=prep.Images(width=4, height=4),
            cast="float64",
            transform=lambda episode: {"scaled": episode["obs"][:, 0] * factor},
        )

    source = play(tmp_path / "in", ("_top", "_wrist"))
    row = prep.Dataset(build(source, out, kernel(2)))[1]
    assert list(row) == ["scaled", "frames_top", "steps", "first_step", "key"]
    assert (row["scaled"].tolist(), row["frames_top"].shape) == ([2000, 2002, 2004], (3, 4, 4, 3))
    with pytest.raises(prep.PrepError, match="built with transform="):
        build(source, out, kernel(3))
    with pytest.raises(prep.PrepError, match="There are 3 limits for acts, which has 2 dimensions"):
        build(source, tmp_path / "b", prep.Episodes(limits={"acts": (1, 2, 3)}))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_tfrecord_steps_are_grouped_and_ordered_across_files(tmp_path, out, pack):
    two, three = steps_of(2), steps_of(3)
    first = steps_of(0)[::-1] + two[:4] + three[:3] + three[4:]
    second = two[4:] + steps_of(1) + steps_of(5) + steps_of(5)[-1:]
    source = write(tmp_path / "in", {"a.tfrecords": pack(tfrecord(first)), "b.tfrecords": pack(tfrecord(second))})
    data = prep.Dataset(build(source, out, prep.Episodes(), shard_rows=2, max_rejects=1))
    assert [row["key"] for row in data] == ["a.tfrecords#0", "a.tfrecords#2", "b.tfrecords#1"]
    assert all(np.allclose(data[1][name], fields(2, 9)[name]) for name in ("obs", "acts"))
    assert data[0]["img"][:, 0, 0, 0].tolist() == list(range(12))
    assert list(reasons(out).values()) == [
        "missing step: sequence_index, step 3",
        "repeated step: sequence_index, step 7",
    ]
    expected = stored(out)
    shards(out)[0].unlink()
    assert stored(build(source, out, prep.Episodes(), shard_rows=2, max_rejects=1)) == expected


@given(st.sampled_from(["float32", "float64", "uint8", "int64", "floats", "ints"]), st.data())
def test_any_numbers_in_tfrecord_steps_read_back(kind, data):
    dtype = {"floats": "float32", "ints": "int64"}.get(kind, kind)
    shape = data.draw(drawn.array_shapes(min_dims=2, max_dims=2 if kind != dtype else 3, max_side=4))
    values = data.draw(drawn.arrays(dtype, shape, elements={"allow_nan": False}))
    records = tfrecord({"x": step if kind == dtype else step.tolist()} for step in values)
    read = tfrecord_episodes._episode([(0, records)])["x"]
    assert read.dtype == dtype and np.array_equal(read, values)


def test_steps_of_one_size_but_another_shape_are_not_stacked():
    with pytest.raises(Reject, match="unsteady shape"):
        tfrecord_episodes._episode([(0, tfrecord([{"x": np.zeros((2, 3))}, {"x": np.zeros((3, 2))}]))])


def test_a_damaged_last_step_does_not_pass_for_a_shorter_episode(tmp_path, out):
    data = bytearray(tfrecord(steps_of(1)))
    data[-9] ^= 1
    build(
        write(tmp_path / "in", {"a.tfrecords": bytes(data) + tfrecord(steps_of(3))}),
        out,
        prep.Episodes(),
        max_rejects=1,
    )
    assert [row["steps"] for row in rows(out)] == [7] and list(reasons(out)) == ["a.tfrecords#1"]


def test_limits_on_the_command_line(tmp_path, out):
    flags = ["--limits", "acts=1.1,", "0.3", "obs=9000", "--cameras", "--input", play(tmp_path / "in"), "--output", out]
    assert "2 over its limit" in python("-m", "prep", "episodes", *flags)
    assert "frames" not in prep.Dataset(out).columns


def test_real_episodes(real, tmp_path):
    python(ROOT / "jobs/preprocess_play.py", "--input", real / "episodes", "--output", tmp_path / "npz")
    (whole,), parts = (
        prep.Dataset(tmp_path / "npz"),
        prep.Dataset(build(real / "tfrecords/play.tfrecords", tmp_path / "tf", prep.Episodes())),
    )
    assert whole["steps"] == 1121 and [row["steps"] for row in parts] == [55, 12, 48]
    with np.load(real / "episodes/obs_act_etc/0/data.npz") as source:
        for name in ("obs", "acts", "achieved_goals"):
            assert np.array_equal(whole[name], source[name].astype(np.float32))
            assert np.array_equal(np.concatenate([row[name] for row in parts]), whole[name][:115])


def test_timestamps_keep_their_detail(tmp_path, out):
    clock = 1.8e9 + np.arange(5) / 30
    source = write(tmp_path / "in", {"0.npz": npz({"time": clock, "obs": clock % 1})})
    (row,) = prep.Dataset(build(source, out, prep.Episodes()))
    assert np.array_equal(row["time"], clock) and row["obs"].dtype == np.float32


@pytest.mark.parametrize("settings", [{"limits": None}, {"frames": "jpeg"}])
def test_settings_of_the_wrong_type_are_refused(settings):
    with pytest.raises(prep.PrepError, match=f"{next(iter(settings))} can't be"):
        prep.Episodes(**settings)
