"""Masks and further images find their sample wherever they lie, and keep their ids."""

import io
import re
import shutil

import numpy as np
import png
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from layouts import Command, as_tar, as_zip
from PIL import Image, ImageOps
from scenes import number_of, scene, segmented
from support import ROOT, build, by_key, encoded, noise, opened, write
from tf_writer import tfrecord

import prep
from prep.sources.pairing import Ambiguous, pair

SIX = range(6)


def check(out, numbers=SIX, column="mask"):
    data = prep.Dataset(out)
    assert sorted(number_of(row["key"]) for row in data) == list(numbers)
    for row in data:
        image, mask, _ = scene(number_of(row["key"]))
        assert np.array_equal(row["image"], image) and np.array_equal(row[column], mask)
    return data


def rejects(out):
    return prep.Dataset(out).manifest.rejects


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{}.png", "masks/{}.png"),
        ("JPEGImages/{}.png", "SegmentationClass/{}.PNG"),
        ("data/imgs/{}.png", "data/GT/{}_segmentation.png"),
        ("rgb/img_{}.png", "labels/mask_{}.png"),
        ("{}.png", "{}_mask.png"),
        ("train/{}.png", "train_masks/{}_mask.png"),
        ("leftImg8bit/ulm/ulm_{}_leftImg.png", "gtFine/ulm/ulm_{}_gtFine_labelIds.png"),
    ],
)
@pytest.mark.parametrize("pack", [None, as_tar, as_zip])
def test_masks_are_recognised(tmp_path, out, image, mask, pack):
    files = segmented(SIX, image, mask)
    build(write(tmp_path / "in", {f"all.{pack.__name__[3:]}": pack(files)} if pack else files), out)
    data = check(out / "train" if image.startswith("train") else out)
    assert list(next(iter(data.batches(3, crop=20)))) == ["image", "mask"]
    assert data.manifest.recipe["layout"]["masks"] and not data.manifest.passed_over


def test_masks_in_an_archive_of_their_own_and_in_a_webdataset(tmp_path, either_way):
    files = segmented(SIX)
    archives = {
        f"{own}.zip": as_zip({n[len(own) + 1 :]: v for n, v in files.items() if own in n})
        for own in ("images", "masks")
    }
    check(build(write(tmp_path / "zips", archives), tmp_path / "a"))
    shards = {f"{n}.tar.gz": as_tar(segmented([n, n + 3], "{}.png", "{}.seg.png"), "gz") for n in range(3)}
    check(build(write(tmp_path / "shards", shards), tmp_path / "b", shard_rows=2))


@pytest.mark.parametrize("where", ["absolute", "../truth", "truth", "truth/*.png"])
def test_a_folder_of_masks_may_lie_outside_the_input(tmp_path, out, where, monkeypatch):
    monkeypatch.chdir(write(tmp_path, segmented(SIX, "photos/{}.png", "truth/{}.png")))
    data = check(build("photos", out, masks=str(tmp_path / "truth") if where == "absolute" else where))
    assert data.manifest.recipe["layout"]["masks"][0].startswith("../truth")
    monkeypatch.chdir("/")
    check(
        build(write(tmp_path, segmented([6], "photos/{}.png", "truth/{}.png")) / "photos", out, update=True), range(7)
    )


def test_masks_beside_the_input_in_s3(s3, tmp_path):
    uri = s3.upload(write(tmp_path / "in", segmented(SIX, "photos/{}.png", "truth/{}.png")), "raw")
    check(build(f"{uri}/photos", f"{s3.uri}/out", masks=f"{uri}/truth"))


def test_a_mask_never_crosses_to_another_split_and_a_test_set_needs_none(tmp_path, out):
    files = segmented(range(12), "images/train/{}.png", "masks/training/{}.png")
    files |= segmented(range(12), "images/val/{}.png", "masks/validation/{}.png", size=(70, 70))
    files |= {"images/test/1.png": encoded(noise(9, 9, 3))}
    del files["masks/validation/3.png"]
    build(write(tmp_path / "in", files), out)
    check(out / "train", range(12))
    assert rejects(out / "val") == {"no mask": 1}
    assert "mask" not in prep.Dataset(out / "test").columns
    build(write(tmp_path / "in", {"images/test/2.png": encoded(noise(7, 9, 3))}), out, update=True)
    assert len(prep.Dataset(out / "test")) == 2


