import errno
import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from flaky_proxy import FAULTS
from support import SMALL, build, finish, rows, start, write

import prep
from prep.load.read.cache import Cache


def epoch(uri, pause=0.0, cache_bytes=None, **options):
    found = []
    for batch in prep.Dataset(uri, cache_bytes=cache_bytes).batches(16, shuffle=True, key=True, workers=0, **options):
        found += zip(batch["key"], map(bytes, batch["image"]), strict=True)
        time.sleep(pause)
    return found


def used(folder):
    return sum(path.stat().st_size for path in folder.iterdir() if not path.name.startswith("prep-cache-"))


@pytest.fixture
def raw(faces, tmp_path, monkeypatch):
    monkeypatch.setattr("prep.load.read.prefetch.WINDOW_BYTES", 150_000)
    return build(faces, tmp_path / "raw", **SMALL)


def test_bytes_are_fetched_once_a_machine(raw, s3, proxy):
    uri = s3.upload(raw, "d")
    script = "import prep, sys; print(sum(len(b['label']) for b in prep.Dataset(sys.argv[1]).batches(9, shuffle=True)))"
    assert [finish(job) for job in [start("-c", script, uri) for _ in range(3)]] == ["240\n"] * 3
    epoch(uri)
    assert proxy.fetched() <= prep.Dataset(raw).manifest.bytes


def test_a_machine_fetches_only_its_share(raw, s3, proxy):
    epoch(s3.upload(raw, "d"), rank=1, world_size=2)
    assert proxy.fetched() <= 1.25 * prep.Dataset(raw).manifest.bytes / 2


def test_two_jobs_one_slowed_on_a_cache_of_two_shards(raw, s3, tmp_path):
    uri, limit = s3.upload(raw, "d"), 150_000
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(epoch, uri, 0.05, limit)
        while not slow.done():
            assert epoch(uri, 0, limit, seed=1) == epoch(raw, seed=1)
    assert slow.result() == epoch(raw) and 0 < used(tmp_path / "cache") <= limit


def test_faults_on_the_way_change_nothing(raw, s3, proxy):
    uri, chance, once = s3.upload(raw, "d"), random.Random(1), iter(["garbled"])
    proxy.fault = lambda _, path, __: (".parquet" in path and next(once, None)) or chance.choice([*FAULTS, *[None] * 6])
    assert epoch(uri) == epoch(raw)


def test_a_spoilt_entry_is_fetched_again(raw, s3, tmp_path):
    uri = s3.upload(raw, "d")
    epoch(uri)
    for path, data in zip(sorted((tmp_path / "cache").iterdir()), [b"", b"junk" * 18000], strict=False):
        path.write_bytes(data)
    assert epoch(uri) == epoch(raw)


def test_a_rebuilt_data_set_gets_no_stale_bytes(images, tmp_path, s3):
    for first in (0, 1):  # The same names and sizes, so the same plan and the same shard names.
        source = write(tmp_path / "in", {"a.jpg": images[first][1].ljust(9000)})
        build(source, f"{s3.uri}/d", overwrite=True)
        assert epoch(f"{s3.uri}/d")[0][1] == rows(build(source, tmp_path / str(first)))[0]["image"]


def get(cache, number, fetch=None):
    data = bytes([number]) * 100
    return cache.get(f"{number:032x}", 100, fetch or (lambda: [data]), lambda found: found == data)


def test_the_longest_unused_entry_goes_and_only_entries_go(tmp_path):
    mine = dict.fromkeys(["mine.txt", "ab" * 8, f"{1:032x}", f"{2:032x}.part", "f" * 64], b"mine" * 100)
    cache = Cache.open(write(tmp_path, mine), 350)
    for number in (1, 2, 3, 1, 4):
        get(cache, number)
        time.sleep(0.02)
    assert sorted(path.stem[-1] for path in tmp_path.glob("*.prep-group")) == ["1", "3", "4"]
    assert {name: (tmp_path / name).read_bytes() for name in mine} == mine


def test_a_killed_writer_blocks_nobody(tmp_path):
    script = "import os, sys; from prep.load.read.cache import Cache; "
    script += "Cache.open(sys.argv[1], 999).get(f'{7:032x}', 100, lambda: os.kill(os.getpid(), 9), bool)"
    finish(start("-c", script, tmp_path), -9)
    assert get(Cache.open(tmp_path, 999), 7) == bytes([7]) * 100
    assert used(tmp_path) == 100


def test_a_full_disk_only_costs_speed(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "full")

    cache, fetches = Cache.open(tmp_path, 999), itertools.count()
    monkeypatch.setattr(Cache, "_make_room", full)
    assert get(cache, 0, lambda: [bytes([next(fetches)]) * 100]) == bytes(100)
    assert (next(fetches), used(tmp_path)) == (1, 0)


def test_a_writer_that_is_evicted_still_gets_its_bytes(tmp_path):
    cache = Cache.open(tmp_path, 150)

    class Overtaken(list):
        def __iter__(self):
            get(cache, 2)
            return super().__iter__()

    assert bytes(get(cache, 1, lambda: Overtaken([bytes([1]) * 100]))) == bytes([1]) * 100
    assert used(tmp_path) == 100
