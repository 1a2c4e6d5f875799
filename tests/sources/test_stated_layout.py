"""Patterns, tables, exclusions and several inputs, for folders, archives and Parquet alike."""

import json
import tempfile

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from layouts import PICTURE, Command, as_parquet, as_tar, as_zip, json_lines, lines, pictures
from support import build, swatch

import prep

CAT_DOG = ["cat", "dog"]
PACKINGS = {
    "folders": lambda files: files,
    "zip": lambda files: {"all.zip": as_zip(files)},
    "tar": lambda files: {"all.tar": as_tar(files)},
    "tar.gz": lambda files: {"all.tar.gz": as_tar(files, "gz")},
}
packed = pytest.mark.parametrize("pack", PACKINGS.values(), ids=PACKINGS)


@packed
def test_a_pattern_gives_splits_labels_and_columns(tmp_path, pack):
    files = pictures(f"{s}/{name}_{age}_left.JPG" for s in ("a", "b") for name, age in (("cat", 3), ("dog", 12)))
    output = Command(tmp_path, pack(files)).run("--pattern '{split}/{label}_{age}_{side}.jpg'")
    assert output.splits == {"a": CAT_DOG, "b": CAT_DOG}
    assert (output.column("age", "a"), output.column("side", "a")) == ([3, 12], ["left", "left"])


def test_a_name_that_may_end_in_two_places_is_a_question(tmp_path):
    command = Command(tmp_path, pictures(f"{name}_{i}.jpg" for name in ("great_dane", "great_tit") for i in (1, 2)))
    assert set(command.advised("--match longest", "--pattern '{label}_*.jpg'").labels()) == {"great_dane", "great_tit"}


@packed
def test_exclude_takes_names_and_folders_and_may_be_repeated(tmp_path, pack):
    files = pictures(["cat/1.png", "cat/1_mask.png", "dog/2.png", "dog/old/3.png"])
    assert Command(tmp_path, pack(files)).run("--exclude '*_mask*' --seed 1 --exclude old").labels() == CAT_DOG


@packed
@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("spelt", ["pics/{}/{}.png", "{1}.png", "{1}"])
def test_a_table_is_joined_by_path_name_or_stem(tmp_path, pack, inside, spelt):
    rows = [("b", "k7", "dog"), ("a", "k1", "cat"), ("a", "gone", "cat"), ("a", "k2", "dog"), ("b", "k3", "cat")]
    table = {"notes.csv": lines("id,kind", *(f"{spelt.format(*row)},{row[2]}" for row in rows))}
    files = {f"pics/{folder}/{name}.png": swatch(int(name[1])) for folder, name, _ in rows if name != "gone"}
    output = Command(tmp_path, pack(files | table) if inside else pack(files) | table).run("--label-column 2")
    assert [(row["image"][0], row["label"]) for row in output.rows()] == [(1, 0), (2, 1), (3, 0), (7, 1)]
    assert prep.Dataset(output.folder).manifest.rejects == {"missing": 1}


def test_each_split_may_have_its_own_table_and_ids_may_repeat_across_them(tmp_path):
    files = {f"{s}/{i}.png": swatch(10 * len(s) + i) for s in ("train", "val") for i in (0, 1)}
    files |= {"x.csv": "id,label\n0,cat\n1,dog\n", "y.csv": "id,label\n0,dog\n1,cat\n"}
    output = Command(tmp_path, files).run("--table train:x.csv --table val:y.csv")
    assert (output.by_key("train"), output.labels("val")) == (
        {"train/0.png": "cat", "train/1.png": "dog"},
        CAT_DOG[::-1],
    )


def test_a_split_column_is_found_by_its_values_or_named(tmp_path):
    rows = [f"{i % 2},{s}/{i}.jpg,{CAT_DOG[i % 2]},{s},{i // 2}" for s in ("train", "valid") for i in range(4)]
    files = pictures(row.split(",")[1] for row in rows) | {
        "a.csv": lines("class id,filepaths,labels,data set,fold", *rows)
    }
    command = Command(tmp_path, files)
    assert command.run().splits == {"train": CAT_DOG * 2, "valid": CAT_DOG * 2}
    by_fold = command.run("--split-column fold")
    assert by_fold.column("key", "1") == ["train/2.jpg", "train/3.jpg", "valid/2.jpg", "valid/3.jpg"]
    command.advice("--split-column part", saying="'part', but .* has only class id")


def test_a_split_is_never_written_outside_the_output(tmp_path):
    files = pictures(["1.png", "2.png"]) | {"a.csv": "path,fold\n1.png,../x\n2.png,b\n"}
    Command(tmp_path, files).advice("--split-column fold", saying="can't be named '../x'")


