"""Large packed input, which the driver never lists, gives what a full reading of it gives."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import SMALL, build, by_name, rows, shards, stored, swatch, write
from test_containers import PACKERS, table, tar

import prep
from prep.format import piece as pieces
from prep.prepare.execute import count, listing, merge
from prep.prepare.plan import merges, survey
from prep.sources.formats import tar as tar_format

FEW = {"width": 4, "height": 4}


def both_ways(source, tmp_path, in_units, **options):
    """The outputs of tasks that list the files, and of the driver doing so. They have the same splits and rows."""
    parts = build(source, tmp_path / "parts", **FEW | options)
    in_units.undo()
    whole = build(source, tmp_path / "whole", **FEW | options)
    splits = [{path.parent.relative_to(own) for path in own.rglob("part-*.parquet")} for own in (parts, whole)]
    assert splits[0] == splits[1]
    for split in splits[0]:
        ours, theirs = prep.Dataset(parts / split), prep.Dataset(whole / split)
        assert (ours.classes, ours.columns) == (theirs.classes, theirs.columns)
        assert str(by_name(parts / split)) == str(by_name(whole / split))
        for fact in ("rejects", "passed_over", "input_bytes", "duplicates", "class_sizes"):
            assert getattr(ours.manifest, fact) == getattr(theirs.manifest, fact), fact
    assert prep.verify(parts) and not (parts / "_prep/work").exists()
    return parts


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.zip", "a.parquet", "a.tfrecord", "a.tfrecords.gz"])
@pytest.mark.parametrize("files", [1, 12])
def test_any_container(images, tmp_path, in_units, monkeypatch, name, files):
    in_units.setattr(survey, "_LEAST_LARGE", 0 if files == 1 else 10**9)
    parts = {f"{n}-{name}": PACKERS[name](images[n * 240 // files :][: 240 // files]) for n in range(files)}
    both_ways(write(tmp_path / "in", parts), tmp_path, in_units, shard_rows=50)


def test_one_large_file_is_shared_among_tasks(records, tmp_path, in_units, capsys):
    in_units.setattr(survey, "_LEAST_LARGE", 0)
    both_ways(records, tmp_path, in_units)
    assert int(capsys.readouterr().err.partition("Converting ")[2].split()[0]) > 30


def shard_files(last, usual=lambda n: {f"c{n % 2}/{n}-{i}.png": swatch(i) for i in range(6)}):
    """Eight archives, of which only the first is looked at before converting."""
    return {f"shard-{n}.tar": tar(usual(n) if n < 7 else last) for n in range(8)}


def with_sidecars(n, end="cls", text=lambda n, i: str(i % 3)):
    return {f"{n}-{i}.{own}": data for i in range(6) for own, data in (("png", swatch(i)), (end, text(n, i).encode()))}


def parquet_files(last, usual):
    return {
        f"part-{n}.parquet": table({"image": [swatch(n), swatch(n + 50)]} | (usual if n < 7 else last))
        for n in range(8)
    }


SURPRISES = {
    "a new class": shard_files({"c9/0.png": swatch(9)}),
    "a second class": shard_files({"c1/0.png": swatch(9)}, lambda n: {f"c0/{n}-{i}.png": swatch(i) for i in range(6)}),
    "a second split": shard_files(
        {f"val/c{i}/0.png": swatch(9) for i in range(2)},
        lambda n: {f"train/c{i % 2}/{n}-{i}.png": swatch(i) for i in range(6)},
    ),
    "a stray and a reject": shard_files({"cover.png": swatch(9), "c0/x.png": b"x", "c0/notes.doc": b""}),
    "a table": shard_files(
        {"labels.csv": b"path,label\n" + b"".join(b"%d-%d.png,k%d\n" % (n, i, i) for n in range(7) for i in range(3))},
        lambda n: {f"{n}-{i}.png": swatch(i) for i in range(3)},
    ),
    "text among numbers": shard_files(
        with_sidecars(7, "note.txt", lambda n, i: "x"), lambda n: with_sidecars(n, "note.txt")
    ),
    "fractions among classes": shard_files(with_sidecars(7, text=lambda n, i: "0.5"), with_sidecars),
    "a new column": parquet_files({"label": [0, 1], "age": [3, 4]}, {"label": [0, 1]}),
    "a missing column": parquet_files({"label": [0, 1]}, {"label": [0, 1], "age": [3, 4]}),
    "a split in a column": parquet_files(
        {"label": [0, 1], "split": ["val"] * 2}, {"label": [0, 1], "split": ["train"] * 2}
    ),
    "no and yes": parquet_files({"label": [-1, -1]}, {"label": [1, 1]}),
    "several labels": parquet_files({"label": ["b|a", "c|a"]}, {"label": ["b|d", "d|b"]}),
    "a wider set": parquet_files({"labels": [[7, 2], []]}, {"labels": [[0, 2], [1]]}),
    "lists of fractions": parquet_files({"box": [[0.5, 1], [2]]}, {"box": [[1, 2], [3]]}),
}


@pytest.mark.parametrize("name", SURPRISES)
def test_what_the_first_files_do_not_show_is_still_read_rightly(tmp_path, in_units, name):
    both_ways(write(tmp_path / "in", SURPRISES[name]), tmp_path, in_units, max_rejects=0.1)


def test_checks_judge_the_totals_and_allowing_one_redoes_no_work(tmp_path, out, in_units, capsys):
    files = {
        f"{s}-{n}.tar": tar({f"{s[0]}{n}/{i}.png": swatch(i) for i in range(3)})
        for s in ("train", "val")
        for n in range(4)
    }
    source = write(tmp_path / "in", files)
    with pytest.raises(prep.PrepError, match=r"(?s)share no class.*--allow disjoint-classes"):
        build(source, out, **FEW)
    with pytest.raises(prep.PrepError, match="unfinished"):
        prep.Dataset(out)
    assert prep.inspect(out)["complete"] is False
    capsys.readouterr()
    build(source, out, allow=["disjoint-classes"], **FEW)
    assert "Converting" not in capsys.readouterr().err and len(prep.Dataset(out / "val").classes) == 8


def test_a_file_with_another_class_list_is_noticed(tmp_path, out, in_units):
    def part(names):
        features = {"info": {"features": {"label": {"_type": "ClassLabel", "names": names}}}}
        return table({"image": [swatch(1), swatch(2)], "label": [0, 1]}, {"huggingface": json.dumps(features)})

    source = write(tmp_path / "in", {f"part-{n}.parquet": part(["a", "b"] if n < 7 else ["z", "a"]) for n in range(8)})
    with pytest.raises(prep.PrepError, match="different class lists"):
        build(source, out, **FEW)
    assert by_name(both_ways(source, tmp_path, in_units, allow=["joined-files"]))[-2]["label"] == ["z"]


def test_a_flag_that_no_unit_uses_and_samples_that_no_pattern_fits_are_findings(tmp_path, out, in_units):
    source = write(tmp_path / "in", shard_files({f"c0/deep/{i}.png": swatch(i) for i in range(6)}))
    with pytest.raises(prep.PrepError, match="No file in this input fits --exclude nope"):
        build(source, out, exclude=["nope"], **FEW)
    with pytest.raises(prep.PrepError, match=r"^6 of 48 samples would be passed over"):
        build(source, out, pattern=["{label}/*"], **FEW)
    assert len(rows(build(source, out, exclude=["deep"], **FEW))) == 42


@pytest.fixture
def archives(images, tmp_path):
    return write(tmp_path / "in", {f"{n}.tar": PACKERS["a.tar"](images[20 * n :][:20]) for n in range(12)})


@pytest.mark.slow
def test_every_engine_and_s3_give_the_same_bytes(archives, tmp_path, s3, in_units):
    expected = stored(build(archives, tmp_path / "local", **SMALL))
    for engine in ("pool", "ray"):
        assert stored(build(archives, tmp_path / engine, engine=engine, **SMALL)) == expected
    build(s3.upload(archives, "in"), f"{s3.uri}/out", **SMALL)
    assert stored(s3.download("out", tmp_path / "s3")) == expected


def test_an_archive_on_s3_is_fetched_once(archives, out, s3, proxy, in_units):
    build(s3.upload(archives, "in"), out, **SMALL)
    assert proxy.fetched() < 1.6 * sum(path.stat().st_size for path in archives.iterdir())


@pytest.mark.parametrize("update", [False, True])
def test_a_rerun_opens_no_archive(archives, out, either_way, monkeypatch, update):
    build(archives, out, **SMALL)
    monkeypatch.setattr(tar_format, "unpacked", None)
    assert len(rows(build(archives, out, update=update, **SMALL))) == 240


def test_a_rerun_names_what_has_changed_and_repairs_what_is_lost(archives, out, in_units):
    expected = stored(build(archives, out, **SMALL))
    shards(out)[2].unlink()
    assert stored(build(archives, out, **SMALL)) == expected
    with pytest.raises(prep.PrepError, match="this job reads --exclude id_3"):
        build(archives, out, exclude=["id_3"], **SMALL)
    shutil.copy(archives / "0.tar", archives / "12.tar")
    with pytest.raises(prep.PrepError, match=r"added 12\.tar.*--update"):
        build(archives, out, **SMALL)


def test_a_piece_that_is_damaged_between_the_passes_is_made_again(archives, tmp_path, out, either_way):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(merge.Merge, "steps", lambda *_: 1 / 0)
        build(archives, out, **SMALL)
    data = bytearray((piece := min(out.glob("_prep/work/*/piece-*.bin"))).read_bytes())
    data[3000] ^= 1
    piece.write_bytes(data)
    with pytest.raises(prep.PrepError, match=f"{piece.name}"):
        build(archives, out, **SMALL)
    assert stored(build(archives, out, **SMALL)) == stored(build(archives, tmp_path / "unbroken", **SMALL))


def test_the_dry_run_estimates_from_a_few_files(archives, out, in_units, monkeypatch):
    listed, real = [], listing.ListFile._list
    monkeypatch.setattr(listing.ListFile, "_list", lambda task, *rest: listed.append(task.file) or real(task, *rest))
    (guess,) = prep.run(prep.Job(input=archives, output=out, kernel=prep.Images(), dry_run=True)).estimates.values()
    assert len(listed) == 1 and not out.exists()
    assert guess.samples == pytest.approx(240, 0.15) and guess.bytes == pytest.approx(240 * 112 * 112 * 3, 0.15)


def test_tasks_count_the_duplicates_and_leaks_that_the_driver_would(tmp_path, monkeypatch):
    levels = np.random.default_rng(0).integers(0, 60, (2, 50)).tolist()
    files = {
        f"{s}/c{i % 3}/{i}.png": swatch(n)
        for s, own in zip(("train", "val"), levels, strict=True)
        for i, n in enumerate(own)
    }
    job = {"input": write(tmp_path / "in", files), "kernel": prep.Images(), "engine": "local", "shard_rows": 4}
    here = prep.run(prep.Job(output=tmp_path / "here", **job))
    monkeypatch.setattr(count, "ROWS_AT_ONCE", 9)
    spread = prep.run(prep.Job(output=tmp_path / "spread", **job))
    assert stored(tmp_path / "spread") == stored(tmp_path / "here")
    assert spread.leaks == here.leaks == {("train", "val"): len(set(levels[0]) & set(levels[1]))}
    assert json.loads((tmp_path / "here/val/_prep/manifest.json").read_text())["duplicates"] == 50 - len(set(levels[1]))


def made_up(labels, sizes, row_bytes=6000):
    """Pieces of these sizes from the labels in their order, and each piece's own, shuffled."""
    found, contents, random = merges.Pieces(), {}, np.random.default_rng(0)
    for number, own in enumerate(np.split(labels, np.cumsum(sizes)[:-1])):
        name, counts = f"{number:05}", dict(zip(*np.unique(own.astype(str), return_counts=True), strict=True))
        ends = np.arange(-(-len(own) // 7) + 2, dtype="<u4").tobytes()
        found.add(
            pieces.Piece(
                name, len(own), len(own) * row_bytes, 7, ends, [], {}, {n: int(c) for n, c in counts.items()}, False
            )
        )
        contents[name] = random.permutation(own)
    return found, contents


def merged(found, contents, shard_rows=None, mixed=True):
    for names, slices in merges.plan_merges(found, shard_rows, 0) if mixed else merges.plan_joins(found, shard_rows):
        runs = [
            contents[names[piece]][offset // 8 * 7 + skip :][:count]
            for piece, offset, _, skip, count in slices.tolist()
        ]
        assert all(skip + count <= size // 8 * 7 for _, _, size, skip, count in slices.tolist())
        yield np.concatenate([np.empty(0, int), *runs]), len(slices)


@given(st.lists(st.integers(0, 90), min_size=1, max_size=150), st.none() | st.integers(5, 300))
def test_a_merge_takes_every_row_once(sizes, shard_rows):
    made = [own for own, _ in merged(*made_up(np.arange(sum(sizes)), sizes), shard_rows)]
    assert sorted(np.concatenate(made)) == list(range(sum(sizes)))
    assert not shard_rows or (max(map(len, made)) <= shard_rows and len(made) <= sum(sizes) // shard_rows + 2)


@given(st.lists(st.integers(0, 90), min_size=1, max_size=40), st.none() | st.integers(5, 300))
def test_a_join_keeps_every_row_in_order_and_takes_each_pieces_rejects_once(sizes, shard_rows):
    found, contents = made_up(np.arange(sum(sizes)), sizes)
    made = [own for own, _ in merged(found, contents, shard_rows, mixed=False)]
    assert np.array_equal(np.concatenate(made), np.concatenate(list(contents.values())))
    assert not shard_rows or all(len(own) == shard_rows for own in made[:-1])
    found.with_rejects.update(contents)
    planned = merges.plan_joins(found, shard_rows)
    assert [names[at] for names, own in planned for at in own["piece"][own["rows"] == 0]] == list(contents)


@pytest.mark.parametrize(("class_rows", "most_pieces"), [(47, 80), (2000, 300)])
def test_sorted_input_is_mixed_with_no_more_pieces_than_its_classes_need(class_rows, most_pieces):
    def classes(labels):
        return np.mean([len(set(batch)) for batch in labels[: len(labels) // 256 * 256].reshape(-1, 256)[::9].tolist()])

    random, rows_in_a_piece = np.random.default_rng(0), 12_000 if class_rows < 100 else 2000
    labels = np.arange(300 * rows_in_a_piece) // class_rows
    made = list(merged(*made_up(labels, [rows_in_a_piece] * 300)))
    assert max(count for _, count in made) <= most_pieces
    ours = np.concatenate([random.permutation(own) for own, _ in made])
    assert classes(ours) >= 0.96 * classes(random.permutation(labels))


@given(st.data())
def test_no_damage_to_a_piece_passes_for_rows(data):
    batch = pa.record_batch({"a": [bytes([n]) * 30_000 for n in range(9)]})
    file = bytearray(pieces.write_piece("p", 9, 270_000, batch.__getitem__, [], {}, {}, False))
    piece = pieces.describe_piece(file)
    rows_end = int(piece.bounds(np.array([piece.chunks]))[0])

    def read(content, name="p"):
        chunks = pieces.chunks_in(name, content)
        return pa.Table.from_batches([pa.ipc.read_record_batch(pa.py_buffer(own), batch.schema) for own in chunks])

    assert piece.chunks > 1 and read(file[:rows_end]) == pa.table(batch)
    file[data.draw(st.integers(0, 40) | st.integers(0, rows_end - 1))] ^= data.draw(st.integers(1, 255))
    with pytest.raises(pieces.Damaged):
        read(file[:rows_end])
