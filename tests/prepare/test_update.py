"""An update gives the rows of a fresh build, converts only what it must, and never renumbers a class."""

import json
import os
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, build, by_name, encoded, noise, rows, shards, stored, swatch, write
from test_containers import PACKERS, table, tar, zipped

import prep
from prep.cli.main import main
from prep.kernels import image_rows
from prep.tools import made_faces

FEW = {"width": 4, "height": 4, "shard_rows": 5}
PETS = {f"{name}/{n}.png": swatch(20 * at + n) for at, name in enumerate(["cat", "dog", "eel"]) for n in range(6)}


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "in", PETS)


@pytest.fixture
def decoded(monkeypatch):
    """Counts the images that jobs in this process decode."""
    seen, real = [], image_rows.decode
    monkeypatch.setattr(image_rows, "decode", lambda *given: seen.append(1) or real(*given))
    return seen


def fresh(source, tmp_path, split="", **options):
    shutil.rmtree(tmp_path / "fresh", ignore_errors=True)
    return by_name(build(source, tmp_path / "fresh", **FEW | options) / split)


def times(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def test_only_new_and_changed_files_are_converted_and_classes_keep_their_numbers(source, tmp_path, out, decoded):
    before = times(build(source, out, **FEW))
    shutil.rmtree(source / "dog")
    write(source, {"ant/0.png": swatch(200), "bee/0.png": swatch(201), "cat/0.png": swatch(202)})
    decoded.clear()
    build(source, out, update=True, **FEW)
    assert len(decoded) == 3
    data = prep.Dataset(out)
    assert (data.version, data.classes) == (2, ["cat", "dog", "eel", "ant", "bee"])
    assert by_name(out) == fresh(source, tmp_path) and prep.verify(out)
    assert all(path.stat().st_mtime_ns == before[path] for path in shards(out) if path in before)
    assert data.manifest.class_sizes == (1, 6, 6)
    write(source, {"dog/0.png": swatch(7)})
    assert prep.Dataset(build(source, out, update=True, **FEW))["dog/0.png"]["label"] == 1


def test_with_no_change_it_does_nothing_and_with_no_output_it_builds(source, out, capsys):
    before = times(build(source, out, update=True, **FEW))
    assert times(build(source, out, update=True, **FEW)) == before
    assert "Already up to date" in capsys.readouterr().out
    write(source, {"ant/0.png": swatch(200)})
    before = times(build(source, out, update=True, **FEW))
    assert times(build(source, out, update=True, **FEW)) == times(build(source, out, **FEW)) == before


@pytest.mark.parametrize("updated", [False, True])
def test_without_the_flag_a_change_stops_the_job_and_names_it(source, out, updated):
    build(source, out, **FEW)
    if updated:
        build(write(source, {"ant/0.png": swatch(200)}), out, update=True, **FEW)
    with pytest.raises(prep.PrepError, match=r"added cat/9\.png.*--update"):
        build(write(source, {"cat/9.png": swatch(1)}), out, **FEW)


def listed(source, labels, captions=None):
    lines = [f"{name},{label},{(captions or {}).get(name, 'a pet')}\n" for name, label in labels.items()]
    return write(source, {"labels.csv": "path,label,caption\n" + "".join(lines)})


def test_a_changed_cell_is_a_change_and_a_table_saved_again_is_none(tmp_path, out, decoded):
    labels = {f"{n}.png": "ab"[n % 2] for n in range(12)}
    source = write(tmp_path / "in", {name: swatch(n) for n, name in enumerate(labels)})
    build(listed(source, labels), out, **FEW)
    build(listed(source, dict(reversed(labels.items()))), out, update=True, **FEW)
    assert prep.Dataset(build(source, out, **FEW)).version == 1
    decoded.clear()
    build(listed(source, labels | {"0.png": "c"}, {"1.png": "7"}), out, update=True, **FEW)
    assert len(decoded) == 2 and by_name(out) == fresh(source, tmp_path)


def test_rejects_are_tried_again_only_when_their_cause_may_have_gone(tmp_path, out, decoded):
    labels = {f"{n}.png": "ab"[n % 2] for n in range(20)}
    source = write(tmp_path / "in", {name: swatch(n) for n, name in enumerate(labels)} | {"1.png": b"x", "2.png": b"x"})
    (source / "3.png").unlink()
    build(listed(source, labels | {"4.png": ""}), out, **FEW)
    assert sum(prep.Dataset(out).manifest.rejects.values()) == 4
    decoded.clear()
    build(listed(write(source, {"2.png": swatch(2), "3.png": swatch(3)}), labels), out, update=True, **FEW)
    assert len(decoded) == 3 and [reject["key"] for reject in prep.inspect(out)["rejects"]] == ["1.png"]
    assert by_name(out) == fresh(source, tmp_path) and prep.verify(out)


def test_the_saved_layout_and_schema_are_used_whatever_the_new_files_look_like(tmp_path, out, capsys):
    source = write(tmp_path / "in", {name: swatch(1) for name in ("b/1.png", "b/2.png", "c/1.png")})
    build(source, out)
    write(source, {"a/0.png": encoded(noise(8, 8)), "names.csv": "path,label\nb/1.png,x\nb/2.png,y\nc/1.png,x\n"})
    data = prep.Dataset(build(source, out, update=True))
    assert data.classes == ["b", "c", "a"] and data["a/0.png"]["image"].shape == (8, 8, 3)
    with pytest.raises(prep.PrepError, match=r"a/1\.png: it is 9x9"):
        build(write(source, {"a/1.png": swatch(1, (9, 9))}), out, update=True)
    assert len(rows(out)) == 4


def test_new_columns_are_dropped_aloud_missing_ones_filled_and_unfit_values_refused(tmp_path, out, capsys):
    def part(n, **columns):
        return {f"part-{n}.parquet": table({"image": [swatch(n)] * 2, "label": [0, n]} | columns)}

    source = write(tmp_path / "in", part(1, score=[0.5, 1], name=["a", "b"], count=[1, 2]))
    build(source, out, **FEW)
    build(write(source, part(2, score=[1, 2], name=[3, 4], count=[5.0, 6.0], extra=[1, 2])), out, update=True, **FEW)
    assert "Dropped extra" in capsys.readouterr().err
    build(write(source, part(3, count=[7, 8])), out, update=True, **FEW)
    got = {row["key"]: (str(row["score"]), row["name"], row["count"]) for row in rows(out)}
    assert (got["part-2.parquet#1"], got["part-3.parquet#0"]) == (("2.0", "4", 6), ("nan", "", 7))
    with pytest.raises(prep.PrepError, match=r"part-4\.parquet#1 has the count 0\.5, which does not fit .*--overwrite"):
        build(write(source, part(4, count=[1, 0.5])), out, update=True, **FEW)


def test_a_label_set_grows(tmp_path, out):
    source = write(tmp_path / "in", {f"{n}.png": swatch(n) for n in range(3)})
    build(write(source, {"t.csv": "path,labels\n0.png,x|y\n1.png,y|z\n2.png,z\n"}), out, **FEW)
    write(source, {"3.png": swatch(3), "t.csv": "path,labels\n0.png,x|y\n1.png,y|z\n2.png,z\n3.png,a|x\n"})
    data = prep.Dataset(build(source, out, update=True, **FEW))
    assert data.classes == ["x", "y", "z", "a"]
    assert [data[f"{n}.png"]["label"].tolist() for n in (0, 3)] == [[1, 1, 0, 0], [1, 0, 0, 1]]


def test_newer_libraries_are_no_obstacle(source, tmp_path, out, monkeypatch):
    build(source, out, **FEW)
    monkeypatch.setattr(prep, "__version__", "9.9")
    (source / "cat/0.png").unlink()
    build(write(source, {"ant/0.png": swatch(200)}), out, update=True, **FEW)
    assert by_name(out) == fresh(source, tmp_path)


def test_another_recipe_is_no_update(source, out):
    build(source, out, **FEW)
    with pytest.raises(prep.PrepError, match="built with width=4"):
        build(source, out, update=True, **FEW | {"width": 5})
    with pytest.raises(prep.PrepError, match="Pass one of them"):
        build(source, out, update=True, overwrite=True, **FEW)


def test_losing_over_half_the_rows_must_be_meant(source, out):
    before = stored(build(source, out, **FEW))
    for name in ("cat", "dog"):
        shutil.rmtree(source / name)
    with pytest.raises(prep.PrepError, match=r"12 of the 18 rows .* mount .* --max-removed 1"):
        build(source, out, update=True, **FEW)
    assert stored(out) == before
    assert len(rows(build(source, out, update=True, max_removed=1, **FEW))) == 6


def test_so_must_an_archive_that_shrinks_and_a_split_that_goes(tmp_path, out):
    files = {"train.tar": tar(PETS), "val.tar": tar(PETS)}
    source = write(tmp_path / "in", files)
    build(source, out, **FEW)
    with pytest.raises(prep.PrepError, match=r"17 of the 18 rows of .*val"):
        build(write(source, {"val.tar": tar({"cat/0.png": swatch(1)})}), out, update=True, **FEW)
    (source / "val.tar").unlink()
    with pytest.raises(prep.PrepError, match=r"18 of the 18 rows of .*val"):
        build(source, out, update=True, **FEW)
    build(source, out, update=True, max_removed=1, **FEW)
    assert not shards(out / "val") and len(prep.Dataset(out / "val", version=1)) == 18 and prep.verify(out)
    prep.clean(out)
    assert not list((out / "val").iterdir())


def test_all_splits_learn_of_a_new_class_and_a_new_split_joins(tmp_path, out):
    source = write(
        tmp_path / "in", {f"{split}/{name}": data for split in ("train", "val") for name, data in PETS.items()}
    )
    build(source, out, **FEW)
    build(write(source, {"train/ant/0.png": swatch(200), "test/dog/0.png": swatch(201)}), out, update=True, **FEW)
    for split in ("train", "val", "test"):
        data = prep.Dataset(out / split)
        assert (data.version, data.classes) == (2, ["cat", "dog", "eel", "ant"])
        assert by_name(out / split) == fresh(source, tmp_path, split)


def with_split(split):
    return table({"image": [swatch(1), swatch(2)], "label": [0, 1], "split": [split] * 2})


ARRIVALS = {
    "a record file": ({"train.parquet": with_split("x")}, {"val.parquet": with_split("x")}),
    "an archive": ({"train-0.tar": tar(PETS)}, {"val-0.tar": tar(PETS)}),
    "a folder of archives": ({"train/0.tar": tar(PETS)}, {"val/0.tar": tar(PETS)}),
    "a folder": ({"0.png": swatch(0), "1.png": swatch(1)}, {"val/0.png": swatch(2)}),
    "a column": ({"part-0.parquet": with_split("train")}, {"part-1.parquet": with_split("val")}),
    "a table's column": (
        {"0.png": swatch(0), "1.png": swatch(1), "t.csv": "path,label,split\n0.png,a,train\n1.png,b,train\n"},
        {"2.png": swatch(2), "t.csv": "path,label,split\n0.png,a,train\n1.png,b,train\n2.png,a,val\n"},
    ),
}


@pytest.mark.parametrize("name", ARRIVALS)
def test_another_split_does_not_slip_into_the_one_data_set(tmp_path, out, name, either_way):
    before, new = ARRIVALS[name]
    count = len(rows(build(write(tmp_path / "in", before), out, **FEW)))
    with pytest.raises(prep.PrepError, match=r"now named as the splits .*val|would be passed over"):
        build(write(tmp_path / "in", new), out, update=True, **FEW)
    assert len(rows(out)) == count


def test_splits_are_joined_once_that_is_said(tmp_path, out):
    build(write(tmp_path / "in", {"train.tar": tar(PETS)}), out, **FEW)
    build(write(tmp_path / "in", {"val.tar": tar(PETS)}), out, update=True, splits=[], **FEW)
    assert len(rows(build(write(tmp_path / "in", {"test.tar": tar(PETS)}), out, update=True, **FEW))) == 54


@pytest.mark.parametrize("before", [PETS, {"a.zip": zipped(PETS)}])
def test_new_files_of_another_kind_are_not_ignored(tmp_path, out, before):
    source = write(tmp_path / "in", before)
    build(source, out, **FEW)
    with pytest.raises(prep.PrepError, match=r"tar archives \(more\.tar\).*--layout"):
        build(write(source, {"more.tar": tar(PETS)}), out, update=True, **FEW)
    assert len(rows(build(source, out, update=True, layout="folders" if before is PETS else "zip", **FEW))) == 18


def test_new_files_that_the_saved_pattern_lacks_get_advice(tmp_path, out):
    source = write(tmp_path / "in", {"0.tar": tar({f"2024/{name}": data for name, data in PETS.items()})})
    build(source, out, **FEW)
    write(source, {"1.tar": tar({f"2025/{name}": data for name, data in PETS.items()})})
    with pytest.raises(prep.PrepError, match="Give a --pattern"):
        build(source, out, update=True, **FEW)
    assert len(rows(build(source, out, update=True, pattern=["*/{label}/*"], **FEW))) == 36


def test_an_exclusion_that_is_mistyped_or_forgotten_is_refused(source, out):
    build(source, out, **FEW)
    with pytest.raises(prep.PrepError, match="No file in this input fits --exclude dgo"):
        build(source, out, update=True, exclude=["dgo"], **FEW)
    build(source, out, update=True, exclude=["dog"], **FEW)
    for _ in range(2):
        with pytest.raises(prep.PrepError, match="pass --exclude dog"):
            build(source, out, overwrite=True, **FEW)
        assert len(rows(build(source, out, overwrite=True, exclude=["dog"], **FEW))) == 12
    assert len(rows(build(source, out, overwrite=True, allow=["readmitted"], **FEW))) == 18


@pytest.mark.parametrize("kind", ["tar", "tar.gz", "zip", "parquet", "tfrecord"])
def test_packed_files_are_added_replaced_and_removed_whole(images, tmp_path, out, kind, decoded, either_way):
    def part(n, start, stop):
        return {f"part#-{n}.{kind}": PACKERS[f"a.{kind}"](images[start:stop])}

    source = write(tmp_path / "in", part(0, 0, 30) | part(1, 30, 60) | part(2, 60, 70) | part(3, 70, 80))
    build(source, out, **FEW)
    (source / f"part#-2.{kind}").unlink()
    decoded.clear()
    build(write(source, part(3, 70, 75) | part(4, 200, 230)), out, update=True, **FEW)
    assert len(decoded) == 35 and prep.verify(out)
    assert by_name(out) == fresh(source, tmp_path)
    before = times(out)
    assert times(build(source, out, update=True, **FEW)) == times(build(source, out, **FEW)) == before


def test_records_and_their_index_are_one_input(images, tmp_path, out, decoded, either_way):
    source = tmp_path / "in"
    for name, some in (("0", images[:40]), ("1", images[40:50])):
        made_faces.write_recordio(source / name, some)
    build(source, out, **FEW)
    os.utime(source / "1/train.idx", (1, 1))
    made_faces.write_recordio(source / "2", images[200:205])
    decoded.clear()
    build(source, out, update=True, **FEW)
    assert len(decoded) == 15 and by_name(out) == fresh(source, tmp_path) and prep.Dataset(out).num_classes == 11


def test_a_person_is_erased_from_an_archive_by_exclusion(tmp_path, out, decoded, either_way):
    source = write(tmp_path / "in", {"a.zip": zipped(PETS)})
    build(source, out, **FEW)
    decoded.clear()
    build(source, out, update=True, exclude=["dog"], **FEW)
    assert not decoded and by_name(out) == fresh(source, tmp_path, exclude=["dog"])
    assert prep.Dataset(build(source, out, update=True, **FEW)).version == 2  # The exclusion is saved.


def test_lost_shards_of_an_updated_version_are_converted_again(source, tmp_path, out):
    build(source, out, **FEW)
    build(write(source, {"ant/0.png": swatch(200)}), out, update=True, **FEW)
    shards(out)[0].unlink()
    with pytest.raises(prep.PrepError, match=r"is missing or damaged\. Pass --update"):
        build(source, out, **FEW)
    assert by_name(build(source, out, update=True, **FEW)) == fresh(source, tmp_path)


def test_a_damaged_shard_is_not_copied(source, out):
    build(source, out, **FEW)
    (source / rows(out)[0]["key"]).unlink()
    data = bytearray((shard := shards(out)[0]).read_bytes())
    data[60] ^= 1
    shard.write_bytes(data)
    with pytest.raises(prep.PrepError, match=f"{shard.name} is damaged"):
        build(source, out, update=True, **FEW)


def test_an_episode_that_loses_a_frame_is_judged_again_and_statistics_follow(tmp_path, out):
    source = tmp_path / "in"
    for episode in range(8):
        (source / f"obs_act_etc/{episode}").mkdir(parents=True)
        np.savez(source / f"obs_act_etc/{episode}/data.npz", obs=np.full((3, 2), episode, "f4"))
        write(source, {f"states_and_ims/{episode}/ims/{step}.png": swatch(step) for step in range(3)})
    build(source, out, prep.Episodes())
    (source / "states_and_ims/7/ims/2.png").unlink()
    for folder in source.glob("*/6"):
        shutil.rmtree(folder)
    data = prep.Dataset(build(source, out, prep.Episodes(), update=True))
    expected = prep.Dataset(build(source, tmp_path / "fresh", prep.Episodes()))
    assert (len(data), data.manifest.rejects) == (6, expected.manifest.rejects)
    assert data.statistics["obs"].max == expected.statistics["obs"].max
    assert data.statistics["obs"].mean == pytest.approx(expected.statistics["obs"].mean)


def test_a_function_keeps_its_columns(tmp_path, out):
    kernel = prep.Custom(lambda data: {"value": json.loads(data)})
    source = write(tmp_path / "in", {"b.json": "0.5", "c.json": "1.5"})
    build(source, out, kernel)
    build(write(source, {"a.json": "2"}), out, kernel, update=True)
    assert pq.read_table(out)["value"].type == pa.float64() and len(rows(out)) == 3


def test_the_dry_run_says_what_would_change_and_writes_nothing(source, out, capsys):
    flags = ["images", "--input", str(source), "--output", str(out), "--engine", "local"]
    main(flags)
    main([*flags, "--update", "--dry-run"])
    assert "an update would do nothing" in capsys.readouterr().out
    (source / "dog/0.png").unlink()
    write(source, {"ant/0.png": swatch(200), "ant/1.png": swatch(201), "cat/0.png": swatch(202)})
    before = times(out)
    main([*flags, "--update", "--dry-run"])
    said = capsys.readouterr().out
    assert "3 to convert, 16 kept, 1 removed and 1 replaced" in said and "1 new: ant" in said and "cost  " in said
    assert "removed dog/0.png" in said and times(out) == before


@pytest.mark.parametrize("name", ["raw", "splits"])
def test_a_data_set_of_format_1_is_updated(name, tmp_path, out):
    """The input is made anew from the plan's listing, with files of the sizes and times that it has."""
    shutil.copytree(ROOT / "tests/release_0_1/sets" / name, out)
    source, folder = tmp_path / "in", out / "train" if name == "splits" else out
    for part in out.rglob("inputs-*.bin"):
        for file in pa.ipc.open_stream(part.read_bytes()).read_all().to_pylist():
            os.utime(write(source, {file["file"]: bytes(file["size"])}) / file["file"], ns=(file["version"],) * 2)
    old, recipe = prep.Dataset(folder), prep.Dataset(folder).manifest.recipe
    options = {option: recipe[option] for option in ("width", "height", "mean", "std", "encoding", "shard_rows")}
    before, gone = by_name(folder), old[0]["key"]
    assert prep.Dataset(build(source, out, update=True, **options) / folder.relative_to(out)).version == 1
    (source / gone).unlink()
    new = "train/" * (name == "splits") + "aardvark/0.png"
    build(write(source, {new: swatch(9, (14, 16))}), out, update=True, **options)
    data = prep.Dataset(folder)
    assert (data.version, data.classes) == (2, [*old.classes, "aardvark"]) and prep.verify(out)
    assert [row for row in by_name(folder) if row["key"] != new] == [row for row in before if row["key"] != gone]
    assert [row["key"] for row in old] == [row["key"] for row in prep.Dataset(folder, version=1)]
    prep.clean(out)
    assert not any(gone.encode() in path.read_bytes() for path in out.rglob("*") if path.is_file())
    build(write(source, {new.replace("0.", "1."): swatch(8, (14, 16))}), out, update=True, **options)
    assert len(prep.Dataset(folder)) == len(old) + 1


FILES = st.dictionaries(st.tuples(st.sampled_from("abcd"), st.integers(0, 3)), st.integers(0, 4), min_size=1)


@settings(max_examples=15)
@given(st.lists(FILES, min_size=2, max_size=4), st.booleans())
def test_any_series_of_updates_ends_with_the_rows_of_a_fresh_build(tmp_path_factory, states, packed):
    folder = tmp_path_factory.mktemp("series")
    options = {"pattern": ["{label}/*"], "max_rejects": 1, "allow": ["unique-labels"]} | FEW
    classes, before = [], {}
    for state in states:
        files = {f"{name}/{n}.png": swatch(level) if level else b"x" for (name, n), level in state.items()}
        files["z/0.png"] = swatch(9)
        if packed:
            files = {
                f"{n}.tar": tar({name: data for name, data in files.items() if f"/{n}." in name}) for n in range(4)
            }
        for name in before.keys() - files.keys():
            (folder / "in" / name).unlink()
        source, before = write(folder / "in", dict(files.items() - before.items())), files
        data = prep.Dataset(build(source, folder / "out", update=True, max_removed=1, **options))
        assert data.classes[: len(classes)] == classes and prep.verify(folder / "out")
        assert by_name(folder / "out") == fresh(source, folder, **options)
        assert data.manifest.rejects == prep.Dataset(folder / "fresh").manifest.rejects
        classes = data.classes
