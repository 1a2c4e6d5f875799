"""Looks, warm-ups, and passes that are cut short or begun early, on one rank and on several."""

import gc
import pickle
import weakref
from itertools import islice

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import SMALL, build, python, rows, wait_until

import prep
from prep.load import producer
from prep.load.order import position


@pytest.fixture(scope="module")
def data(faces, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("prep.load.read.prefetch.WINDOW_BYTES", 100_000)
        patch.setattr(producer, "_LOAD_BYTES", 20)
        yield prep.Dataset(build(faces, tmp_path_factory.mktemp("passes"), **SMALL))


@pytest.fixture(scope="module")
def everything(data):
    return sorted(row["key"] for row in rows(data.uri))


def ranks_of(data, count, state=None, batch_size=7):
    options = {"shuffle": True, "columns": ["key"], "world_size": count}
    ranks = [data.batches(batch_size, rank=rank, **options) for rank in range(count)]
    for rank in ranks if state else ():
        rank.load_state_dict(state)
    return ranks


def take(loader, steps=None):
    return [key for batch in islice(loader, steps) for key in batch["key"]]


@pytest.mark.parametrize("world_size", [1, 2])
def test_looks_differ_and_move_nothing(data, everything, world_size):
    ranks = ranks_of(data, world_size)
    before, looks = ranks[0].state_dict(), {tuple(next(iter(ranks[0]))["key"]) for _ in range(50)}
    assert len(looks) == 50 and ranks[0].epoch == 0 and ranks[0].state_dict() == before
    for epoch in range(2):
        assert sorted(key for rank in ranks for key in take(rank)) == everything
        assert {rank.epoch for rank in ranks} == {epoch + 1}


@pytest.mark.parametrize("steps", [3, 34])
def test_a_look_keeps_the_rest_of_a_resumed_epoch(data, everything, steps):
    (first,) = ranks_of(data, 1)
    seen = take(first, steps)
    (second,) = ranks_of(data, 1, first.state_dict())
    next(iter(second))
    assert second.epoch == 0 and sorted(seen + take(second)) == everything


def test_a_look_leaves_stored_order_alone(data):
    batches = data.batches(50, columns=["key"])
    assert take(batches, 1) == take(batches, 1) and take(batches) == [row["key"] for row in rows(data.uri)]


@pytest.mark.parametrize("calls_set_epoch", [False, True])
def test_after_a_warm_up_on_one_rank_all_take_the_same_epochs(data, everything, calls_set_epoch):
    ranks = ranks_of(data, 3)
    take(ranks[0], 4)
    for epoch in range(3):
        for rank in ranks if calls_set_epoch else ():
            rank.set_epoch(epoch)
        assert sorted(key for rank in ranks for key in take(rank)) == everything
        assert all(rank.epoch == epoch + 1 and rank.state_dict() == ranks[0].state_dict() for rank in ranks)


warm_ups = st.lists(st.integers(1, 2), max_size=2)


@given(warm_ups, st.booleans(), st.integers(2, 14), warm_ups, st.integers(2, 4))
def test_warm_ups_cost_no_row_across_a_resume(data, everything, before, on_all, steps, after, world_size):
    ranks = ranks_of(data, 2)
    for rank in ranks if on_all else ranks[:1]:
        for count in before:
            take(rank, count)
    steps = steps if on_all else max(steps, 2 * sum(before))  # By then a rank is back in step with the others.
    seen = [key for rank in ranks for key in take(rank, steps)]
    ranks = ranks_of(data, world_size, ranks[0].state_dict())
    for count in after:
        take(ranks[-1], count)
    assert sorted(seen + [key for rank in ranks for key in take(rank)]) == everything


def test_ranks_that_cut_every_pass_short_count_epochs_and_move_on_through_the_data(data, everything):
    ranks, passes = ranks_of(data, 2), []
    while ranks[0].epoch < 60:
        passes.append([key for rank in ranks for key in take(rank, 4)])
    first_lap = [key for keys in passes[:4] for key in keys]
    assert len(first_lap) == len(set(first_lap)) and len(set(map(tuple, passes))) == 60
    assert sorted({key for keys in passes for key in keys}) == everything


def test_passes_that_are_cut_short_do_not_stay_in_a_resumed_epoch(data, monkeypatch):
    monkeypatch.setattr(position, "_MOST_WARM_UP_STEPS", 10)
    ranks = ranks_of(data, 2)
    seen = take(ranks[0], 5)
    again = ranks_of(data, 2, ranks[0].state_dict())[0]
    assert {key for _ in range(30) for key in take(again, 4)} >= set(seen)


def test_a_look_at_unpaired_batches_moves_nothing(data):
    batches = prep.Unpaired(data, data, 100, workers=0)
    assert not next(iter(batches))["A"].equal(next(iter(batches))["A"])
    assert batches.epoch == 0 and sum(len(batch["B"]) for batch in batches) == 240 and batches.epoch == 1


@pytest.mark.parametrize("calls_set_epoch", [False, True])
def test_warm_ups_on_one_rank_do_not_end_its_loop_before_the_others(data, everything, calls_set_epoch):
    ranks = ranks_of(data, 2)
    for _ in range(3):
        take(ranks[0], 3)
    for epoch in range(2):
        assert [rank.epoch for rank in ranks] == [epoch, epoch]
        for rank in ranks if calls_set_epoch else ():
            rank.set_epoch(rank.epoch)
        assert sorted(key for rank in ranks for key in take(rank)) == everything


def test_short_passes_with_set_epoch_come_to_count_as_epochs(data):
    rank, passes = ranks_of(data, 2)[0], 0
    while rank.epoch < 40:
        passes += bool(take(rank, 4))
        rank.set_epoch(rank.epoch)
    assert passes == 40


def test_a_pass_that_is_open_at_exit_says_nothing(data):
    script = "import sys, prep; going = iter(prep.Loader(sys.argv[1], 8)); next(going)"
    assert python("-c", script, data.uri) == ""


# A loader for another device begins the next epoch while this one ends. The device "meta" stands in for a GPU.


@pytest.mark.parametrize(("device", "begun"), [("meta", True), ("cpu", False)])
def test_the_next_epoch_is_begun_early_and_no_batch_is_made_twice(data, monkeypatch, device, begun):
    made, make = [], producer.Producer._make
    monkeypatch.setattr(producer.Producer, "_make", lambda *given: (made.append(given[2].seed[1]), make(*given))[1])
    loader = prep.Loader(data, 30, device=device, workers=2)
    assert len(list(loader)) == 8
    wait_until(lambda: (1 in made) == begun)
    loader.set_epoch(1)
    assert len(list(loader)) == made.count(1) == 8


MOVES = {
    "pass": lambda loader: list(loader),
    "every batch": lambda loader: list(islice(loader, len(loader))),
    "look": lambda loader: list(islice(loader, 1)),
    "break": lambda loader: list(islice(loader, 2)),
    "same epoch": lambda loader: loader.set_epoch(loader.epoch),
    "first epoch": lambda loader: loader.set_epoch(0),
    "step": lambda loader: loader.set_epoch(loader.epoch, len(loader) // 2),
    "seed": lambda loader: loader.load_state_dict(loader.state_dict() | {"seed": 5}),
    "crop": lambda loader: setattr(loader, "crop", None if loader.crop else 20),
    "close": lambda loader: loader.close(),
}
OPTIONS = [{}, {"pad": True}, {"drop_last": True}, {"rank": 1, "world_size": 2}, {"shuffle": False}, {"resident": True}]


@given(st.lists(st.sampled_from(list(MOVES)), max_size=5), st.sampled_from([25, 200]), st.sampled_from(OPTIONS))
def test_the_batches_are_the_same_whatever_happens_between_epochs(data, moves, batch_size, options):
    plain, early = (prep.Loader(data, batch_size, flip=True, workers=0, **options) for _ in range(2))
    early._reads_on = True
    for move in ["pass", *moves, "pass", "pass"]:
        torch.testing.assert_close(MOVES[move](early), MOVES[move](plain), rtol=0, atol=0)
        assert early.state_dict() == plain.state_dict()


def test_a_transform_in_the_callers_thread_sees_what_changes_between_epochs(data):
    seen, now = [], {"epoch": 0}
    loader = prep.Loader(data, 30, device="meta", workers=0, transform=lambda own: seen.append(now["epoch"]) or own)
    for now["epoch"] in range(2):
        list(loader)
    assert seen == [0] * 240 + [1] * 240


def test_an_epoch_without_a_batch_ends(data):
    assert not list(prep.Loader(data, 241, drop_last=True, device="meta"))


def test_between_epochs_a_loader_can_be_pickled_and_ends_with_its_last_reference(data):
    loader = prep.Loader(data, 30, device="meta")
    list(loader)
    assert len(list(pickle.loads(pickle.dumps(loader)))) == 8
    gc.disable()
    try:
        making = weakref.ref(loader._producer)
        del loader
        wait_until(lambda: making() is None)
    finally:
        gc.enable()


@pytest.mark.parametrize("name", ["shuffle", "seed", "flip", "transform"])
def test_an_option_that_cannot_change_between_epochs_says_so(data, name):
    with pytest.raises(prep.PrepError, match=f"new loader with {name}="):
        setattr(prep.Loader(data, 30), name, 1)