@pytest.mark.parametrize("flags", [{}, {"masks": "Mask path"}])
def test_a_table_may_name_the_masks(tmp_path, out, flags):
    files = {n: v for n, v in segmented(SIX, "a/{}.png").items() if n[0] == "a"}
    files |= {f"b/{5 - n}.png": encoded(scene(n)[1]) for n in SIX} | {"a/6.png": files["a/0.png"]}
    files["list.csv"] = "image,mask_path,age\n" + "".join(f"a/{n}.png,b/{5 - n}.png,{n}\n" for n in SIX) + "a/6.png,,6"
    data = check(build(write(tmp_path / "in", files), out, **flags))
    assert (list(data.columns)[-2:], rejects(out)) == (["age", "key"], {"no mask": 1})


@pytest.mark.parametrize(("column", "flags"), [("label", {}), ("annotation", {}), ("truth", {"masks": "truth"})])
def test_a_column_of_parquet_or_tfrecord_may_hold_them(tmp_path, column, flags, either_way):
    cells = {name: [encoded(scene(n)[at]) for n in SIX] for at, name in enumerate(["pixels", column])}
    (tmp_path / "in").mkdir()
    pq.write_table(pa.table(cells), tmp_path / "in/a.parquet", row_group_size=4)
    check(build(tmp_path / "in", tmp_path / "a", **flags))
    write(tmp_path, {"a.tfrecord": tfrecord({name: own[n] for name, own in cells.items()} for n in SIX)})
    check(build(tmp_path / "a.tfrecord", tmp_path / "b", **flags))


def by_pypng(ids, **options):
    file = io.BytesIO()
    png.Writer(*ids.shape[::-1], **options).write(file, ids.tolist())
    return file.getvalue()


IDS = noise(9, 12) % 4
SAVED = {
    "grey": (encoded(IDS), IDS),
    "palette": (by_pypng(IDS, palette=[(9, 9, 9, 0), (200, 0, 0), (0, 200, 0), (1, 2, 3)], bitdepth=2), IDS),
    "2 bits": (by_pypng(IDS, greyscale=True, bitdepth=2), IDS),
    "1 bit": (encoded(IDS > 1), IDS > 1),
    "16 bits": (encoded(IDS * np.uint16(20_000)), IDS * np.uint16(20_000)),
    "32 bits": (encoded(IDS.astype(np.int32) * 300, "TIFF"), IDS.astype(int) * 300),
    "three equal channels": (encoded(np.dstack([IDS] * 3)), IDS),
}


@pytest.mark.parametrize("form", SAVED)
def test_ids_are_untouched_and_resized_with_nearest(tmp_path, out, form):
    file, ids = SAVED[form]
    files = {"images/0.png": encoded(noise(9, 12, 3)), "masks/0.png": file}
    assert np.array_equal(opened(by_key(build(write(tmp_path / "in", files), out), "mask")["images/0.png"]), ids)
    build(tmp_path / "in", out, width=30, height=31, fit="pad", mask_border=300, overwrite=True)
    expected = ImageOps.pad(Image.fromarray(ids.astype(np.int32)), (30, 31), Image.NEAREST, 300)
    assert np.array_equal(next(iter(prep.Dataset(out).batches(1)))["mask"][0], expected)


def test_masks_that_are_missing_or_unusable_are_rejects(tmp_path, out):
    files = segmented(range(20))
    del files["masks/0.png"]
    files["masks/1.png"], files["masks/2.png"] = encoded(noise(5, 5)), encoded(scene(2)[0])
    files["masks/3.png"] = files["masks/3.png"][:60]
    check(build(write(tmp_path / "in", files), out), range(4, 20))
    assert rejects(out) == {"no mask": 1, "mask of another size": 1, "mask in colour": 1, "mask cut off": 1}


