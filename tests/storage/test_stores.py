"""One suite for the disk and every object store, through obstore and through each cloud's own client."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from flaky_proxy import FAULTS
from support import SMALL, build, python, stored, write

import prep
from prep.storage import connection, open_folder
from prep.storage.folder import Changed, Denied, Missing, Span
from prep.storage.probe import check_writable

STORES = ["moto", "gcs", *(pytest.param(name, marks=pytest.mark.slow) for name in ("minio", "azurite"))]


@pytest.fixture(params=STORES)
def store(request):
    return request.getfixturevalue(f"on_{request.param}")


@pytest.fixture(params=["obstore", "own client"])
def either_client(request, monkeypatch):
    monkeypatch.setattr(connection, "_forked", request.param != "obstore")


@pytest.fixture(params=["disk", *STORES])
def folder(request, tmp_path, either_client):
    if request.param == "disk":
        return open_folder(tmp_path / "new")
    return open_folder(f"{request.getfixturevalue(f'on_{request.param}').uri}/some/where/")


def use_every_request(uri, timeout=5):
    folder = open_folder(f"{uri}/in", timeout)
    assert folder.put("a", b"old") and folder.put("a", b"data")
    folder.put("b", b"more", replace=False)
    assert not folder.put("b", b"else", replace=False)
    folder.copy({"a": "c"})
    assert folder.peek() == folder.listing()["file"].to_pylist() == ["a", "b", "c"]
    assert folder.read("c") == b"data" and folder.read_span(Span("b", 1, 2, folder.stat("b").version)) == b"or"
    folder.delete(["a", "b", "c"])
    assert folder.stat("a") is None and not folder.peek()


def test_the_first_put_wins(folder):
    assert [folder.put("a/b", data, replace=False) for data in (b"first", b"second")] == [True, False]
    assert folder.read("a/b") == b"first"
    folder.delete(["a/b", "never"])
    assert (folder.stat("a/b"), len(folder.listing())) == (None, 0)
    with pytest.raises(Missing):
        folder.read("a/b")
    check_writable(folder)


def test_listings_are_sorted_and_their_versions_guard_reads(folder):
    names = sorted(["a-b/c", "a/b", "a.txt", "é", "x y+z%20&#?.jpg", *(f"many/{i}/x" for i in range(30))])
    for name in names:
        folder.put(name, name.encode() * 3)
    listing = folder.listing().to_pylist()
    assert [file["file"] for file in listing] == names
    assert folder.listing("a")["file"].to_pylist() == ["a/b"]
    assert [folder.stat(name) for name in names[-2:]] == [(own["size"], own["version"]) for own in listing[-2:]]
    spans = [Span(file["file"], 1, file["size"] - 1, file["version"]) for file in listing]
    assert {i: bytes(data) for i, data in folder.read_spans(spans)} == {
        i: (n.encode() * 3)[1:] for i, n in enumerate(names)
    }
    time.sleep(0.02)
    folder.put(names[0], b"x" * listing[0]["size"])
    folder.put(names[1], b"")
    folder.delete([names[2]])
    for span in spans[:3]:
        with pytest.raises(Changed, match=span.name):
            folder.read_span(span)


def test_an_open_file_seeks_and_streams(folder):
    data = random.Random(0).randbytes(700_000)
    folder.put("f", data)
    with folder.open("f") as file:
        assert file.read(10) == data[:10]
        file.seek(-5, 2)
        assert file.read() == data[-5:]
        file.seek(3)
        assert b"".join(iter(lambda: file.read(50_001), b"")) == data[3:]


def test_a_copy_passes_over_what_is_missing_and_an_empty_file_is_whole(folder):
    folder.put("a b+é", b"data"), folder.put("empty.txt", b"")
    folder.copy({"a b+é": "deep/b", "never": "c"})
    assert folder.listing()["file"].to_pylist() == ["a b+é", "deep/b", "empty.txt"]
    assert folder.read("deep/b") == b"data" and folder.read("empty.txt") == b""


@pytest.mark.slow
def test_a_listing_of_several_pages(store, monkeypatch):
    names = sorted(f"id_{i % 70}/{i}.jpg" for i in range(5100 if store.uri.startswith("az") else 2100))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: store.put(f"in/{name}", b"x"), names))
    listings = []
    for own_client in (False, True):
        monkeypatch.setattr(connection, "_forked", own_client)
        connection._connect.cache_clear()
        store.proxy.log.clear()
        listings.append(open_folder(f"{store.uri}/in").listing())
        assert len(store.proxy.log) > 1
    assert listings[0]["file"].to_pylist() == names and listings[0].to_pylist() == listings[1].to_pylist()


def test_obstore_makes_the_requests_that_succeed(store):
    folder, agents = open_folder(f"{store.uri}/in"), []
    store.proxy.fault = lambda method, path, headers: agents.append(headers["User-Agent"])
    folder.put("a", b"data", replace=False), folder.stat("a"), folder.read("a"), folder.listing(), folder.delete(["a"])
    assert len(agents) == 5 and all(agent.startswith(("object_store", "obstore")) for agent in agents)


@pytest.mark.parametrize("fault", FAULTS)
def test_every_request_is_sent_again(store, fault, either_client):
    chance = random.Random(0)
    store.proxy.fault = lambda *_: fault if chance.random() < 0.4 else None
    use_every_request(store.uri, 60)


def test_an_outage_ends_in_an_error(store):
    store.proxy.fault = lambda *_: "503"
    with pytest.raises(prep.PrepError, match=f"Can't read {store.uri}/a: still failing"):
        open_folder(store.uri, 0.2).read("a")


def test_a_missing_bucket_and_a_refusal_are_named(store):
    with pytest.raises(prep.PrepError, match=r"Check the (bucket|container)'s name"):
        open_folder(f"{store.uri}-absent/in").peek()
    store.proxy.fault = lambda *_: "denied"
    with pytest.raises(Denied, match=r"Check the (AWS|Google Cloud|Azure) credentials"):
        open_folder(store.uri).read("a")


def test_a_forked_child_makes_every_request(store):
    script = """
import os, signal, sys
sys.path[:0] = "tests", "tests/storage"
from test_stores import use_every_request
use_every_request(sys.argv[1])
if not os.fork():
    signal.alarm(60)
    use_every_request(sys.argv[1])
    print("child done", flush=True)
    os._exit(0)
os.wait()
"""
    assert "child done" in python("-c", script, store.uri)


def test_a_job_and_its_update_give_the_bytes_and_batches_that_they_give_on_disk(store, images, tmp_path):
    files = {f"id_{label}/{number}.jpg": data for number, (label, data) in enumerate(images[::4])}
    first, last = dict(list(files.items())[:50]), dict(list(files.items())[50:])
    remote = open_folder(f"{store.uri}/out")
    for some, update in ((first, False), (last, True)):
        for name, data in some.items():
            store.put(f"in/{name}", data)
        build(f"{store.uri}/in", f"{store.uri}/out", update=update, **SMALL)
        local = build(write(tmp_path / "in", some), tmp_path / "out", update=update, **SMALL)
        if not update:  # An update's names depend on the inputs' versions, which differ from store to store.
            copy = {name: bytes(remote.read(name)) for name in remote.listing()["file"].to_pylist()}
            assert stored(write(tmp_path / "copy", copy)) == stored(local)
    for version in (1, 2):
        each = (prep.Dataset(uri, version=version).batches(16, shuffle=True, workers=0) for uri in (remote.uri, local))
        np.testing.assert_equal(*map(list, each))
    assert len(prep.Dataset(local).select(range(5)).save(f"{store.uri}/saved")) == 5
