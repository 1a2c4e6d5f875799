"""Layouts in which the first folder, or the first column that fits, is not what is meant."""

import gzip

import pytest
from layouts import Command, as_tar, as_zip, lines, pictures

import prep

CAT_DOG = ["cat", "dog"]
TWO_EACH = ["cat", "cat", "dog", "dog"]


def classes(*starts):
    return pictures(f"{start}{name}/{i}.png" for start in starts for name in CAT_DOG for i in (1, 2))


def numbered(form, header, row, count=4):
    """Images whose labels take turns, and their table."""
    rows = (row.format(i=i, back=count - 1 - i, label=CAT_DOG[i % 2]) for i in range(count))
    return pictures(form.format(i=i) for i in range(count)) | {"labels.csv": lines(*header.split(), *rows)}


@pytest.mark.parametrize(
    ("files", "splits"),
    [
        (pictures(["images_001/images/a.png", "images_002/images/b.png"]), {"": [None] * 2}),
        (classes("part1/images/", "part2/images/"), {"": TWO_EACH * 2}),
        (pictures(["faces/faces/a.png", "faces/faces/b.png"]), {"": [None] * 2}),
        ({"a.zip": as_zip(pictures(["Task3_Input/a.png", "Task3_Input/b.png"]))}, {"": [None] * 2}),
        ({"images.tar": as_tar(classes("")), "boxes.tar": as_tar({"cat/1.xml": "<a/>"})}, {"": TWO_EACH}),
        (numbered("images/{i:05}.png", "id,label", "{i},{label}"), {"": CAT_DOG * 2}),
        (numbered("images/a{i}.png", "file,label", "a{i}.dcm,{label}"), {"": CAT_DOG * 2}),
        (numbered("images/{i}.png", ",label", "{i},{label}"), {"": CAT_DOG * 2}),
        (numbered("images/{i}.png", ",id,label", "{back},{i},{label}"), {"": CAT_DOG * 2}),
        (
            pictures(["train/1.png", "train/2.png", "test/1.png"])
            | {"Training_set.csv": "file,label\n1.png,cat\n2.png,dog\n", "Testing_set.csv": "file\n1.png\n"},
            {"Training": CAT_DOG, "Testing": [None]},
        ),
    ],
)
def test_it_is_read_rightly(tmp_path, files, splits):
    assert Command(tmp_path, files).run().splits == splits


@pytest.mark.parametrize(
    ("files", "advice", "splits"),
    [
        (classes("pets/", "pets/pets/"), "--exclude pets/pets/", {"": TWO_EACH}),
        (classes("", "copy/"), "--exclude copy/", {"": TWO_EACH}),
        (classes("data/") | pictures(["docs/preview.png"]), "--exclude docs", {"": TWO_EACH}),
        (classes("shop/images/", "webcam/images/"), "--pattern '**/{label}/*'", {"": TWO_EACH * 2}),
        (pictures(f"{p}/{c}/{p}.png" for p in (881, 882) for c in "01"), "--pattern '*/{label}/**'", {"": [*"0101"]}),
        (
            pictures(f"{script}/sign{i}/{n}.png" for script in "AB" for i in (1, 2) for n in "x"),
            "--pattern '{label**}/*'",
            {"": ["A/sign1", "A/sign2", "B/sign1", "B/sign2"]},
        ),
        (
            pictures(f"p{i // 2}/{i}.png" for i in range(4))
            | {"a.csv": lines("patient,image_id,ill", *(f"p{i // 2},{i},{i % 2}" for i in range(4)))},
            "--label-column ill",
            {"": [0, 1, 0, 1]},
        ),
        (numbered("images/{i}.png", "", "{back},{i},{label}"), "--image-column 2", {"": CAT_DOG * 2}),
        (
            pictures(f"img/{i}.png" for i in range(3)) | {"list_eval_partition.txt": "0.png 0\n1.png 0\n2.png 1\n"},
            "--split-column 2",
            {"0": [None] * 2, "1": [None]},
        ),
        (
            pictures(f"{i}.png" for i in range(4))
            | {"a.csv": lines("path,label,split", *(f"{i}.png,{CAT_DOG[i % 2]},{i // 2}" for i in range(4)))},
            "--split-column split",
            {"0": CAT_DOG, "1": CAT_DOG},
        ),
        (
            pictures(f"{i}.png" for i in range(2)) | {"a.csv": "path,labels\n0.png,red hat\n1.png,red shoe\n"},
            "--label-separator ' '",
            {"": [{"red", "hat"}, {"red", "shoe"}]},
        ),
        (
            pictures(["train/1.png", "test/2.png", "train_masks/rle.png"]),
            "--exclude train_masks",
            {"train": [None], "test": [None]},
        ),
        (
            pictures(f"{name}/{name}{end}/{len(end)}.png" for name in CAT_DOG for end in ("", " GT")),
            "--exclude",
            {"": CAT_DOG},
        ),
    ],
)
def test_it_stops_and_offers_the_right_reading(tmp_path, files, advice, splits):
    command = Command(tmp_path, files)
    assert splits in [command.run(line).splits for line in command.advice() if line.startswith(advice)]


@pytest.mark.parametrize(
    "table", [{"labels.csv": "id,label\n1,cat\n"}, {"labels.csv.gz": gzip.compress(b"id,label\nimg_1,cat\n")}]
)
def test_no_rows_are_left_unlabelled_beside_a_table_that_was_not_used(tmp_path, table):
    command = Command(tmp_path, pictures(["img_1.png"]) | table)
    assert command.advised("--allow passed-over", saying="No row would have a label").labels() == [None]


def test_a_row_without_a_path_is_a_reject(tmp_path):
    files = pictures(f"{i}.png" for i in range(4)) | {"a.csv": "path,label\n,a\n0.png,a\n1.png,b\n2.png,a\n3.png,b\n"}
    output = Command(tmp_path, files).run("--order source")
    assert output.labels() == [*"abab"] and prep.Dataset(output.folder).manifest.rejects == {"missing": 1}


def test_shape_lists_are_not_passed_over(tmp_path):
    cloud = lines("0 0 0", "0 0 1", "0 1 0")
    files = {"a.xyz": cloud, "b.xyz": cloud, "list/trainingset.txt": "a\n", "list/testset.txt": "b\n"}
    output = Command(tmp_path, files, kernel=prep.Points()).advised("--splits testset trainingset")
    assert output.splits == {"trainingset": [None], "testset": [None]}


@pytest.mark.parametrize("table", ["", "file,label\n", "file,label\nother,cat\n"])
@pytest.mark.parametrize("folder", ["images", "videos", "takes"])
@pytest.mark.parametrize(("kernel", "suffix"), [(prep.Images(), "png"), (prep.Videos(), "mp4")])
def test_a_table_that_labels_nothing_does_not_leave_the_label_to_a_lone_folder(tmp_path, kernel, suffix, folder, table):
    files = pictures(f"{folder}/{name}.{suffix}" for name in "ab") | {"labels.csv": table}
    (line,) = Command(tmp_path, files, kernel=kernel).advice(saying=r"labels\.csv would be passed over")
    assert line.startswith("--allow passed-over") and ("without labels" in line) == (folder != "takes")


def test_a_lone_class_that_a_pattern_states_needs_no_table(tmp_path):
    command = Command(tmp_path, pictures(["cat/a.png", "cat/b.png"]) | {"sizes.csv": ""})
    assert command.run("--pattern '{label}/*'").splits == {"": ["cat"] * 2}
