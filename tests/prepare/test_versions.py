"""Readers see one whole version at every moment, whatever happens to the job that writes the next."""

import itertools
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import build, encoded, noise, rows, shards, stored, swatch, write
from test_containers import tar

import prep
from prep.cli.main import main
from prep.prepare import produce
from prep.prepare.commit import swap, sweep
from prep.storage import open_folder
from prep.storage.local import LocalFolder
from prep.storage.objects import ObjectFolder

pytestmark = pytest.mark.slow

FEW = {"width": 4, "height": 4, "shard_rows": 3}
SPLITS = ("train", "val")
OLD = {f"{name}/{n}.png": swatch(20 * at + n) for at, name in enumerate(["cat", "dog"]) for n in range(3)}
NEW = {name: data for name, data in OLD.items() if name != "cat/0.png"} | {"eel/0.png": swatch(99)}


class Killed(BaseException):
    pass


def dying_after(patch, kind, writes):
    """As kill -9 would: after so many changes to the output, no thread makes another."""
    count, put, copy, delete = itertools.count(), kind.put, kind.copy, kind.delete

    def change(real, *arguments, **options):
        if next(count) >= writes:
            raise Killed
        return real(*arguments, **options)

    patch.setattr(kind, "put", lambda *arguments, **options: change(put, *arguments, **options))
    patch.setattr(kind, "copy", lambda self, targets: [change(copy, self, dict([pair])) for pair in targets.items()])
    patch.setattr(kind, "delete", lambda self, names: [change(delete, self, [name]) for name in list(names)])


def files_of(uri):
    folder = open_folder(uri)
    return {name: bytes(folder.read(name)) for name in folder.listing()["file"].to_pylist()}


def restore(uri, files):
    folder, now = open_folder(uri), files_of(uri)
    folder.delete(now.keys() - files.keys())
    for name, data in files.items() - now.items():
        folder.put(name, data)


def plain_keys(files, split):
    """What a reader of every Parquet file would get, or None if a marker would stop it."""
    tops = [data for name, data in files.items() if name.rpartition("/")[0] == split and name.endswith(".parquet")]
    if any(not data.startswith(b"PAR1") for data in tops):
        return None
    return sorted(key for data in tops for key in pq.read_table(pa.BufferReader(data), columns=["key"])[0].to_pylist())


def keys(uri, **options):
    return sorted(row["key"] for row in prep.Dataset(uri, cache_bytes=0, **options))


def lay_out(source, images, packed, splits):
    """Files that are the same are left as they are."""
    files = {f"{split}/{name}".lstrip("/"): data for split in splits for name, data in images.items()}
    if packed:
        files = {
            f"{n}.tar": tar({name: data for name, data in files.items() if name.endswith("0.png") == n}) for n in (0, 1)
        }
    for path in [path for path in source.rglob("*") if path.is_file()]:
        if files.get(name := str(path.relative_to(source))) == path.read_bytes():
            del files[name]
        else:
            path.unlink()
    return write(source, files)


@pytest.mark.parametrize(
    ("store", "mode", "packed", "splits"),
    [
        ("disk", "build", False, [""]),
        ("disk", "build", True, SPLITS),
        ("disk", "update", False, SPLITS),
        ("disk", "update", True, [""]),
        ("disk", "overwrite", False, SPLITS),
        ("disk", "overwrite", True, [""]),
        ("s3", "update", False, [""]),
        ("s3", "overwrite", False, [""]),
    ],
)
def test_a_kill_at_any_write_leaves_one_whole_version_and_a_rerun_gives_the_same_bytes(
    tmp_path, request, in_units, store, mode, packed, splits
):
    uri = f"{request.getfixturevalue('s3').uri}/out" if store == "s3" else str(tmp_path / "out")
    source, options = tmp_path / "in", FEW | {mode: True} if mode != "build" else FEW
    options |= {"shard_rows": 9 if store == "s3" else 3}
    places = [f"{uri}/{split}" for split in splits]
    if mode != "build":
        build(lay_out(source, OLD, packed, splits), uri, **options | {mode: False})
    start, old = files_of(uri), list(map(keys, places)) if mode != "build" else None
    expected = files_of(build(lay_out(source, NEW, packed, splits), uri, **options))
    new, seen = list(map(keys, places)), []
    for writes in itertools.count():
        restore(uri, start)
        with pytest.MonkeyPatch.context() as patch:
            dying_after(patch, ObjectFolder if store == "s3" else LocalFolder, writes)
            try:
                build(source, uri, **options)
                break
            except Killed:
                pass
        try:
            seen.append(list(map(keys, places)))
        except prep.PrepError:
            seen.append(None)
        files = files_of(uri)
        assert seen[-1] in (old, new)
        for at, split in enumerate(splits):
            assert plain_keys(files, split) in (None, old[at] if old else [], seen[-1] and seen[-1][at]), writes
        assert files_of(build(source, uri, **options)) == expected, writes
    assert old in seen and new in seen and seen == sorted(seen, key=lambda own: own == new)


