"""A loader for another device begins the next epoch while this one ends. The CPU stands in for that device."""

import gc
import pickle
import weakref
from itertools import islice

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import SMALL, build, wait_until

import prep
from prep.load import producer


@pytest.fixture(scope="module")
def data(faces, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("prep.load.read.prefetch.WINDOW_BYTES", 100_000)
        patch.setattr(producer, "_LOAD_BYTES", 20)
        yield prep.Dataset(build(faces, tmp_path_factory.mktemp("next"), **SMALL))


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
