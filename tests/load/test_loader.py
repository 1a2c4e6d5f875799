import gc
import json
import os
import signal
import time
from itertools import islice

import numpy as np
import psutil
import pytest
import torch
from support import SMALL, build, finish, python, rows, start, wait_until, write

import prep
from prep.load import producer
from prep.load.adapters import host
from prep.ops import buffer_pool

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


@pytest.fixture(autouse=True)
def small_windows_and_loads(monkeypatch):
    """So that 240 rows cross as many borders as millions do."""
    monkeypatch.setattr("prep.load.read.prefetch.WINDOW_BYTES", 100_000)
    monkeypatch.setattr(producer, "_LOAD_BYTES", 50_000)


def loader(data, batch_size=16, **options):
    return prep.Loader(data, batch_size, **{"key": True, "workers": 0} | options)


def keys(batches):
    return [key for batch in batches for key in batch["key"]]


def planes(data, key):
    return torch.from_numpy(data[key]["image"]).permute(2, 0, 1)


def assert_equal(batches, expected):
    assert keys(batches) == keys(expected)
    assert all(torch.equal(a["image"], b["image"]) for a, b in zip(batches, expected, strict=True))


def workers_of(process=None):
    children = (process or psutil.Process()).children()
    return [child for child in children if "loky.backend.popen_loky_posix" in child.cmdline()]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("resident", [False, True])
