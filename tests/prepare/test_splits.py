"""The splits of one output mean the same by a label and by a pixel, however they came to be built."""

import shutil

import pytest
from support import build, by_key, shards, stored, swatch, write

import prep

PETS = {
    f"{split}/{name}/1.png": swatch(n)
    for n, (split, name) in enumerate([("train", "cat"), ("train", "dog"), ("val", "cat")])
}


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "in", PETS)


@pytest.mark.parametrize("val_is_finished", [True, False])
def test_one_split_is_not_rebuilt_with_another_class_list(source, out, val_is_finished):
    build(source, out)
    if not val_is_finished:
        for manifest in out.glob("val/_prep/**/manifest.json"):
            manifest.unlink()
    before = stored(out)
    write(source, {"train/ant/1.png": swatch(9)})
    with pytest.raises(prep.PrepError, match=r"train has another class list than .*val"):
        build(source, out, splits=["train"], overwrite=True)
    with pytest.raises(prep.PrepError, match="another class list"):
        build(source / "train", out / "train", overwrite=True)
    assert stored(out) == before
    build(source, out, overwrite=True)
    assert by_key(out / "val") == {"val/cat/1.png": 1}


def test_a_split_from_another_input_joins_with_the_advised_class_list(source, tmp_path, out):
    build(source, out)
    more = write(tmp_path / "more", {"test/dog/1.png": swatch(7)})
    with pytest.raises(prep.PrepError, match=f"--classes-from {out}/train"):
        build(more, out, splits=["test"])
    build(more, out, splits=["test"], classes_from=out / "train")
    assert by_key(out / "test") == {"test/dog/1.png": 1}
    assert prep.verify(out)


@pytest.mark.parametrize(
    ("settings", "fact"),
    [({"mean": 0.5}, "mean"), ({"std": 0.5}, "std"), ({"color": "grey"}, "number of channels"),
     ({"dtype": "float32"}, "type"), ({"width": 4, "height": 4}, "size")],
)  # fmt: skip
def test_one_split_is_not_rebuilt_with_other_pixels(source, out, settings, fact):
    before = stored(build(source, out))
    with pytest.raises(prep.PrepError, match=f"the {fact} of image is"):
        build(source, out, splits=["val"], overwrite=True, **settings)
    assert stored(out) == before


def test_sizes_differ_only_where_both_were_asked_for_and_that_is_said(source, out, capsys):
    write(source, {"val/cat/1.png": swatch(1, (9, 9))})
    with pytest.raises(prep.PrepError, match=r"val/cat/1\.png: it is 9x9"):
        build(source, out, dtype="float32")
    build(source, out, overwrite=True)
    assert prep.Dataset(out / "train").columns["image"] == prep.Dataset(out / "val").columns["image"]
    build(source, out, width=8, height=8, overwrite=True)
    build(source, out, width=6, height=6, splits=["val"], overwrite=True)
    assert "train stays at 8x8, and this job stores 6x6" in capsys.readouterr().err
    assert prep.verify(out)


def listed(folder, **labels):
    images = {f"images/{split}{n}.png": swatch(n) for split in labels for n in range(2)}
    lists = {
        f"{s}.csv": "path,label\n" + "".join(f"images/{s}{n}.png,{v}\n" for n, v in enumerate(vs))
        for s, vs in labels.items()
    }
    return write(folder, images | lists)


def test_labels_have_one_type(tmp_path, out):
    build(listed(tmp_path / "a", train=[0.5, 2], val=[1, 3]), out)
    assert [repr(label) for label in sorted(by_key(out / "val").values())] == ["1.0", "3.0"]
    with pytest.raises(prep.PrepError, match=r"train has 0\.5, 2, and val has x, y"):
        build(listed(tmp_path / "b", train=[0.5, 2], val=["x", "y"]), tmp_path / "other")
    assert not shards(tmp_path / "other/train")


def test_a_split_of_numbered_labels_counts_the_classes_of_the_others(tmp_path, out):
    source = listed(tmp_path / "in", train=[0, 9], val=[1, 3])
    for split in ("train", "val"):
        build(source, out, splits=[split])
    assert prep.Dataset(out / "val").num_classes == 10


def test_verify_finds_splits_that_disagree(source, tmp_path, out):
    build(source, out)
    shutil.rmtree(out / "train")
    shutil.copytree(build(write(source, {"train/ant/1.png": swatch(9)}), tmp_path / "newer") / "train", out / "train")
    assert "train has another class list than val" in prep.verify(out).disagreement


def test_a_split_that_was_deleted_is_forgotten(source, out):
    shutil.rmtree(build(source, out) / "val")
    build(source, out, splits=["train"], mean=0.5, overwrite=True)
    assert prep.verify(out)