@pytest.fixture
def updated(tmp_path, out):
    build(lay_out(tmp_path / "in", OLD, False, [""]), out, **FEW)
    return build(lay_out(tmp_path / "in", NEW, False, [""]), out, update=True, **FEW)


def test_an_overwrite_that_fails_in_one_split_leaves_both(tmp_path, out):
    source = lay_out(tmp_path / "in", OLD, False, SPLITS)
    before = {split: rows(build(source, out, **FEW) / split) for split in SPLITS}
    write(source, {f"val/{name}": b"junk" for name in OLD})
    with pytest.raises(prep.PrepError, match="nothing was published"):
        build(source, out, overwrite=True, **FEW | {"width": 5})
    assert {split: rows(out / split) for split in SPLITS} == before and prep.verify(out)


@pytest.mark.parametrize("order", [[[""], SPLITS, [""]], [SPLITS, [""], SPLITS]])
def test_an_overwrite_turns_one_data_set_into_splits_and_back(tmp_path, out, order):
    for number, splits in enumerate(order, 1):
        build(lay_out(tmp_path / "in", OLD, False, splits), out, overwrite=True, **FEW)
        assert all(len(rows(out / split)) == 6 and prep.Dataset(out / split).version == number for split in splits)
        assert len(list(out.rglob("part-*.parquet"))) == 2 * len(splits) and prep.verify(out)
    assert len(prep.Dataset(out / order[1][0], version=2)) == 6


def test_one_split_as_the_output_shares_its_parents_versions(tmp_path, out):
    source = lay_out(tmp_path / "in", OLD, False, SPLITS)
    build(source, out, **FEW)
    build(source / "val", out / "val", overwrite=True, **FEW)
    build(write(source, {"val/cat/9.png": swatch(9)}) / "val", out / "val", update=True, **FEW)
    assert [(len(data), data.version) for data in (prep.Dataset(out / split) for split in SPLITS)] == [(6, 3), (7, 3)]


@pytest.mark.parametrize("store", ["disk", "s3"])
def test_a_running_reader_goes_on_with_its_version(tmp_path, request, store, monkeypatch):
    monkeypatch.setattr("prep.load.read.shard_reader.usable_memory", lambda: 0)  # So that nothing stays mapped.
    uri = f"{request.getfixturevalue('s3').uri}/out" if store == "s3" else tmp_path / "out"
    build(lay_out(tmp_path / "in", OLD, False, [""]), uri, **FEW)
    loader = prep.Dataset(uri, cache_bytes=0).batches(2, shuffle=True, key=True, workers=0)
    stale = prep.Dataset(uri, cache_bytes=0)
    first = next(batches := iter(loader))
    build(lay_out(tmp_path / "in", NEW, False, [""]), uri, overwrite=True, **FEW)
    for epoch in ([first, *batches], loader):
        assert sorted(key for batch in epoch for key in batch["key"]) == sorted(OLD)
    assert keys(uri) == sorted(NEW) and keys(uri, version=1) == sorted(OLD)
    prep.clean(uri)
    with pytest.raises(prep.PrepError, match=r"Version 1 of .* has been removed.*--keep"):
        stale[0]