def test_many_missing_masks_stop_the_job_before_it_writes(tmp_path, out):
    photos = write(tmp_path / "in", segmented(SIX) | {f"images/{n}.png": encoded(scene(n)[0]) for n in range(40)})
    with pytest.raises(prep.PrepError, match=r"34 of 40 images have no mask(?s:.*)--exclude masks --masks  # 40 rows"):
        build(photos, out)
    check(build(photos, out, max_rejects=1))


@pytest.mark.parametrize("turn", range(1, 9))
def test_a_mask_follows_its_images_exif_turn(tmp_path, out, turn):
    image, mask, _ = scene(3, (90, 60))
    (exif := Image.Exif())[0x0112] = turn
    tagged = {"masks/0.png": encoded(mask, exif=exif)}
    upright = ImageOps.exif_transpose(opened(tagged["masks/0.png"]))
    files = tagged | {"masks/1.png": encoded(upright), "masks/2.png": encoded(mask if turn > 4 else upright)}
    files |= {f"images/{n}.png": encoded(image, exif=exif) for n in range(3)}
    data = prep.Dataset(build(write(tmp_path / "in", files), out))
    assert len(data) == 3
    assert all(
        np.array_equal(row["mask"], upright) and np.array_equal(row["image"][..., 0] == 250, row["mask"] == 1)
        for row in data
    )


def test_an_update_follows_masks_that_change_come_and_go(tmp_path, out):
    files = segmented(range(12))
    late = {"masks/4.png": files.pop("masks/4.png")}
    build(photos := write(tmp_path / "in", files), out)
    write(photos, late | {"masks/2.png": encoded(scene(2)[1].point(lambda id: 9))})
    (photos / "masks/7.png").unlink()
    result = prep.run(prep.Job(input=photos, output=out, kernel=prep.Images(), update=True, engine="local"))
    assert any("3 to convert" in line for line in result.messages)
    data = prep.Dataset(out)
    assert (data["images/2.png"]["mask"] == 9).all() and "images/4.png" in data and "images/7.png" not in data
    assert not prep.run(prep.Job(input=photos, output=out, kernel=prep.Images(), update=True, engine="local")).built


@pytest.mark.parametrize(
    ("left", "right", "flags"),
    [
        ("{}.left.png", "{}.right.png", None),
        ("left/{}.png", "right/{}.png", ["left", "right"]),
        ("image_2/{}.png", "image_3/{}.png", ["left=image_2", "right=image_3"]),
        ("{}_L.png", "{}_R.png", ["left=*_L.png", "right=*_R.png"]),
    ],
)
def test_several_images_are_columns_that_share_one_geometry(tmp_path, out, left, right, flags):
    files = {}
    for number in range(8):
        pixels = noise(40 + number, 50, 3, seed=number)
        files |= {
            left.format(number): encoded(pixels),
            right.format(number): encoded(pixels[..., ::-1].copy()[: 45 + 9 * (number < 7)]),
        }
    data = prep.Dataset(build(write(tmp_path / "in", files if flags else {"a.tar": as_tar(files)}), out, images=flags))
    (batch,) = data.batches(8, crop=prep.RandomResizedCrop(20), flip=True)
    assert list(batch) == ["left", "right"] and np.array_equal(batch["left"], batch["right"][..., ::-1])
    assert rejects(out) == {"right of another size": 1}


