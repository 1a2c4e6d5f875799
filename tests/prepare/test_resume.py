import errno
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
import pytest
from support import (
    GLINT,
    SMALL,
    build,
    finish,
    python,
    rows,
    shards,
    start_in_terminal,
    stored,
    swatch,
    wait_until,
    write,
)

import prep

pytestmark = pytest.mark.slow

FEW = SMALL | {"shard_rows": 80}


def job(input, output, **settings):
    return prep.Job(input=input, output=output, kernel=prep.Images(width=24, height=32), shard_rows=30, **settings)


@pytest.mark.parametrize("engine", ["local", "auto"])
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_signalled_job_builds_only_the_missing_shards(faces, tmp_path, out, how, engine):
    command = [GLINT, "--input", faces, "--shard-rows", 1, "--engine", engine, "--output"]
    process = start_in_terminal(*command, out)
    wait_until(lambda: len(list(out.glob("_prep/receipts/part*"))) >= 10)
    (os.killpg if how == signal.SIGINT else os.kill)(process.pid, how)
    said = finish(process, 130 if how == signal.SIGINT else -how)  # It waits for the workers too, which share the pipe.
    assert "Traceback" not in said
    before = {path: path.stat().st_mtime_ns for path in shards(out)}
    assert "Resuming" in python(*command, out)
    assert all(path.stat().st_mtime_ns == time for path, time in before.items())
    python(*command, tmp_path / "unbroken")
    assert stored(out) == stored(tmp_path / "unbroken")


def test_a_finished_output_is_left_alone(faces, out):
    prep.run(job(faces, out))
    times = {path: path.stat().st_mtime_ns for path in [out, *out.rglob("*")]}
    assert prep.run(job(faces, out)).built == 0
    assert {path: path.stat().st_mtime_ns for path in [out, *out.rglob("*")]} == times


@pytest.mark.parametrize(
    "spoil",
    [
        lambda out: shards(out)[2].unlink(),
        lambda out: shards(out)[2].write_bytes(b"short"),
        lambda out: next(out.glob("_prep/index/*")).unlink(),
        lambda out: next(out.glob("_prep/receipts/*")).unlink(),
        lambda out: (shards(out)[0].write_bytes(b"short"), min(out.glob("_prep/receipts/*")).unlink()),
    ],
)
def test_one_lost_shard_is_rebuilt(faces, out, spoil):
    expected = stored(build(faces, out, **SMALL))
    spoil(out)
    assert prep.run(job(faces, out)).built == 1
    assert stored(out) == expected


@pytest.mark.parametrize("engine", ["local", "pool"])
@pytest.mark.parametrize("foreign", [False, True])
def test_a_damaged_shard_without_its_receipt_is_replaced_not_blessed(faces, tmp_path, out, foreign, engine):
    expected, shard = stored(build(faces, out, **SMALL)), shards(out)[0]
    zeroed = shard.read_bytes()[:5000] + bytes(9000) + shard.read_bytes()[14000:]
    shard.write_bytes(shards(build(faces, tmp_path / "other", seed=1, **SMALL))[0].read_bytes() if foreign else zeroed)
    min(out.glob("_prep/receipts/*")).unlink()
    assert stored(build(faces, out, engine=engine, **SMALL)) == expected


def test_where_attempts_differ_the_first_stands_and_the_receipt_describes_it(faces, out):
    kernel = prep.Custom(lambda data: {"draw": os.urandom(8)}, deterministic=False)
    first = shards(build(faces, out, kernel, shard_rows=80))[0].read_bytes()
    min(out.glob("_prep/receipts/*")).unlink()
    assert shards(build(faces, out, kernel, shard_rows=80))[0].read_bytes() == first
    assert list(prep.Dataset(out)) == rows(out)


@pytest.mark.parametrize("finished", [False, True])
def test_a_changed_input_stops_the_job_by_name(faces, tmp_path, out, finished):
    source = shutil.copytree(faces, tmp_path / "in")
    build(source, out, **SMALL)
    if not finished:
        shards(out)[0].unlink()
    (source / "id_1/20.jpg").unlink()
    same_size = (source / "id_2/40.jpg").read_bytes()[::-1]
    write(source, {"id_0/new.jpg": swatch(1), "id_2/40.jpg": same_size})
    with pytest.raises(prep.PrepError, match=r"added id_0/new\.jpg; removed id_1/20\.jpg; changed id_2/40\.jpg"):
        build(source, out, **SMALL)