def test_batches_are_the_users_tensors(prepared, device, resident):
    data = prep.Dataset(prepared)
    batches = list(prep.Loader(data, 100, shuffle=False, device=device, resident=resident))
    assert [list(batch) for batch in batches] == [["image", "label"]] * 3
    images, labels = (torch.cat([batch[name] for batch in batches]) for name in ("image", "label"))
    assert images.device.type == labels.device.type == device
    assert batches[0]["image"].is_contiguous() and (images.dtype, labels.dtype) == (torch.float32, torch.int64)
    assert torch.equal(images.cpu(), (torch.stack([planes(data, i) for i in range(240)]) - 127.5) / 128)
    assert labels.tolist() == [row["label"] for row in rows(prepared)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("batch_size", [3, 120])
def test_flips_and_crops_are_drawn_for_each_sample_and_epoch(prepared, device, batch_size):
    data, epochs = prep.Dataset(prepared), []
    batches = loader(data, batch_size, flip=True, crop={"width": 22, "height": 29}, dtype=torch.uint8, device=device)
    for _ in range(2):
        draws = {}
        for batch in batches:
            for key, image in zip(batch["key"], batch["image"].cpu(), strict=True):
                whole = planes(data, key)
                (draws[key],) = [
                    (top, left, flipped)
                    for top, left, flipped in np.ndindex(4, 3, 2)
                    if torch.equal(whole[:, top : top + 29, left : left + 22], image.flip(-1) if flipped else image)
                ]
        assert len(set(draws.values())) == 24
        epochs.append(draws)
    assert sum(epochs[0][key] == epochs[1][key] for key in draws) < 30


def test_stored_floats_and_grey_are_given_as_they_are(faces, out):
    data = prep.Dataset(build(faces, out, dtype="float16", color="grey", mean=0.5, std=0.5, **SMALL))
    (batch,) = loader(data, 240, shuffle=False)
    assert np.array_equal(batch["image"], [row["image"] for row in data]) and batch["image"].shape[1:] == (1, 32, 24)
    with pytest.raises(prep.PrepError, match="stored as normalised float16"):
        loader(data, dtype=torch.uint8)


@pytest.mark.parametrize("device", DEVICES)
def test_kept_batches_are_never_overwritten(prepared, device):
    data = prep.Dataset(prepared)
    batches = loader(data, 12, dtype=torch.uint8, workers=1, device=device)
    kept = [(batch["key"][0], batch["image"][0]) for _ in range(4) for batch in batches]
    del batches
    gc.collect()
    assert all(torch.equal(image.cpu(), planes(data, key)) for key, image in kept)


def test_each_pass_is_the_next_epoch_also_after_a_break(prepared):
    whole, broken = loader(prepared), loader(prepared)
    epochs = [keys(whole) for _ in range(4)]
    assert len(set(map(tuple, epochs))) == 4 and all(sorted(epoch) == sorted(epochs[0]) for epoch in epochs)
    assert [keys(islice(broken, stop)) for stop in (2, 15, 3)] == [epochs[0][:32], epochs[1], epochs[2][:48]]
    assert broken.epoch == 3 and keys(broken) == epochs[3]
    broken.set_epoch(1)
    assert keys(broken) == epochs[1] != keys(loader(prepared, seed=1))


def test_the_order_is_the_same_from_s3_resident_and_in_numpy(prepared, s3):
    expected = list(loader(prepared, flip=True))
    assert_equal(list(loader(s3.upload(prepared, "d"), flip=True)), expected)
    assert_equal(list(loader(prepared, flip=True, resident=True)), expected)
    assert keys(prep.Dataset(prepared).batches(16, shuffle=True, key=True, workers=0)) == keys(expected)


@pytest.mark.parametrize("stop", [0, 1, 7, 15, 19])
def test_a_state_resumes_at_the_very_next_batch(prepared, stop):
    def steps(batches):
        while True:
            yield from batches

    options = {"flip": True, "crop": 20}
    first, second = loader(prepared, seed=3, **options), loader(prepared, **options)
    going = steps(first)
    list(islice(going, stop))
    state = json.dumps(first.state_dict())
    second.load_state_dict(json.loads(state))
    assert len(state) < 300 and second.epoch == stop // 15
    assert_equal(list(islice(steps(second), 20)), list(islice(going, 20)))


def test_resuming_does_not_read_the_epoch_again(prepared, s3, proxy):
    first, second = loader(prepared), loader(prep.Dataset(s3.upload(prepared, "d")))
    list(islice(first, 14))
    second.load_state_dict(first.state_dict())
    assert len(list(second)) == 1 and proxy.fetched() < 0.6 * second.dataset.manifest.bytes


def test_another_world_size_finishes_the_epoch(prepared):
    seen, state = [], None
    for world_size, steps in ((3, 2), (2, 3), (5, None)):
        ranks = [loader(prepared, 7, rank=rank, world_size=world_size) for rank in range(world_size)]
        for rank in ranks:
            if state:
                rank.load_state_dict(state)
            seen += keys(islice(rank, steps))
        state = ranks[0].state_dict()
        assert all(rank.state_dict() == state for rank in ranks)
    assert sorted(seen) == sorted(row["key"] for row in rows(prepared)) and state["epoch"] == 1


def test_a_foreign_state_is_refused(prepared, faces, out):
    other = loader(build(faces, out, seed=1, **SMALL))
    for state, words in ((other.state_dict(), "another data set"), ({"step": 1}, "not the state")):
        with pytest.raises(prep.PrepError, match=words):
            loader(prepared).load_state_dict(state)
    with pytest.raises(prep.PrepError, match="shuffle=True"):
        loader(prepared, shuffle=False).load_state_dict(loader(prepared).state_dict())


DDP = """
import json, sys, torch, prep
loader = prep.Loader(sys.argv[1], 11, key=True, workers=0)
torch.distributed.init_process_group("gloo", f"file://{sys.argv[2]}", rank=int(sys.argv[3]), world_size=3)
keys = []
for batch in loader:
    torch.distributed.all_reduce(torch.ones(1))
    keys += batch["key"]
torch.distributed.destroy_process_group()
print(json.dumps(keys))
"""


@pytest.mark.slow
def test_uneven_ranks_do_not_hang_an_all_reduce(images, tmp_path, out):
    build(write(tmp_path / "in", {f"a/{i}.jpg": data for i, (_, data) in enumerate(images[:101])}), out, **SMALL)
    ranks = [start("-c", DDP, out, tmp_path / "meet", rank, env={"GLOO_SOCKET_IFNAME": "lo"}) for rank in range(3)]
    seen = [key for rank in ranks for key in json.loads(finish(rank).splitlines()[-1])]
    assert sorted(seen) == sorted(row["key"] for row in rows(out))


EVALUATING = """
import sys, torch, prep
early = prep.Loader(sys.argv[1], 50, shuffle=False, workers=0)
torch.distributed.init_process_group("gloo", f"file://{sys.argv[2]}", rank=int(sys.argv[3]), world_size=2)
for use in (lambda: list(early), lambda: prep.Loader(sys.argv[1], 50, shuffle=False)):
    try:
        use()
    except prep.PrepError as error:
        print("refused" * ("shard=True" in str(error) and "shard=False" in str(error)))
for shuffle, shard in ((False, True), (False, False), (True, False), (True, None)):
    print(sum(len(batch["label"]) for batch in prep.Loader(sys.argv[1], 50, shuffle, shard=shard, workers=0)))
torch.distributed.barrier()
torch.distributed.destroy_process_group()
"""


def test_unshuffled_ranks_must_say_whether_they_share_the_data(jpegs, tmp_path):
    ranks = [start("-c", EVALUATING, jpegs, tmp_path / "meet", n, env={"GLOO_SOCKET_IFNAME": "lo"}) for n in range(2)]
    assert [finish(rank).split()[-6:] for rank in ranks] == [["refused", "refused", "120", "240", "240", "120"]] * 2


def test_stats_tell_waiting_from_stepping(prepared):
    batches = loader(prepared, 60)
    for _ in batches:
        time.sleep(0.05)
    assert batches.stats.batches == 4 and batches.stats.in_step >= 0.2 and 0 < batches.stats.waiting_share < 1


def test_resident_says_at_once_that_it_will_not_fit(prepared, monkeypatch):
    monkeypatch.setattr(host, "usable_memory", lambda: 100_000)
    with pytest.raises(prep.PrepError, match=r"takes 554\.9 kB decoded, which won't fit in the 100\.0 kB"):
        loader(prepared, resident=True)


@pytest.mark.parametrize(
    ("built", "visible", "words"), [(False, None, "CPU-only build"), (True, "", "hides"), (True, None, "the driver")]
)
def test_without_cuda_the_cause_is_named(prepared, monkeypatch, built, visible, words):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with pytest.raises(prep.PrepError, match=words):
        prep.Loader(prepared, 8, device="cuda")


@pytest.mark.parametrize(
    "options",
    [{"batch_size": 0}, {"crop": 40}, {"crop": (8, 8)}, {"rank": 1}, {"rank": 2, "world_size": 2}, {"columns": ["x"]},
     {"dtype": torch.int32}, {"device": "gpu"}, {"device": "xla"}, {"columns": [], "key": False}, {"num_workers": 4},
     {"shard": False, "rank": 0, "world_size": 2}, {"shard": "no"}],
)  # fmt: skip
def test_bad_options_are_refused(prepared, options):
    with pytest.raises(prep.PrepError):
        loader(prepared, **options)


@pytest.fixture(scope="module")
def jpegs(faces, tmp_path_factory):
    return build(faces, tmp_path_factory.mktemp("jpegs"), encoding="jpeg", **SMALL)


def test_a_dead_worker_raises_and_the_next_pass_goes_on(jpegs):
    gc.collect()
    with loader(jpegs, 4, workers=2) as batches:
        with pytest.raises(prep.PrepError, match=r"worker died .*SIGKILL"):
            for epoch in range(100):  # The other worker may finish a pass before the death is noticed.
                seen = []
                for batch in batches:
                    seen += batch["key"]
                    if (epoch, len(seen)) == (0, 4):
                        workers_of()[0].kill()
        assert not workers_of()
        (unbroken := loader(jpegs, 4, workers=0)).set_epoch(epoch)
        assert seen + keys(batches) == keys(unbroken)
    assert not workers_of()


def test_a_dropped_loader_leaves_nothing(jpegs):
    def held():
        gc.collect()
        return len(workers_of()), sum("prep-batches" in area.path for area in psutil.Process().memory_maps())

    batches = iter(loader(jpegs, workers=2))
    next(batches)
    assert held()[0] == 2 and held()[1]
    del batches
    wait_until(lambda: held() == (0, 0), 10)


UNGUARDED = """
import prep, sys
print("top", flush=True)
for batch in prep.Loader(sys.argv[1], 8):
    print("batch", flush=True)
    sys.stdin.read()
    break
"""


@pytest.mark.slow
def test_a_script_needs_no_main_guard_and_its_workers_die_with_it(jpegs, tmp_path):
    script = write(tmp_path, {"train.py": UNGUARDED}) / "train.py"
    with open(os.devnull) as nothing:
        assert python(script, jpegs, stdin=nothing) == "top\nbatch\n"
    with start(script, jpegs, stdin=-1) as process:
        assert [process.stdout.readline(), process.stdout.readline()] == ["top\n", "batch\n"]
        workers = workers_of(psutil.Process(process.pid))
        process.send_signal(signal.SIGKILL)
    assert workers
    wait_until(lambda: not any(w.is_running() and w.status() != psutil.STATUS_ZOMBIE for w in workers), 20)


def test_large_batches_reuse_memory_only_once_it_is_let_go(prepared, monkeypatch):
    expected = [batch["image"][0] for batch in loader(prepared, 12, workers=0)]
    monkeypatch.setattr(buffer_pool, "_POOLED_FROM", 0)
    monkeypatch.setattr(producer, "_LOAD_BYTES", 1)
    addresses, kept = set(), {}
    for step, batch in enumerate(loader(prepared, 12, workers=0)):
        addresses.add(batch["image"].data_ptr())
        if step % 5 == 0:
            kept[step] = batch["image"][0]
    assert len(addresses) < len(expected) and all(torch.equal(image, expected[step]) for step, image in kept.items())
