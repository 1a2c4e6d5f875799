"""Windows with offsets, over episodes of one row and of several, read whole and by blocks of steps."""

import io
import shutil
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from robot_data import DEPTH, TOP, WRIST, actions, depths, lerobot, level
from support import build, noise, shards, write
from test_episodes import npz

import prep
from prep.fields import image_batch
from prep.kernels import stored_episodes
from prep.load.read import prefetch, shard_reader
from prep.load.read.shard_reader import ShardReader
from prep.load.samplers import steps
from prep.storage.objects import ObjectFolder

LENGTHS = [25, 3, 1, 30, 12]
EVERY_STEP = [(e, step) for e, length in enumerate(LENGTHS) for step in range(length)]
OFFSETS = prep.Windows(offsets={TOP: [-1, 0], "action": range(16)})


@pytest.fixture(scope="module", params=["whole", "jpeg parts", "raw parts"])
def data(request, tmp_path_factory):
    folder, kernel = tmp_path_factory.mktemp("robot"), prep.Images(encoding="raw" if "raw" in request.param else "jpeg")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stored_episodes, "PART_BYTES", 35_000 if "parts" in request.param else 1 << 20)
        source = lerobot(folder / "in", LENGTHS, embedded=True)
        return prep.Dataset(build(source, folder / "out", prep.Episodes(frames=kernel), shard_rows=4))


@pytest.fixture(params=[False, True])
def small_window(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(prefetch, "WINDOW_BYTES", 100_000)
        monkeypatch.setattr(steps, "_BLOCK_BYTES", 12_000)
        monkeypatch.setattr("prep.load.order.numbering._PIECE_BLOCKS", 2)


def taken(batches):
    return [pair for b in batches for pair in zip(b["episode_index"].tolist(), b["start"].tolist(), strict=True)]


def check(batch, offsets):
    for i, (e, start) in enumerate(taken([batch])):
        for name in ("action", DEPTH, TOP, WRIST):
            wanted = start + np.array(offsets.get(name, 0))
            at = wanted.clip(0, LENGTHS[e] - 1)
            if name in offsets:
                assert batch[f"{name}_is_pad"][i].tolist() == (wanted != at).tolist()
            if name in (TOP, WRIST):
                assert np.array_equal(batch[name][i, ..., 3, 3, 0], level(e, at))
            else:
                assert np.array_equal(batch[name][i], (depths if name == DEPTH else actions)(e, LENGTHS[e])[at])


offset_lists = st.lists(st.integers(-35, 35), min_size=1, max_size=4)


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.dictionaries(st.sampled_from(["action", DEPTH, TOP]), offset_lists), st.integers(1, 4), st.booleans())
def test_every_step_is_a_sample_and_the_edges_repeat(data, small_window, offsets, shift, shuffle):
    batches = list(data.batches(7, sample=prep.Windows(offsets=offsets, shift=shift), shuffle=shuffle, workers=0))
    assert (sorted if shuffle else list)(taken(batches)) == [own for own in EVERY_STEP if not own[1] % shift]
    for batch in batches:
        check(batch, offsets)
        assert {name for name in batch if name.endswith("_is_pad")} == {f"{name}_is_pad" for name in offsets}


def test_on_s3_a_second_epoch_comes_from_the_cache(data, small_window, s3, monkeypatch):
    batches = prep.Dataset(s3.upload(data.uri, "d")).batches(7, sample=OFFSETS, shuffle=True, workers=0)
    first = list(batches)
    assert taken(first) == taken(data.batches(7, sample=OFFSETS, shuffle=True, workers=0))
    monkeypatch.setattr(ObjectFolder, "read_span", lambda *_: pytest.fail("it was fetched again"))
    for batch in [*first, *batches]:
        check(batch, OFFSETS.offsets)


def test_pages_that_a_wider_request_brought_are_cached_by_themselves(data, s3, tmp_path, monkeypatch):
    reader = ShardReader(s3.upload(data.uri, "d"), None, tmp_path / "cache", None)
    first, second = (reader.shard_pages(0)[0] for _ in range(2))
    first.load(0, 3)
    monkeypatch.setattr(ObjectFolder, "read_span", lambda *_: pytest.fail("it was fetched again"))
    first.load(1, 2)
    second.load(1, 2)
    assert second.content.any() and second.loaded.sum() == 1


@pytest.mark.filterwarnings("ignore:.*shorter than")
@pytest.mark.parametrize("shift", [1, 4])
def test_windows_of_one_length_run_through_an_episodes_rows(data, small_window, shift):
    found = []
    for batch in data.batches(5, sample=prep.Windows(11, shift, min_length=8, goal="action"), shuffle=True, workers=0):
        for i, (start, n) in enumerate(zip(batch["start"], batch["length"], strict=True)):
            e = batch["episode_index"][i, 0]
            assert np.array_equal(batch["action"][i, :n], actions(e, LENGTHS[e])[start : start + n])
            assert batch[TOP][i, :, 3, 3, 0].tolist() == [level(e, start + s) * (s < n) for s in range(11)]
            assert data[batch["episode"][i]]["action"][0, 0] == 1000 * e and not batch["action"][i, n:].any()
            found.append((e, start))
    assert sorted(found) == [(e, s) for e, length in enumerate(LENGTHS) for s in range(0, length - 10, shift)]