def test_a_state_of_another_version_is_refused_with_both_remedies(updated):
    old = prep.Dataset(updated, version=1).batches(2, shuffle=True)
    old.set_epoch(3)
    with pytest.raises(prep.PrepError, match=r"version 1 of .* version=1\).*set_epoch\(3\)"):
        prep.Dataset(updated).batches(2, shuffle=True).load_state_dict(old.state_dict())
    again = prep.Dataset(updated, version=1).batches(2, shuffle=True)
    again.load_state_dict(old.state_dict())
    assert again.epoch == 3


def test_keep_bounds_the_older_versions_and_inspect_lists_them(updated, tmp_path, capsys):
    for n, keep in enumerate([3, 3, 2]):
        build(write(tmp_path / "in", {"cat/1.png": swatch(n + 200)}), updated, update=True, keep=keep, **FEW)
    said = capsys.readouterr().out.splitlines()[-2]
    assert "This is version 5" in said and "2 older versions (4, 3), in " in said
    assert [own["version"] for own in prep.inspect(updated)["kept_versions"]] == [5, 4, 3]
    assert prep.Dataset(updated, version=3)["cat/1.png"]["image"].max() == 200
    with pytest.raises(prep.PrepError, match="no version 2, only 5, 4, 3"):
        prep.Dataset(updated, version=2)
    build(tmp_path / "in", updated, update=True, **FEW)  # Forgetting the flag costs no version.
    main(["inspect", str(updated)])
    assert "versions 5 (update, 6 rows); 4 (update, 6 rows); 3 (" in capsys.readouterr().out


@pytest.mark.parametrize("packed", [False, True])
def test_after_cleaning_nothing_of_a_removed_sample_is_left(tmp_path, out, packed, in_units):
    pixels, source = noise(4, 4, 3), tmp_path / "in"
    person = {"dog/secret-0.png": encoded(pixels), "dog/secret-broken-0.png": b"x"}
    build(lay_out(source, OLD | person, packed, SPLITS), out, max_rejects=1, **FEW)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):  # An overwrite that never finishes.
        dying_after(patch, LocalFolder, 25)
        build(source, out, overwrite=True, max_rejects=1, seed=1, **FEW)
    build(lay_out(source, OLD, packed, SPLITS), out, update=True, **FEW)

    def traces():
        files = files_of(out)
        for name in [name for name in files if "/plan/inputs" in name or "/plan/examples" in name]:
            files[name] = str(pa.ipc.open_stream(files[name]).read_all().to_pylist()).encode()
        return [name for name, data in files.items() if b"secret" in data or pixels.tobytes() in data]

    assert traces()
    main(["clean", str(out)])
    assert not traces() and not (out / "_prep/work").exists() and prep.verify(out)
    assert stored(out).keys() == stored(build(source, out, update=True, **FEW)).keys()


def test_clean_touches_only_what_prep_wrote(updated, tmp_path):
    mine = {"notes.txt": b"mine", "_prep/mine.txt": b"too"}
    assert prep.clean(write(updated, mine)).freed_bytes and stored(updated).items() >= mine.items()
    with pytest.raises(prep.PrepError, match="not an output"):
        prep.clean(tmp_path / "in")


@pytest.mark.parametrize("twins", [False, True])
def test_of_two_updates_at_once_one_wins_and_the_other_says_so(tmp_path, out, monkeypatch, twins):
    source = lay_out(tmp_path / "in", OLD, False, [""])
    build(source, out, **FEW)
    sources = [shutil.copytree(source, tmp_path / name) for name in "ab"]
    for at, own in enumerate(sources):
        write(own, {f"new{at}/0.png": swatch(at)})
    both, real = threading.Barrier(2), produce.publish
    monkeypatch.setattr(produce, "publish", lambda *given: (both.wait(20), real(*given)))
    with ThreadPoolExecutor(2) as pool:
        jobs = [pool.submit(build, own, out, update=True, **FEW) for own in (sources[:1] * 2 if twins else sources)]
    errors = [str(job.exception()) for job in jobs if job.exception()]
    assert len(errors) == (not twins) and all("Another job published version 2" in error for error in errors)
    winner = int(bool(jobs[0].exception()))
    assert keys(out) == sorted([*OLD, f"new{winner}/0.png"]) and prep.verify(out)
    assert not (out / "_prep/work").exists() and not (out / "_prep/shards").exists()


