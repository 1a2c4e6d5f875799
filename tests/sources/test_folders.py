import os
import re

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import SMALL, build, by_key, rows, swatch, write

import prep
from prep.sources.natural import natural_sorted


def tree(folder, *names):
    return write(folder / "in", {name: swatch(i) for i, name in enumerate(names)})


@given(st.lists(st.from_regex(r"[a-c]{1,2}(0|[1-9][0-9]{0,11})(_[1-9][0-9]{0,2})?", fullmatch=True), unique=True))
def test_natural_order_compares_numbers_as_numbers(names):
    def key(name):
        return [int(part) if part.isdigit() else part for part in re.split(r"(\d+)", name)]

    assert natural_sorted(names) == sorted(names, key=key)


def test_id_n_gets_label_n_unless_text_order_is_asked_for(faces, tmp_path):
    natural, text = (
        by_key(build(faces, tmp_path / order, class_order=order, **SMALL)) for order in ("natural", "text")
    )
    assert all(key.startswith(f"id_{label}/") for key, label in natural.items())
    as_torchvision = sorted(os.listdir(faces))
    assert prep.Dataset(tmp_path / "text").classes == as_torchvision
    assert all(key.startswith(f"{as_torchvision[label]}/") for key, label in text.items())


def test_source_order_is_natural(faces, out):
    keys = [row["key"] for row in rows(build(faces, out, order="source", **SMALL))]
    assert keys == [f"id_{i // 20}/{i}.jpg" for i in range(240)]


ODD = ["a b/É #1.JPG", "a b/50%+x=y.Png", "a b/deep/er/z.jpeg", "a-b/%20.webp", "c=1/[x]?.png"]
CLUTTER = [".DS_Store", "a b/._x.jpg", "__MACOSX/a b/x.jpg", "a b/Thumbs.db", ".ipynb_checkpoints/x.png", "notes.txt"]


@pytest.mark.parametrize("on_s3", [False, True])
def test_odd_names_are_kept_and_clutter_is_counted(tmp_path, out, s3, on_s3):
    source = tree(tmp_path, *ODD, *CLUTTER)
    if on_s3:
        source = s3.upload(source, "my data")
        s3.put("my data/", b"")
        s3.put("my data/a b/", b"")
        s3.put("my data 2/other/x.png", swatch(0))
    assert by_key(build(source, out)) == dict(zip(ODD, [0, 0, 0, 1, 2], strict=True))
    data = prep.Dataset(out)
    assert (data.classes, data.manifest.passed_over) == (["a b", "a-b", "c=1"], len(CLUTTER))


def test_links_are_followed_but_not_in_loops_and_a_dead_one_is_a_reject(tmp_path, out):
    source = tree(tmp_path, "a/1.png")
    (source / "b").symlink_to(write(tmp_path / "elsewhere", {"2.png": swatch(2)}))
    (source / "a/up").symlink_to(source)
    (source / "a/dead.png").symlink_to(tmp_path / "nothing")
    assert by_key(build(source, out, max_rejects=1)) == {"a/1.png": 0, "b/2.png": 1}
    assert prep.Dataset(out).manifest.rejects == {"broken link": 1}


def test_a_flat_folder_has_no_labels(tmp_path, out):
    build(tree(tmp_path, "1.png", "2.png"), out)
    assert pq.read_table(out).column_names == ["image", "source_height", "source_width", "key"]
    assert prep.Dataset(out).classes == []


def test_a_lone_wrapper_is_not_a_class(tmp_path, out):
    build(tree(tmp_path, "data/images/cat/1.png", "data/images/dog/2.png"), out)
    assert prep.Dataset(out).classes == ["cat", "dog"]


def test_images_beside_classes_are_passed_over_only_if_few(tmp_path, out):
    classed = [f"{name}/{i}.png" for name in "ab" for i in range(5)]
    assert sorted(by_key(build(tree(tmp_path, "cover.png", *classed), out))) == classed
    source = tree(tmp_path, *[f"{i}.png" for i in range(9)])
    with pytest.raises(prep.PrepError, match=r"(?s)10 of 20 samples would be passed over.*--pattern '\*\*'"):
        build(source, tmp_path / "again")
    assert len(rows(build(source, tmp_path / "again", layout="flat"))) == 20


def test_an_output_inside_the_input_is_not_read_back(tmp_path):
    source = tree(tmp_path, "a/1.png", "b/2.png")
    for name in ("out", "out", "second"):
        assert len(rows(build(source, source / name))) == 2
        write(source / name, {"picture.png": swatch(9)})
        (source / name / "picture.png").rename(source / name / "_picture.png")


def test_splits_share_one_class_list(tmp_path, out):
    build(
        tree(tmp_path, "train/a/1.png", "train/b/2.png", "train/c/3.png", "val/a/4.png", "val/c/5.png", "test/6.png"),
        out,
    )
    assert by_key(out / "val") == {"val/a/4.png": 0, "val/c/5.png": 2}
    assert prep.Dataset(out / "val").classes == prep.Dataset(out / "train").classes == ["a", "b", "c"]
    assert pq.read_table(out / "test").column_names == ["image", "source_height", "source_width", "key"]
    with pytest.raises(prep.PrepError, match="the splits test, train, val"):
        prep.Dataset(out)
    with pytest.raises(Exception, match="CHOOSE-A-SPLIT"):
        pq.read_table(out)