def test_several_inputs_are_splits_if_named_so_and_are_otherwise_joined(tmp_path):
    files = pictures(f"{top}/{name}/{top}.png" for top in ("train", "val", "2023", "2024", "x") for name in CAT_DOG)
    assert Command(tmp_path / "a", files, ["train", "val"]).run().splits == {"train": CAT_DOG, "val": CAT_DOG}
    assert Command(tmp_path / "b", files, ["2023", "2024"]).run().labels() == CAT_DOG * 2
    Command(tmp_path / "c", files, ["train", "train/cat"]).advice(saying="would be read twice")


def test_python_takes_the_same_settings(tmp_path, out):
    source = Command(tmp_path, pictures(["a/cat_1.png", "b/dog_2.png", "c/eel_3.png"])).input
    build([source / "a", source / "b"], out, pattern="{label}_*.png")
    data = prep.Dataset(out)
    assert data.classes == CAT_DOG and data.manifest.recipe["layout"]["pattern"] == ["{label}_*.png"]


def test_the_printed_flags_resume_the_same_output_and_others_are_refused(tmp_path, out):
    command = Command(tmp_path, pictures(f"{s}/{name}/1.png" for s in ("train", "val") for name in CAT_DOG))
    first = command.run()
    assert first.flags == "--layout folders --pattern '{split}/{label}/**'"
    assert "train/cat/1.png  label cat  split train" in first.messages
    assert "Already finished" in command.run(f"{first.flags} --output {first.folder}").messages
    with pytest.raises(prep.PrepError, match=r"was built with .*\{label\}.*, but this job reads"):
        command.run(f"--pattern '{{split}}/**' --output {first.folder}")


def test_parquet_takes_a_pattern_a_table_and_exclusions(tmp_path):
    files = {f"{name}/{s}.parquet": as_parquet(id=[f"{name}-{s}"]) for name in (*CAT_DOG, "old") for s in "ab"}
    files["ages.csv"] = lines("id,age", *(f"{name}-{s},{len(s + name) + (s == 'b')}" for name in CAT_DOG for s in "ab"))
    output = Command(tmp_path, files).run("--pattern '{label}/{split}.parquet' --exclude old --table ages.csv")
    assert output.splits == {"a": CAT_DOG, "b": CAT_DOG} and output.column("age", "b") == [5, 5]


def test_partitions_as_spark_writes_them(tmp_path):
    content = as_parquet(image=None, content=[PICTURE] * 2)
    files = {
        f"split={s}/label={name}/part-0.parquet": content for s in ("train", "test") for name in ("cat", "sea%20lion")
    }
    assert Command(tmp_path, files).run().splits == dict.fromkeys(("train", "test"), sorted(["cat", "sea lion"] * 2))


def test_parquet_splits_keep_their_whole_names(tmp_path):
    splits = ("train", "train_extra", "test_easy", "test_hard")
    files = {f"data/{s}-00000-of-00001.parquet": as_parquet({"label": CAT_DOG}, label=[0, 1]) for s in splits}
    assert Command(tmp_path, files).run().splits == dict.fromkeys(splits, CAT_DOG)


def test_of_two_columns_of_classes_the_one_named_label_is_taken(tmp_path):
    file = as_parquet({"style": ["oil", "ink"], "label": CAT_DOG}, style=[0, 0, 1], label=[1, 0, 0])
    assert Command(tmp_path, {"a.parquet": file}).run().labels() == ["dog", "cat", "cat"]


@pytest.mark.parametrize("given", ["", "train.parquet"])
def test_parquet_with_paths_alone_is_a_table(tmp_path, given):
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    table = as_parquet(image=pa.array([{"path": f"img/{i}.jpg"} for i in range(3)], kind), label=[1, 0, 1])
    files = pictures(f"img/{i}.jpg" for i in range(3)) | {"train.parquet": table}
    assert Command(tmp_path, files, [given]).run().labels() == [1, 0, 1]


def test_webdataset_fields(tmp_path):
    each = [
        {"input.jpg": PICTURE, "output.cls": str(i), "note.txt": "hi", "json": json.dumps({"age": 7 - i})}
        for i in (0, 1)
    ]
    command = Command(
        tmp_path, {"s.tar": as_tar({f"{i}.{end}": d for i, own in enumerate(each) for end, d in own.items()})}
    )
    output = command.run()
    assert (output.labels(), output.column("note_txt")) == ([0, 1], ["hi", "hi"])
    assert command.run("--label-column age").labels() == [7, 6]
    command.advice("--label-column agee", saying="'agee', but .* age")


def test_webdataset_keys_may_repeat(tmp_path):
    members = [m for c in (0, 1) for i in (0, 1) for m in ((f"{i}.png", swatch(10 * c + i)), (f"{i}.cls", str(c)))]
    rows = Command(tmp_path, {"s.tar": as_tar(members)}).run().rows()
    assert sorted((row["image"][0], row["label"]) for row in rows) == [(0, 0), (1, 0), (10, 1), (11, 1)]