def test_another_recipe_is_refused_by_name(faces, out):
    expected = stored(build(faces, out, **SMALL))
    for name, value in {"width": 25, "fit": "crop", "seed": 1, "order": "source"}.items():
        with pytest.raises(prep.PrepError, match=f"built with {name}=.* asks for {name}={value}"):
            build(faces, out, **SMALL | {name: value})
    with pytest.raises(prep.PrepError, match=r"built with --layout folders .* reads --layout flat"):
        build(faces, out, layout="flat", **SMALL)
    assert stored(build(faces, out, max_rejects=0.5, **SMALL)) == expected  # That changes no byte.


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", ["thesis.tex", ".env", "part-00000-0123abcd.parquet", "_prep/mine.txt"])
def test_a_folder_of_other_files_is_never_written_into(faces, out, overwrite, name):
    write(out, {name: b"mine"})
    with pytest.raises(prep.PrepError, match="holds other files"):
        build(faces, out, overwrite=overwrite, **SMALL)
    assert stored(out) == {name: b"mine"}


def test_overwrite_removes_only_what_prep_wrote_and_only_for_a_sound_job(faces, tmp_path, out):
    mine = {"notes.txt": b"mine", "_prep/mine.txt": b"too"}
    before = stored(write(build(faces, out, **SMALL), mine))
    with pytest.raises(prep.PrepError, match="Found none"):
        build(write(tmp_path / "in", {"x.doc": b""}), out, overwrite=True, **SMALL)
    with pytest.raises(prep.PrepError, match=r"1 of 1 samples .* nothing was published"):
        build(write(tmp_path / "in", {"x.jpg": b""}), out, overwrite=True, **SMALL)
    with pytest.raises(prep.PrepError, match="but the first image is"):
        two_sizes = write(tmp_path / "in", {"y.png": swatch(1), "z.png": swatch(1, (9, 9))})
        build(two_sizes, out, overwrite=True, dtype="float32")
    prep.clean(out)
    assert stored(out) == before
    build(faces, out, overwrite=True, keep=0, **FEW)
    assert pq.read_table(shards(out)).to_pylist() == rows(build(faces, tmp_path / "clean", **FEW))
    assert stored(out).items() >= mine.items() and len(stored(out)) == len(stored(tmp_path / "clean")) + len(mine) + 1


def test_a_foreign_parquet_file_stops_the_job(faces, out):
    pq.write_table(pq.read_table(build(faces, out, **SMALL)), out / "extra.parquet")
    with pytest.raises(prep.PrepError, match=r"extra\.parquet, which prep did not write"):
        build(faces, out, overwrite=True, **SMALL)


def test_twin_jobs_both_end_well(faces, tmp_path):
    expected = stored(build(faces, tmp_path / "alone", **SMALL))
    for round in range(5):
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(prep.run, [job(faces, tmp_path / str(round), engine="local")] * 2))
        assert stored(tmp_path / str(round)) == expected


def test_a_full_disk_is_named_and_the_job_resumes(faces, tmp_path, out):
    def fsync(descriptor):
        if len(shards(out)) >= 3:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.MonkeyPatch.context() as patch, pytest.raises(prep.PrepError, match=r"Can't write .*No space left"):
        patch.setattr(os, "fsync", fsync)
        build(faces, out, **SMALL)
    assert stored(build(faces, out, **SMALL)) == stored(build(faces, tmp_path / "unbroken", **SMALL))


def test_other_library_versions_may_not_finish_a_job(faces, out, monkeypatch):
    shards(build(faces, out, **SMALL))[0].unlink()
    monkeypatch.setattr(prep, "__version__", "9.9")
    with pytest.raises(prep.PrepError, match=r"has prep 9\.9, but .* was planned with prep 0\."):
        build(faces, out, **SMALL)
    assert len(rows(build(faces, out, overwrite=True, **SMALL))) == 240