@pytest.mark.parametrize("name", ["manifest.json", "builds/*/manifest.json", "plan.json", "plan/*/plan.json"])
def test_an_overwrite_mends_a_damaged_file(tmp_path, out, name):
    source = lay_out(tmp_path / "in", OLD, False, [""])
    next(build(source, out, **FEW).glob(f"_prep/{name}")).write_text("{")
    assert keys(build(source, out, overwrite=True, **FEW)) == sorted(OLD) and prep.verify(out)


def damage_newest(folder, which):
    own = folder / f"_prep/builds/{prep.inspect(folder)['plan']}/manifest.json"
    top = folder / "_prep/manifest.json"
    for path in {"top": [top], "own": [own]}.get(which, [top, own]):
        path.unlink() if which == "both lost" else path.write_text("{")


@pytest.mark.parametrize("which", ["top", "own", "both", "both lost"])
@pytest.mark.parametrize(("before", "after"), [([""], [""]), ([""], SPLITS), (SPLITS, [""]), (SPLITS, ["train"])])
def test_an_overwrite_of_a_damaged_version_takes_nothing_from_the_kept_ones(tmp_path, out, which, before, after):
    source, folder = tmp_path / "in", out / before[-1]
    build(lay_out(source, OLD, False, before), out, **FEW)
    first = keys(folder)
    build(lay_out(source, NEW, False, before), out, update=True, keep=2, **FEW)
    second = keys(folder)
    damage_newest(folder, which)
    build(lay_out(source, NEW, False, after), out, overwrite=True, **FEW | {"width": 5})
    assert keys(folder, version=1) == first and prep.verify(out)
    assert len(list(out.rglob("*.parquet"))) == 2 * len(after) + any(after)
    if which in ("top", "own"):
        assert keys(folder, version=2) == second
    else:
        with pytest.raises(prep.PrepError, match=r"manifest\.json is damaged"):
            keys(folder, version=2)
    prep.clean(out)
    assert not list(out.rglob("_prep/shards/*")) and len(list(out.rglob("builds/*/manifest.json"))) == len(after)
    assert prep.verify(out)


@pytest.mark.parametrize("which", ["top", "own", "both", "both lost"])
def test_an_overwrite_of_a_damaged_version_removes_nothing_before_it_publishes(updated, tmp_path, monkeypatch, which):
    def killed(*given):
        raise Killed

    damage_newest(updated, which)
    before = files_of(updated)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(produce, "publish", killed)
        build(tmp_path / "in", updated, overwrite=True, **FEW | {"width": 5})
    assert files_of(updated).items() >= before.items() and plain_keys(files_of(updated), "") == sorted(NEW)
    assert keys(build(tmp_path / "in", updated, overwrite=True, **FEW | {"width": 5})) == sorted(NEW)


def test_a_kept_version_is_whole_once_its_damaged_manifest_is_put_back(updated, tmp_path):
    sound = {name: data for name, data in files_of(updated).items() if name.startswith("_prep/builds/")}
    damage_newest(updated, "both")
    write(updated, {"_prep/work/00002-left/claim.json": b"[]"})  # So the job sweeps before it begins, too.
    build(tmp_path / "in", updated, overwrite=True, **FEW)
    assert keys(write(updated, sound), version=2) == sorted(NEW)


def test_an_overwrite_of_a_damaged_copy_keeps_its_shards_until_it_publishes(tmp_path, out):
    source = lay_out(tmp_path / "in", OLD, False, SPLITS)
    copy = shutil.copytree(build(source, out, **FEW) / "val", tmp_path / "elsewhere")
    damage_newest(copy, "top")
    before = files_of(copy)
    with pytest.raises(prep.PrepError, match="nothing was published"):
        build(write(source, {f"val/{name}": b"junk" for name in OLD}), copy, overwrite=True, **FEW)
    assert files_of(copy).items() >= before.items()
    build(lay_out(source, OLD, False, SPLITS), copy, overwrite=True, **FEW)
    assert prep.verify(copy) and not list(copy.glob("part-*"))