def test_a_readme_in_an_archive_changes_no_row(tmp_path):
    files = pictures(["a/x.jpg", "a/x.1.jpg", "a/x.2.jpg", "b/y.jpg", "b/y.big.jpg"]) | {"README.txt": "Hello."}
    output = Command(tmp_path, {"p.tar": as_tar(files)}).run()
    assert output.labels() == list("aaabb") and "p.tar#README.txt" in output.messages


def test_names_in_a_zip_from_windows_and_accents_from_macos(tmp_path):
    archive = as_zip(pictures(["G@nter/1.png", "G%nter/1.png"])).replace(b"G@", b"G\x81").replace(b"G%", b"G\x94")
    assert set(Command(tmp_path / "a", {"p.zip": archive}).run().labels()) == {"Günter", "Gönter"}
    output = Command(tmp_path / "b", pictures(["train/n\u00e9/1.png", "train/z/1.png", "val/ne\u0301/1.png"])).run()
    assert output.splits == {"train": ["né", "z"], "val": ["né"]}


def test_a_folder_around_a_split_is_no_class(tmp_path):
    files = pictures(["train_dataset/cat/1.png", "train_dataset/dog/1.png", "val_dataset/ILSVRC2012_img_val/1.png"])
    assert Command(tmp_path, files).run().splits == {"train_dataset": CAT_DOG, "val_dataset": [None]}


SETS = [{"b"}, {"a", "c"}, {"a", "c"}, set(), {"a", "b"}]


@pytest.mark.parametrize(
    "table",
    [
        {"a.csv": lines("path,a,b,c", "0.png,0,1,0", "1.png,1,0,1", "2.png,1,0,1", "3.png,0,0,0", "4.png,1,1,0")},
        {"a.csv": lines("path,labels", "0.png,b", "1.png,a|c", "2.png,c | a", "3.png,", "4.png,b|a|b")},
        {"a.csv": lines("path,label", "0.png,['b']", *(f'{i}.png,"{sorted(SETS[i])}"' for i in range(1, 5)))},
        {"a.jsonl": json_lines({"file": f"{i}.png", "labels": sorted(own)} for i, own in enumerate(SETS))},
    ],
)
def test_several_labels_load_as_a_multi_hot_row_in_every_reader(tmp_path, table):
    output = Command(tmp_path, pictures(f"{i}.png" for i in range(5)) | table).run("--order source")
    assert output.labels() == SETS
    expected, data = [[float(name in own) for name in "abc"] for own in SETS], prep.Dataset(output.folder)
    assert (data.classes, [data[i]["label"].tolist() for i in range(5)]) == (list("abc"), expected)
    for batches in (prep.Loader(data, 5, shuffle=False), data.batches(5, shuffle=False)):
        assert next(iter(batches))["label"].tolist() == expected
    stored = duckdb.sql(f"select label from '{output.folder}/*.parquet'").fetchnumpy()
    assert next(prep.decoder(output.folder)(stored))["label"].tolist() == expected
    assert prep.verify(output.folder) and "3 (a, b, c)" in output.messages


def test_lists_of_numbers_are_sets_in_any_order(tmp_path):
    output = Command(tmp_path, {"a.parquet": as_parquet(labels=[[0], [0, 2], [2, 0], [1]])}).run()
    assert output.column("label") == [[0], [0, 2], [0, 2], [1]] and prep.Dataset(output.folder).num_classes == 3


def test_numbers_in_one_cell_are_never_taken_for_decimals(tmp_path):
    def command(name, *cells):
        table = lines("path,label", *(f'{i}.png,"{cell}"' for i, cell in enumerate(cells)))
        return Command(tmp_path / name, pictures(f"{i}.png" for i in range(len(cells))) | {"a.csv": table})

    assert command("a", "3,4", "3", "4,20").run().column("label") == [[3, 4], [3], [4, 20]]
    either = command("b", "3,5", "5")
    assert either.advised("--label-separator ,").column("label") == [[3, 5], [5]]
    assert either.advised("--label-separator ''").labels() == [3.5, 5]


def test_record_labels_with_fractions_are_quantities(tmp_path):
    from prep.tools.made_faces import write_recordio

    write_recordio(tmp_path / "in", [(age, PICTURE) for age in (20.5, 21.0, 33.25)])
    assert sorted(Command(tmp_path, {}).run().labels()) == [20.5, 21.0, 33.25]