def test_left_beside_right_is_asked_about(tmp_path, out):
    with pytest.raises(prep.PrepError, match="--images left right  # 6 rows with left and right"):
        build(write(tmp_path / "in", segmented(SIX, "left/{}.png", "right/{}.png")), out)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"masks": "nowhere"}, "--masks nowhere is no column of a table, no folder, and no pattern"),
        ({"masks": "other"}, r"No image has a mask\. The images are named like .* like other/x\.png"),
        ({"masks": "key=b"}, "named 'key', which is taken"),
        ({"images": "a"}, "two or more"),
        ({"masks": "b", "exclude": "other"}, r"b/0\.png could be the mask of both a/0\.jpg and a/0\.png"),
    ],
)
def test_flags_that_find_nothing_or_too_much_say_so(tmp_path, out, flags, message):
    photos = write(tmp_path / "in", segmented(SIX, "a/{}.png", "b/{}.png") | {"other/x.png": encoded(noise(4, 4))})
    shutil.copy(photos / "a/0.png", photos / "a/0.jpg")
    with pytest.raises(prep.PrepError, match=message):
        build(photos, out, **flags)


PLACES = st.sets(st.tuples(st.sampled_from(["train", "val", "a/1", "a/2"]), st.integers(0, 12)), min_size=1)


@given(PLACES, PLACES, st.sampled_from(["{}/{}.png", "gt/{}/{}_mask.png", "{}_masks/m-{}.bmp"]))
def test_pairing_never_gives_an_image_the_mask_of_another(images, masks, spelling):
    both = {(folder, 99) for folder, _ in images | masks}
    images, masks = sorted(images | both), sorted(masks | both)
    try:
        rows = pair([f"images/{f}/{n}.jpg" for f, n in images], [spelling.format(*own) for own in masks], "mask")
    except Ambiguous:
        pytest.fail("nothing here is ambiguous")
    assert rows.tolist() == [masks.index(own) if own in masks else -1 for own in images]


def test_real_masks(real, tmp_path):
    build(real / "detection/yolo/images", tmp_path / "grey", masks=str(real / "detection/masks"))
    build(real / "detection/coco", tmp_path / "palette", encoding="jpeg")
    for out, folder, count in (
        ("grey/train2017", "masks/train2017", 3),
        ("grey/val2017", "masks/val2017", 1),
        ("palette", "coco/SegmentationClass", 3),
    ):
        data = prep.Dataset(tmp_path / out)
        assert len(data) == count
        for row in data:
            name = row["key"].rpartition("/")[2].replace(".jpg", ".png")
            assert np.array_equal(row["mask"], Image.open(real / "detection" / folder / name))


def test_a_split_of_parquet_whose_masks_are_empty_has_none(tmp_path, out, either_way):
    (tmp_path / "in").mkdir()
    for split in ("train", "test"):
        masks = pa.array([encoded(scene(n)[1]) if split == "train" else None for n in SIX], pa.binary())
        table = pa.table({"image": [encoded(scene(n)[0]) for n in SIX], "annotation": masks})
        pq.write_table(table, tmp_path / f"in/{split}.parquet")
    check(build(tmp_path / "in", out) / "train")
    assert "mask" not in prep.Dataset(out / "test").columns


@pytest.mark.parametrize(
    ("images", "masks", "rows"),
    [
        ("images/val/1", "train_masks/1_mask", [-1]),
        ("images/train/1 images/test/1", "masks/train/1 masks/val/1", [0, -1]),
        ("images/train/1 images/test/2", "masks/train/1 masks/val/2", [0, -1]),
        ("frames/bear/0 frames/bus/0", "gt/bear/0 gt/camel/0", [0, -1]),
        ("images/train_1 images/train_2", "masks/val_1 masks/val_2", [-1, -1]),
        ("images/cat_1 images/cat_2", "masks/dog_1 masks/dog_2", [-1, -1]),
        ("ct/volume-1 ct/volume-2", "gt/segmentation-2 gt/segmentation-1", [1, 0]),
        ("images/cat/1 images/dog/2", "masks/2 masks/1", [1, 0]),
        ("images-0/1 images-1/2", "masks-0/1 masks-0/2", [0, 1]),
        ("trainval/images/1", "val/masks/1", [0]),
        ("training/images/21_training test/images/01_test", "test/gt/01_manual1 training/gt/21_manual1", [1, 0]),
    ],
)
def test_files_pair_only_where_their_paths_agree(images, masks, rows):
    assert pair(*([f"{name}.png" for name in own.split()] for own in (images, masks)), "mask").tolist() == rows


