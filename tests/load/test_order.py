"""The order is pure, so any number of ranks can be tried without a cluster."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prep.load.order.order import LaneCounts, Order, Stage

counts = st.lists(st.integers(0, 40), min_size=1, max_size=12).filter(any)
stages = st.builds(Stage, st.integers(1, 7), st.integers(1, 9), st.just(False))


def order(counts, window=50, shuffle=True, seed=0, total=None):
    lanes = [LaneCounts(np.array(counts), total or sum(counts))]
    return Order(lambda *_: lanes, lanes[0].total, window, seed, shuffle)


def batches(order, stages, rank, epoch=0):
    share = order.share(epoch, stages, rank)
    samples = [sample for window in share.windows for sample in order.arranged(window, epoch, epoch).tolist()]
    return [samples[start:stop] for start, stop in zip(share.bounds, share.bounds[1:], strict=False)]


def ranks(order, stages, epoch=0):
    return [batches(order, stages, rank, epoch) for rank in range(stages[-1].world_size)]


def flat(ranks):
    return [sample for rank in ranks for batch in rank for sample in batch]


@settings(max_examples=400)
@given(counts, stages, st.integers(1, 100), st.booleans())
def test_each_sample_comes_once_and_ranks_keep_step(counts, stage, window, shuffle):
    plan, total = order(counts, window, shuffle), sum(counts)
    taken = ranks(plan, [stage])
    both_can_hold = total % stage.world_size == 0 or (stage.batch_size > 1 and total >= stage.world_size)
    samples = flat(taken)
    assert len(samples) == len(set(samples))
    assert len(samples) == (total if both_can_hold or not shuffle else total - total % stage.world_size)
    assert len(set(map(len, taken))) == 1 or not (both_can_hold or shuffle)
    assert list(map(len, taken)) == [plan.steps(stage, rank) for rank in range(stage.world_size)]
    assert all(0 < len(batch) <= stage.batch_size for rank in taken for batch in rank)
    assert all(len(batch) == stage.batch_size for rank in taken for batch in rank[:-2])
    assert shuffle or samples == list(range(total))


@given(counts, stages)
def test_drop_last_gives_only_full_batches(counts, stage):
    for rank in ranks(order(counts), [replace(stage, drop_last=True)]):
        assert list(map(len, rank)) == [stage.batch_size] * (sum(counts) // stage.world_size // stage.batch_size)


@settings(max_examples=400)
@given(counts, st.lists(st.tuples(stages, st.integers(0, 4)), min_size=1, max_size=3), stages, st.booleans())
def test_an_epoch_is_finished_on_other_ranks_with_nothing_repeated_or_skipped(counts, paused, last, shuffle):
    plan, history, samples = order(counts, 20, shuffle), [], []
    for stage, steps in paused:
        history.append(replace(stage, steps=steps))
        samples += flat([rank[:steps] for rank in ranks(plan, history)])
    left = sum(counts) - len(samples)
    samples += flat(ranks(plan, [*history, last]))
    left_out = left % last.world_size if shuffle and (last.batch_size == 1 or left < last.world_size) else 0
    assert len(samples) == len(set(samples)) == sum(counts) - left_out


def test_those_left_out_differ_by_epoch():
    left = [set(range(101)) - set(flat(ranks(order([101]), [Stage(3, 1, False)], epoch))) for epoch in range(6)]
    assert len(set().union(*left)) > 8


def test_seeds_and_epochs_share_no_orders_and_the_order_never_changes():
    def first(seed, epoch):
        return tuple(batches(order([30] * 9, seed=seed), [Stage(1, 8, False)], 0, epoch)[0])

    assert len({first(seed, epoch) for seed in range(4) for epoch in range(4)}) == 16
    assert first(0, 0) == (73, 185, 87, 88, 189, 70, 86, 199)  # Saved states rest on it.


def test_a_shorter_side_comes_round_again_evenly():
    samples = np.array(flat(ranks(order([5, 7], total=41), [Stage(2, 4, False)])))
    assert len(samples) == 41 and set(np.bincount(samples % 12)) == {3, 4}


@pytest.mark.parametrize("world_size", [2, 8])
def test_a_rank_touches_little_more_than_its_share_of_groups(world_size):
    for rank in ranks(order([100] * 203, 3200), [Stage(world_size, 256, False)]):
        assert len({sample // 100 for sample in flat([rank])}) <= 203 / world_size + 2