NAMES = st.lists(
    st.sampled_from(["cat", "dog", "sea lion", "n0123", "Öl", "b_c", "7", "x-ray"]), min_size=2, max_size=4, unique=True
)
SHAPES = [
    "{split}/{label}/{id}.png", "{label}/{split}/{id}.png", "data/{split}/{label}/images/{id}.png",
    "{split}_set/{label}/{id}.png", "{split}/{label}.{id}.png", "{split}/{id}.png", "images/{id}.png",
    "part_{bucket}/{id}.png", "images/{label}/{id}.png",
]  # fmt: skip


@settings(max_examples=80)
@given(NAMES, st.sampled_from(SHAPES), st.sampled_from(list(PACKINGS)), st.data())
@pytest.mark.slow
def test_a_random_set_in_a_random_layout_reads_back_right_or_stops(classes, shape, packing, data):
    rows = [
        {"split": split, "label": label, "id": 100 + number, "bucket": number % 2}
        for number, (split, label) in enumerate((s, c) for s in ("train", "test") for c in classes for _ in range(3))
    ]
    files = {shape.format(**row): swatch(row["id"]) for row in rows}
    tables = {}
    if "{label}" not in shape or "{split}" not in shape or data.draw(st.booleans()):
        spelt = data.draw(st.sampled_from([shape, "{id}.png", "{id}"]))
        mark, by_file = data.draw(st.sampled_from([",", ";", "\t", "json"])), data.draw(st.booleans())
        for row in data.draw(st.permutations(rows)):
            cells = {"image": spelt.format(**row), "class": row["label"]} | ({} if by_file else {"split": row["split"]})
            tables.setdefault(row["split"] if by_file else "all", []).append(cells)
        tables = {
            f"{name}.{'jsonl' if mark == 'json' else 'csv'}": json_lines(own)
            if mark == "json"
            else lines(mark.join(own[0]), *(mark.join(cells.values()) for cells in own))
            for name, own in tables.items()
        }
    pack = PACKINGS[packing]
    with tempfile.TemporaryDirectory() as folder:
        command = Command(folder, pack(files | tables) if data.draw(st.booleans()) else pack(files) | tables)

        def read_back(output):
            return sorted(
                (split.removesuffix("_set"), row["image"][0], label)
                for split in output.homes
                for row, label in zip(output.rows(split), output.labels(split), strict=True)
            )

        expected = sorted((row["split"], row["id"], row["label"]) for row in rows)
        try:
            output = command.run()
        except prep.PrepError:
            assert expected in [read_back(command.run(line)) for line in command.advice()]
        else:
            assert read_back(output) == read_back(command.run(output.flags)) == expected


@given(st.lists(st.sampled_from([*"ab/*?.[]{},#:!\\", "**", "{label}", "{split}", ".png"]), max_size=8).map("".join))
def test_any_pattern_matches_or_is_a_clear_error(pattern):
    from prep.sources.pattern import Paths, excluded_by, match

    paths = Paths.of(["a/b.png", "b.png", "a/a/b"])
    try:
        assert match([pattern], paths).matched.shape == excluded_by(pattern, paths.full).shape == (3,)
    except prep.PrepError as error:
        assert "pattern" in str(error)


@given(
    st.lists(st.text("ab.*?[]{}#:- ", min_size=1, max_size=4).filter(lambda n: n.strip(".")), min_size=1, max_size=3)
)
def test_an_escaped_path_matches_itself_alone(parts):
    from prep.sources.pattern import Paths, escape, match

    path = "/".join(parts)
    assert np.array_equal(match([escape(path)], Paths.of([path, f"{path}a", f"a{path}"])).matched, [True, False, False])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '[{"file": "1.png", "label": "cat"},]'),
        ("a.json", '// Labels\n{"1.png": "cat"}'),
        ("a.jsonl", '# Labels\n{"file": "1.png", "label": "cat"}\n'),
    ],
)
def test_broken_json_that_names_the_images_is_never_passed_over(tmp_path, name, text):
    Command(tmp_path, pictures(["1.png"]) | {name: text}).advice(saying=f"Line 1 of .*{name} is not")


def test_a_split_is_one_however_it_is_typed(tmp_path):
    rows = [f"{i}.png,{split}" for i, split in enumerate(["train", "train", "Train.", "\uff54rain", "val"])]
    files = pictures(f"{i}.png" for i in range(5)) | {"a.csv": lines("```", "path,split", *rows, "```")}
    assert Command(tmp_path, files).run().splits == {"train": [None] * 4, "val": [None]}


def test_columns_of_flags_among_others_are_a_question(tmp_path):
    table = lines("path,age,cough,fever", "0.png,31,1.0,", "1.png,58,-1.0,1.0", "2.png,44,1.0,1.0")
    command = Command(tmp_path, pictures(f"{i}.png" for i in range(3)) | {"a.csv": table})
    assert command.advised("--label-column cough fever").labels() == [{"cough"}, {"fever"}, {"cough", "fever"}]