@pytest.mark.parametrize(
    ("folders", "splits"),
    [
        (["trainA", "trainB", "testA"], True),
        (["Training", "Validation"], True),
        (["seg_train", "seg_test"], True),
        (["train2017", "val2017"], True),
        (["train"], True),
        (["train", *"abcdefghi"], False),
        (["bullet_train", "steam_train", "test_tube", "valley"], False),
    ],
)
def test_splits_are_told_from_classes(tmp_path, out, folders, splits):
    build(tree(tmp_path, *[f"{name}/{file}.png" for name in folders for file in "xy"]), out)
    assert all((out / name / "_prep/manifest.json").exists() == splits for name in folders)
    assert splits or prep.Dataset(out).classes == sorted(folders)


def test_splits_among_other_folders_are_a_question(tmp_path, out):
    source = tree(tmp_path, "train/a/1.png", "val/a/2.png", "extra/a/3.png")
    with pytest.raises(prep.PrepError, match="--splits train val"):
        build(source, out)
    build(source, out, splits=("train", "extra"))
    assert sorted(path.name for path in out.iterdir() if path.is_dir()) == ["_prep", "extra", "train"]
    assert prep.Dataset(build(source, tmp_path / "one", splits=())).classes == ["extra", "train", "val"]


def test_a_new_split_stops_a_finished_job_and_overwrite_changes_the_shape(tmp_path, out):
    build(tree(tmp_path, "train/a/1.png", "val/a/2.png"), out)
    source = tree(tmp_path / "other", "a/1.png")
    with pytest.raises(prep.PrepError, match="holds the splits train, val, but the input now has one data set"):
        build(source, out)
    assert by_key(build(source, out, overwrite=True)) == {"a/1.png": 0}
    build(tmp_path / "in", out, overwrite=True)
    assert len(rows(out / "val")) == 1 and not list(out.glob("part-*"))
    with pytest.raises(prep.PrepError, match="now has the splits test, train, val"):
        build(write(tmp_path / "in", {"test/a/3.png": swatch(3)}), out)


def test_classes_from_reuses_a_list_and_refuses_strangers(tmp_path, out):
    build(tree(tmp_path, "a/1.png", "b/2.png", "c/3.png"), out)
    assert by_key(build(tree(tmp_path / "2", "c/9.png"), tmp_path / "c", classes_from=out)) == {"c/9.png": 2}
    with pytest.raises(prep.PrepError, match="such as 'z'"):
        build(tree(tmp_path / "3", "z/9.png"), tmp_path / "z", classes_from=out)


def test_with_no_size_the_first_readable_image_gives_it(tmp_path, out):
    source = write(tmp_path / "in", {"0.png": b"bad", "1.png": swatch(1, (5, 7)), "2.png": swatch(2, (5, 7))})
    assert prep.Dataset(build(source, out, max_rejects=1))[0]["image"].shape == (7, 5, 3)


def test_real_faces(real, out):
    from PIL import Image

    found = rows(build(real / "faces", out, width=96, height=112))
    assert len(found) == 900
    for row in found:
        assert row["key"].startswith(f"id_{row['label']}/")
        assert row["image"] == np.asarray(Image.open(real / "faces" / row["key"]).resize((96, 112))).tobytes()


def test_real_cyclegan_folders(real, out):
    build(real / "cyclegan", out, **SMALL)
    assert [len(rows(out / split)) for split in ("trainA", "trainB", "testA", "testB")] == [12, 19, 3, 4]


@pytest.mark.parametrize(
    "pattern",
    [
        "{split}/{split}/{name}",
        "{name}/{split}",
        "set/{split}/images/{name}",
        "{split}/{name}/images",
        "x/y/{name}/{split}",
    ],
)
def test_classes_are_found_wherever_the_split_stands(tmp_path, out, pattern):
    cases = [("train", "cat"), ("train", "dog"), ("test", "dog")]
    build(tree(tmp_path, *[f"{pattern.format(split=split, name=name)}/1.png" for split, name in cases]), out)
    assert prep.Dataset(out / "test").classes == ["cat", "dog"]
    assert [sorted(by_key(out / split).values()) for split in ("train", "test")] == [[0, 1], [1]]


def test_a_folder_named_images_is_no_class_and_a_list_may_label_one_split(tmp_path, out):
    source = tree(tmp_path, "train/n1/images/1.png", "train/n2/images/2.png", "val/images/3.png", "test/test/4.png")
    build(write(source, {"val/val_annotations.txt": "3.png n2"}), tmp_path / "listed")
    assert by_key(tmp_path / "listed/val") == {"val/images/3.png": 1}
    build(source, out, layout="folders")
    assert [prep.Dataset(out / split).classes for split in ("train", "val", "test")] == [["n1", "n2"], [], []]


def test_prefixed_splits_beside_another_folder_are_a_question(tmp_path, out):
    with pytest.raises(prep.PrepError, match="--splits seg_test seg_train"):
        build(tree(tmp_path, "seg_train/a/1.png", "seg_test/a/2.png", "seg_pred/3.png"), out)


def test_the_job_names_classes_and_a_table_that_it_passed_over(tmp_path, out, capsys):
    build(write(tree(tmp_path, "cat/1.png", "dog/2.png"), {"labels.csv": "breed,legs\npug,four"}), out)
    said = capsys.readouterr()
    assert "passing over 1 other file such as labels.csv" in said.err and "2 (cat, dog)" in said.out