def test_resuming_on_other_ranks_gives_each_step_once(data, small_window):
    first = [data.batches(4, sample=OFFSETS, shuffle=True, rank=rank, world_size=2, workers=0) for rank in range(2)]
    seen = [pair for own in first for pair in taken(islice(own, 3))]
    for rank in range(3):
        own = data.batches(5, sample=OFFSETS, shuffle=True, rank=rank, world_size=3, workers=0)
        own.load_state_dict(first[0].state_dict())
        seen += taken(own)
    assert sorted(seen) == EVERY_STEP
    with pytest.raises(prep.PrepError, match="sampling="):
        data.batches(4, sample=prep.Windows(offsets={"action": range(8)}), shuffle=True).load_state_dict(
            first[0].state_dict()
        )


def test_choices_of_rows_keep_episodes_whole(data, small_window, tmp_path):
    rest, held = data.split(0.4)
    saved = prep.mix([held, rest]).save(tmp_path / "saved")
    each = [
        list(own.batches(9, sample=OFFSETS, shuffle=True, workers=0))
        for own in (rest, held, prep.mix([held, rest]), saved)
    ]
    assert sorted(taken(each[0] + each[1])) == sorted(taken(each[2])) == sorted(taken(each[3])) == EVERY_STEP
    assert not {e for e, _ in taken(each[0])} & {e for e, _ in taken(each[1])}
    for batch in (batch for own in each for batch in own):
        check(batch, OFFSETS.offsets)
    if len(data) > len(LENGTHS):
        with pytest.raises(prep.PrepError, match="parts of episodes"):
            data.select([0]).save(tmp_path / "part")


def test_only_the_frames_that_are_asked_for_are_decoded(data, monkeypatch):
    calls, real = [], image_batch.decode_jpeg
    monkeypatch.setattr(image_batch, "decode_jpeg", lambda *given: (calls.append(1), real(*given))[1])
    sample = prep.Windows(offsets={TOP: [0, 9], "action": range(16)}, shift=100)
    list(data.batches(9, sample=sample, columns=[TOP, "action"], workers=0))
    assert len(calls) == 9 * data.columns[TOP].compressed


@pytest.mark.parametrize("crop", [prep.RandomCrop(20, padding=3), prep.RandomResizedCrop(16, interpolation="nearest")])
def test_one_crop_is_drawn_for_a_windows_frames_and_depth(tmp_path, out, crop):
    still = noise(32, 48, 3) | 1
    arrays = {
        "a": np.stack([still] * 6),
        "b": np.stack([still] * 6),
        "depth": np.stack([still[..., 0]] * 6).astype("u2"),
    }
    build(write(tmp_path / "in", {"0.npz": npz(arrays)}), out, prep.Episodes(frames=prep.Images()))
    sample = prep.Windows(offsets={"a": [-1, 0, 1], "depth": [0, 1]})
    (batch,) = prep.Loader(out, 6, sample=sample, crop=crop, flip=True, dtype=torch.uint8, workers=0)
    assert (batch["a"] == batch["b"][:, None]).all() and len(batch["b"].unique(dim=0)) == 6
    assert (batch["depth"].int() == batch["b"][:, None, 0]).all()


def test_a_damaged_page_is_found_before_it_is_used(data, out, monkeypatch):
    monkeypatch.setattr(prefetch, "WINDOW_BYTES", 100_000)
    shutil.copytree(data.uri, out)
    with open(shards(out)[0], "r+b") as file:
        file.seek(20_000)
        file.write(b"damage")
    with pytest.raises(prep.PrepError, match="fails its checksum"):
        list(prep.Dataset(out).batches(9, sample=OFFSETS, shuffle=True, workers=0))


def test_batches_mix_episodes_that_fill_many_windows(tmp_path, out, monkeypatch):
    def read(file):
        return {"id": np.full(400, np.load(io.BytesIO(file))["id"]), "state": np.zeros((400, 30))}

    build(write(tmp_path / "in", {f"{e}.npz": npz({"id": e}) for e in range(200)}), out, prep.Episodes(read=read))
    monkeypatch.setattr(prefetch, "WINDOW_BYTES", prep.Dataset(out).manifest.bytes // 40)
    monkeypatch.setattr(steps, "_BLOCK_BYTES", prefetch.WINDOW_BYTES // 1000)
    monkeypatch.setattr(shard_reader, "usable_memory", lambda: 0)
    ids = [batch["id"] for batch in prep.Dataset(out).batches(64, sample=prep.Windows(offsets={}), shuffle=True)]
    assert np.bincount(np.concatenate(ids)).tolist() == [400] * 200
    assert np.mean([len(set(own)) for own in ids]) > 0.9 * 200 * (1 - 0.995**64)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"offsets": {"action": [0.1]}}, "not seconds"),
        ({"offsets": {"action": []}}, "Give whole steps"),
        ({"offsets": {"actions": [0]}}, "fields with steps are action"),
        ({"offsets": {"action": [0]}, "length": 4}, "length has no use"),
        ({"offsets": [0, 1]}, "Give each field's steps"),
        ({}, "length is 0"),
    ],
)
def test_wrong_settings_are_refused(data, settings, words):
    with pytest.raises(prep.PrepError, match=words):
        data.batches(2, sample=prep.Windows(**settings))


def test_fields_are_normalised_with_or_without_a_time_axis(data):
    for offsets in ({}, {"action": [0]}):
        (batch,) = data.batches(99, sample=prep.Windows(offsets=offsets, normalise=["action"]), columns=["action"])
        assert np.allclose(batch["action"].mean(0), 0, atol=1e-4) and np.allclose(batch["action"].std(0), 1, atol=1e-4)