def laid_out(image, mask, splits=("train", "val")):
    return {
        n: v
        for split in splits
        for n, v in segmented(SIX, *(own.replace("SPLIT", split) for own in (image, mask))).items()
    }


CITYSCAPES = {
    name: data
    for kind in ("labelIds", "instanceIds", "color")
    for name, data in laid_out(
        "leftImg8bit/SPLIT/ulm/ulm_{}_leftImg.png", f"gtFine/SPLIT/ulm/ulm_{{}}_gtFine_{kind}.png"
    ).items()
}
KNOWN = {
    "Cityscapes": (CITYSCAPES, "val"),
    "ADE20K": (
        laid_out("images/SPLIT/ADE_{}.png", "annotations/SPLIT/ADE_{}.png", ["training", "validation"]),
        "validation",
    ),
    "DeepGlobe": (laid_out("SPLIT/{}_sat.png", "SPLIT/{}_mask.png"), "val"),
    "ISIC": (
        laid_out(
            "ISIC_Task1-2_SPLIT_Input/ISIC_{}.png",
            "ISIC_Task1_SPLIT_GroundTruth/ISIC_{}_segmentation.png",
            ["Training", "Test"],
        ),
        "ISIC_Task1-2_Test_Input",
    ),
    "nnU-Net": (segmented(SIX, "imagesTr/case_{}_0000.png", "labelsTr/case_{}.png"), ""),
    "LEVIR": (
        laid_out("SPLIT/A/{}.png", "SPLIT/label/{}.png") | laid_out("SPLIT/B/{}.png", "SPLIT/label/{}.png"),
        "val",
    ),
}


@pytest.mark.parametrize("name", KNOWN)
def test_the_manuals_commands_for_well_known_sets(tmp_path, name):
    (flags,) = re.findall(
        rf"(?m)^\|[^|]*{name}[^|]*\| `prep images --input DIR([^`]*)`", (ROOT / "docs/vision.md").read_text()
    )
    files, split = KNOWN[name]
    data = prep.Dataset(Command(tmp_path, files).run(flags).homes[split])
    assert sorted(row["mask"].tobytes() for row in data) == sorted(np.int64(scene(n)[1]).tobytes() for n in SIX)
    assert "label" not in data.columns


@pytest.mark.parametrize(
    ("name", "line"), [("Cityscapes", "--masks '*_labelIds.png'"), ("LEVIR", "--images A B --masks label")]
)
def test_their_flags_are_offered(tmp_path, name, line):
    assert any(line in offered for offered in Command(tmp_path, KNOWN[name][0]).advice())


@pytest.mark.parametrize("classes", [("face_images", "face_mask"), ("Audi", "BMW", "Ford", "Ford GT")])
def test_classes_that_are_named_like_masks_are_asked_about(tmp_path, classes):
    command = Command(tmp_path, {f"{name}/{n}.png": encoded(noise(4, 4, seed=n)) for name in classes for n in SIX})
    assert set(command.advised("--allow masks").labels()) == set(classes)


def test_the_summary_lists_the_ids_and_names_jpeg_masks(tmp_path):
    assert "a sample has 4 ids: 0, 1, 2, 3" in Command(tmp_path / "a", segmented(SIX)).run().messages
    files = {"images/1.png": encoded(noise(9, 9, 3)), "masks/1.jpg": encoded(noise(9, 9), "JPEG")}
    assert "1 came from JPEG files" in Command(tmp_path / "b", files).run().messages


def test_a_doubt_that_no_flag_settles_names_what_stands_in_the_way(tmp_path, out):
    files = {f"a/{name}_{n}.png": encoded(noise(4, 4)) for name in ("cat", "dog") for n in range(20)}
    files |= {f"b/cat_{n}.png": encoded(noise(4, 4)) for n in range(20)}
    with pytest.raises(prep.PrepError, match="Whichever is meant: 20 of 40 images have no mask"):
        build(write(tmp_path / "in", files), out, masks="b")