def test_a_damaged_list_of_versions_names_a_remedy_that_works(updated, tmp_path):
    max(updated.glob("_prep/versions/*")).write_text("{")
    with pytest.raises(prep.PrepError, match="Copy it again, or build into another output"):
        build(tmp_path / "in", updated, overwrite=True, **FEW)


@pytest.mark.parametrize("which", ["top", "own", "both", "both lost"])
def test_a_damaged_manifest_does_not_let_an_overwrite_readmit_samples(updated, tmp_path, which):
    damage_newest(build(tmp_path / "in", updated, update=True, exclude=["eel"], **FEW), which)
    with pytest.raises(prep.PrepError, match="--allow readmitted"):
        build(tmp_path / "in", updated, overwrite=True, **FEW)


def test_an_outage_is_not_taken_for_a_data_set_that_an_overwrite_may_clear(updated, tmp_path, monkeypatch):
    before, real = files_of(updated), LocalFolder.read

    def read(folder, name):
        if name == "_prep/manifest.json":
            raise prep.PrepError("still failing")
        return real(folder, name)

    monkeypatch.setattr(LocalFolder, "read", read)
    with pytest.raises(prep.PrepError, match="still failing"):
        build(tmp_path / "in", updated, overwrite=True, **FEW)
    monkeypatch.undo()
    assert files_of(updated) == before


def test_an_overwrite_that_an_update_overtakes_says_so(tmp_path, out, monkeypatch):
    source, real = lay_out(tmp_path / "in", OLD, False, [""]), produce.publish
    build(source, out, **FEW)

    def overtaken(*given):
        monkeypatch.undo()
        build(source, out, update=True, **FEW)
        real(*given)

    monkeypatch.setattr(produce, "publish", overtaken)
    with pytest.raises(prep.PrepError, match="Another job published version 2"):
        build(lay_out(source, NEW, False, [""]), out, overwrite=True, **FEW)


def test_a_sweep_in_the_middle_of_a_swap_takes_nothing_from_the_older_version(tmp_path, out, monkeypatch):
    build(lay_out(tmp_path / "in", OLD, False, [""]), out, **FEW)
    real = swap.mark_incomplete
    monkeypatch.setattr(swap, "mark_incomplete", lambda folder, marker: (sweep.sweep(folder), real(folder, marker)))
    build(lay_out(tmp_path / "in", NEW, False, [""]), out, update=True, **FEW)
    assert (keys(out, version=1), keys(out)) == (sorted(OLD), sorted(NEW))


def test_a_plain_reader_never_gets_a_mixture(tmp_path, out):
    source, stop, seen = lay_out(tmp_path / "in", OLD, False, [""]), threading.Event(), set()
    build(source, out, **FEW)

    def read():
        while not stop.is_set():
            with suppress(pa.ArrowException, OSError):
                seen.add(tuple(sorted(pq.read_table(out, columns=["key"])[0].to_pylist())))
            seen.add(tuple(keys(out)))

    with ThreadPoolExecutor(1) as pool:
        reader = pool.submit(read)
        for images in [NEW, OLD] * 5:
            build(lay_out(source, images, False, [""]), out, update=True, keep=10, **FEW)
        stop.set()
        reader.result()
    assert seen == {tuple(sorted(OLD)), tuple(sorted(NEW))}


def test_a_copy_of_one_split_opens_alone(tmp_path, out):
    build(lay_out(tmp_path / "in", OLD, False, SPLITS), out, **FEW)
    build(lay_out(tmp_path / "in", NEW, False, SPLITS), out, update=True, **FEW)
    copy = shutil.copytree(out / "val", tmp_path / "elsewhere")
    assert keys(copy) == keys(out / "val") and prep.verify(copy) and len(shards(copy)) == len(shards(out / "val"))
    assert prep.clean(copy).freed_bytes and prep.verify(copy)
    assert not any(b"cat/0.png" in data for data in files_of(copy).values())
