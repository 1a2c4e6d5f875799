"""Boxes from COCO, YOLO and Pascal VOC lie on their painted shapes, and keep what scoring needs."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from layouts import Command, as_tar, as_zip
from PIL import Image, ImageOps
from scenes import NAMES, coco, number_of, scene, segmented, voc, voc_xml, yolo
from support import build, encoded, opened, rows, write

import prep
from prep.sources.boxes import voc as voc_format
from prep.sources.boxes import yolo as yolo_format
from prep.sources.boxes.voc import parse as parse_voc

TEN = range(10)
FORMATS = {"coco": coco, "yolo": yolo, "voc": voc}


def check(out, numbers=TEN):
    data = prep.Dataset(out)
    assert sorted(number_of(row["key"]) for row in data) == list(numbers)
    for row in data:
        boxes = scene(number_of(row["key"]))[2]
        assert [data.classes[label] for label in row["box_labels"]] == [NAMES[label] for label, _ in boxes]
        assert np.allclose(row["boxes"], np.reshape([corners for _, corners in boxes], (-1, 4)), atol=1e-3)
    return data


def edited(files, change, name="annotations.json"):
    document = json.loads(files[name])
    change(document)
    return files | {name: json.dumps(document)}


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_is_recognised_and_images_without_boxes_are_kept(tmp_path, out, name):
    data = check(build(write(tmp_path / "in", FORMATS[name](TEN)), out, shard_rows=3))
    assert (data.manifest.layout, data.manifest.passed_over, prep.verify(out).damage) == (name, 0, [])
    (batch,) = prep.Loader(data, 10, key=True)
    assert batch["boxes"].shape == (10, 3, 4) and "label" not in batch
    assert (batch["box_labels"][batch["key"].index(next(key for key in batch["key"] if "4" in key))] == -1).all()
    assert not prep.run(prep.Job(input=tmp_path / "in", output=out, kernel=prep.Images(), shard_rows=3)).built
    assert prep.run(prep.Job(input=tmp_path / "in", kernel=prep.Images(), dry_run=True)).estimates


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("pack", [as_tar, as_zip])
def test_each_format_is_read_from_archives(tmp_path, out, name, pack):
    packed = write(
        tmp_path / "in", {f"set.{pack.__name__[3:]}": pack({f"set/{n}": v for n, v in FORMATS[name](TEN).items()})}
    )
    with pytest.raises(prep.PrepError, match=f"--layout {name}  # 10 rows with boxes"):
        build(packed, out)
    check(build(packed, out, layout=name, shard_rows=3))


def test_cocos_own_download_from_s3(s3, tmp_path):
    files = coco(TEN, "train2017/", "annotations/instances_train2017.json")
    files |= coco(range(10, 14), "val2017/", "annotations/instances_val2017.json")
    files["annotations/captions_val2017.json"] = '{"images": [], "annotations": [{"image_id": 1, "caption": "a"}]}'
    out = build(s3.upload(write(tmp_path / "in", files), "in"), f"{s3.uri}/out")
    check(f"{out}/train")
    row = check(f"{out}/val", range(10, 14))["val2017/12.png"]
    assert (row["image_id"], row["box_ids"].tolist(), row["box_crowd"].tolist()) == (112, [121, 122, 123], [0, 0, 1])
    assert (row["box_labels"].tolist(), row["box_area"].tolist()) == ([1, 2, 3], [7.5] * 3)
    assert row["source_boxes"].tolist() == [[x1, y1, x2 - x1, y2 - y1] for _, (x1, y1, x2, y2) in scene(12)[2]]


def test_coco_files_that_number_their_categories_differently_are_joined_by_name(tmp_path, out):
    def reverse(document):
        for own in (*document["categories"], *document["annotations"]):
            key = "id" if "name" in own else "category_id"
            own[key] = 4 - own[key]

    files = coco(TEN, "train/", "train/_annotations.coco.json")
    files |= edited(coco(TEN, "valid/", name := "valid/_annotations.coco.json"), reverse, name)
    build(write(tmp_path / "in", files), out)
    assert check(out / "train").classes == check(out / "valid").classes == ["red", "green", "blue"]


@pytest.mark.parametrize(
    "settings",
    [
        "train: images/a\nval: images/b",
        "path: /home/me/set\ntrain: ../images/a/\nval: [C:\\sets\\images\\b]\ntest:",
        "train: a.txt\nval: ./b.txt",
    ],
)
def test_yolos_yaml_names_the_splits(tmp_path, out, settings):
    files = yolo(TEN, "images/a/{}.png", "labels/a/{}.txt") | yolo(range(4), "images/b/{}.png", "labels/b/{}.txt")
    files |= {f"{own}.txt": "\n".join(f"./{name}" for name in files if f"images/{own}" in name) for own in "ab"}
    build(
        write(tmp_path / "in", files | {"data.yaml": f"{settings}\nnames:\n  0: no\n  1: red\n  2: green\n  3: blue"}),
        out,
    )
    assert check(out / "train").classes == check(out / "val", range(4)).classes == ["no", "red", "green", "blue"]


def test_darknets_labels_lie_beside_their_images(tmp_path, out):
    files = yolo(TEN, "obj/{}.png", "obj/{}.txt") | {"obj.names": "nothing\r\nred\r\ngreen\r\nblue\r\n"}
    del files["data.yaml"]
    check(build(write(tmp_path / "in", files), out))


def test_vocs_lists_give_splits_and_its_few_masks_are_taken_on_request(tmp_path, out):
    root = "VOCdevkit/VOC2012/"
    files = voc(TEN, root) | segmented(range(4), root + "JPEGImages/{}.png", root + "SegmentationClass/{}.png")
    files |= segmented(range(4), root + "JPEGImages/{}.png", root + "SegmentationObject/{}.png")
    lists = {"Main/train": range(6), "Main/val": range(6, 10), "Main/trainval": TEN, "Main/red_val": ["1 -1"]}
    lists |= {"Segmentation/train": [0, 1], "Segmentation/val": [2, 3]}
    files |= {f"{root}ImageSets/{name}.txt": "".join(f"{n}\n" for n in own) for name, own in lists.items()}
    build(write(tmp_path / "in", files), out)
    assert check(out / "train", range(6)).classes == ["blue", "green", "red"]
    assert check(out / "val", range(6, 10))[f"{root}JPEGImages/7.png"]["box_difficult"].tolist() == [0, 0, 1]
    build(tmp_path / "in", tmp_path / "masks", masks="SegmentationClass", allow="passed-over")
    assert np.array_equal(check(tmp_path / "masks/val", [2, 3])[f"{root}JPEGImages/2.png"]["mask"], scene(2)[1])


def test_boxes_beside_class_folders_are_only_named(tmp_path, out):
    files = yolo(range(5), "cat/{}.png", "cat/{}.txt") | yolo(range(5, 10), "dog/{}.png", "dog/{}.txt")
    result = prep.run(prep.Job(input=write(tmp_path / "in", files), output=out, kernel=prep.Images(), engine="local"))
    assert prep.Dataset(out).classes == ["cat", "dog"]
    assert "  There are boxes too, which --layout yolo would read." in result.messages


@pytest.mark.parametrize("turn", range(1, 9))
def test_boxes_are_on_the_upright_image_unless_their_stated_size_is_the_files(tmp_path, out, turn):
    image, mask, boxes = scene(2, (90, 60))
    (exif := Image.Exif())[0x0112] = turn
    upright = np.asarray(ImageOps.exif_transpose(opened(encoded(mask, exif=exif))))
    seen = [(label, list(Image.fromarray(upright == label).getbbox())) for label, _ in boxes]
    files = {f"JPEGImages/{n}.png": encoded(image, exif=exif) for n in range(3)}
    files |= {"Annotations/0.xml": voc_xml(upright.shape[::-1], seen), "Annotations/1.xml": voc_xml((0, 0), seen)}
    files["Annotations/2.xml"] = voc_xml(image.size, boxes if turn > 4 else seen)
    data = prep.Dataset(build(write(tmp_path / "in", files), out))
    assert [row["boxes"].tolist() for row in data] == [[corners for _, corners in seen]] * 3


def test_a_box_that_the_job_crops_away_is_dropped_but_its_source_is_stored(tmp_path, out):
    build(write(tmp_path / "in", coco([2], size=(120, 60))), out, width=20, height=60, fit="crop")
    assert (prep.Dataset(out)[0]["box_labels"].tolist(), len(rows(out)[0]["source_boxes"])) == ([2], 3)


@pytest.mark.parametrize(
    ("name", "file", "text", "detail"),
    [
        ("yolo", "labels/1.txt", "1 0.5 0.5 0.1", "line 1 is not a class and four numbers"),
        ("yolo", "labels/1.txt", "\n1 50 50 10 10", "line 2 does not give shares"),
        ("yolo", "labels/1.txt", "9 .5 .5 .1 .1", "the class 9"),
        ("yolo", "labels/1.txt", "1 nan .5 .1 .1", "does not give shares"),
        ("voc", "Annotations/1.xml", "<annotation><object>", "no element found"),
        ("voc", "Annotations/1.xml", voc_xml((9, 9), []), "9x9, where the image is"),
        ("voc", "Annotations/1.xml", voc_xml((0, 0), [(1, [1, 2, "", 4])]), "bndbox/xmax is ''"),
    ],
)
def test_a_bad_file_is_a_reject_until_an_update_finds_it_mended(tmp_path, out, name, file, text, detail):
    good = FORMATS[name](TEN)
    check(build(write(tmp_path / "in", good | {file: text}), out), [0, *range(2, 10)])
    assert detail in (out / "_prep/rejects.jsonl").read_text()
    check(build(write(tmp_path / "in", {file: good[file]}), out, update=True))


def test_an_update_converts_only_the_images_whose_boxes_changed(tmp_path, out):
    def moved(document):
        document["annotations"][0]["bbox"][0] += 1

    build(photos := write(tmp_path / "in", coco(TEN)), out)
    later = edited(coco(range(11)), moved)
    write(photos, {name: later[name] for name in ("annotations.json", "images/10.png")})
    result = prep.run(prep.Job(input=photos, output=out, kernel=prep.Images(), update=True, engine="local"))
    assert any("2 to convert, 9 kept" in line for line in result.messages)
    assert prep.Dataset(out)["images/0.png"]["boxes"][0, 0] == scene(0)[2][0][1][0] + 1


def one_voc_file(text):
    files = voc([2])
    (name,) = (name for name in files if name.endswith(".xml"))
    return files | {name: text}


VOC_OBJECT = "<object><name>{}</name><difficult>1.0</difficult><bndbox>{}</bndbox></object>"
VOC_CORNERS = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"


@pytest.mark.parametrize(
    ("name", "declared", "saved"),
    [
        ("汽车", "gb2312", "gb2312"),
        ("汽车", "gb2312", "utf-8"),
        ("кот", "koi8-r", "koi8-r"),
        ("été", "utf-8", "cp1252"),
    ],
)
def test_voc_as_other_tools_write_it(tmp_path, out, name, declared, saved):
    objects = VOC_OBJECT.format(name, VOC_CORNERS.format(2, 3, 9, 8))
    text = f'<?xml version="1.0" encoding="{declared}"?>\n<annotation><objects>{objects}</objects></annotation>'
    data = prep.Dataset(build(write(tmp_path / "in", one_voc_file(text.encode(saved))), out))
    assert (data.classes, data[0]["boxes"].tolist(), data[0]["box_difficult"].tolist()) == ([name], [[1, 2, 9, 8]], [1])


def test_a_voc_box_in_shares_of_the_sides_is_refused():
    objects = VOC_OBJECT.format("cat", VOC_CORNERS.format(0.1, 0.2, 1, 0.9))
    assert "shares of the image's sides" in parse_voc(f"<annotation>{objects}</annotation>").problem.detail


def test_a_new_voc_class_follows_the_others(tmp_path, out):
    build(write(tmp_path / "in", voc([0, 1, 5, 6])), out)
    assert check(build(write(tmp_path / "in", voc([2])), out, update=True), [0, 1, 2, 5, 6]).classes == [
        "green",
        "red",
        "blue",
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda own: own["images"][1].update(id=100), "one id to several images"),
        (lambda own: own["annotations"][0].update(bbox="wide"), r"is not COCO's JSON: .*annotations\[0\]\.bbox"),
        (lambda own: own["annotations"][0].update(image_id=7), "1 annotation of no image that it lists"),
    ],
)
def test_a_coco_file_that_contradicts_itself_stops_the_job(tmp_path, out, change, message):
    with pytest.raises(prep.PrepError, match=message):
        build(write(tmp_path / "in", edited(coco(TEN), change)), out)


@pytest.mark.parametrize(
    "text",
    [
        "1 .5 .4 .2 .2",
        "\n1\t0,5\t0,4\t0,2\t0,2\r\n\n",
        "1.0,0.5,0.4,0.2,0.2",
        "1 .5 .4 .2 .2 0.98",
        "1 .4 .3 .6 .3 .5 .5",
    ],
)
def test_yolo_lines_as_tools_write_them(text):
    (box,) = yolo_format.parse(text).boxes
    assert box.label == 1 and np.allclose(box.corners, [0.4, 0.3, 0.6, 0.5])


@settings(max_examples=300)
@given(
    st.sampled_from([(yolo_format, "1 .5 .4 .2 .2\n2 .1 .1 .1 .1"), (voc_format, voc_xml((9, 9), scene(2)[2]))]),
    st.data(),
)
def test_any_text_gives_finite_boxes_or_a_reject(sample, data):
    format, text = sample
    at = data.draw(st.integers(0, len(text)))
    other = data.draw(st.text(max_size=5) | st.sampled_from(["inf", "1e999", "-", "<", "&x;", "\n"]))
    boxes, _, problem = format.parse(text[:at] + other + text[at + data.draw(st.integers(0, 6)) :])
    assert not (problem and boxes) and np.isfinite([box.corners for box in boxes]).all()


def test_real_boxes(real, tmp_path):
    def counts(out):
        return [len(row["boxes"]) for row in sorted(prep.Dataset(tmp_path / out), key=lambda row: row["key"])]

    for name in FORMATS:
        build(real / "detection" / name, tmp_path / name, longest=300, encoding="jpeg")
    assert counts("voc") == [20, 19, 16, 17, 13, 22]
    assert (counts("yolo/train"), counts("yolo/val")) == ([8, 2, 2], [20])
    assert (len(counts("coco")), sum(counts("coco"))) == (3, 12)
    assert prep.Dataset(tmp_path / "yolo/val").classes[23] == "giraffe"
    assert prep.Dataset(tmp_path / "coco").classes[15] == "person"
    assert 255 in prep.Dataset(tmp_path / "coco")["JPEGImages/2011_000003.jpg"]["mask"]


def test_each_of_two_exports_keeps_its_own_images(tmp_path, out):
    files = {}
    for task, first in (("a", 0), ("b", 5)):
        own = coco(range(first, first + 5), f"{task}/images/", name := f"{task}/annotations/instances_default.json")
        rename = {f"{first + n}.png": f"frame{n}.png" for n in range(5)}
        own = edited(own, lambda it, to=rename: [i.update(file_name=to[i["file_name"]]) for i in it["images"]], name)
        files |= {key.replace(end := key.rpartition("/")[2], rename.get(end, end)): data for key, data in own.items()}
    data = prep.Dataset(build(write(tmp_path / "in", files), out, layout="coco"))
    assert len(data) == 10 and all(np.array_equal(row["image"], scene(row["image_id"] - 100)[0]) for row in data)
    with pytest.raises(prep.PrepError, match="is listed several times"):
        build(tmp_path / "in", tmp_path / "other", layout="coco", exclude="b/images")


@pytest.mark.parametrize("flags", [{}, {"table": "annotations/instances_val2017.json"}])
def test_cocos_annotations_with_only_the_validation_images(tmp_path, out, flags):
    files = coco(TEN, "val2017/", "annotations/instances_val2017.json")
    files |= {
        name: own for name, own in coco([20], name="annotations/instances_train2017.json").items() if "json" in name
    }
    check(build(write(tmp_path / "in", files), out, **flags))


def test_cocos_zips_are_offered_their_layout(tmp_path):
    files = coco(TEN, "train2017/", "annotations/instances_train2017.json")
    files |= coco(range(10, 14), "val2017/", "annotations/instances_val2017.json") | {
        "test2017/50.png": encoded(scene(0)[0])
    }
    folders = {
        "train2017": "train2017",
        "val2017": "val2017",
        "test2017": "test2017",
        "annotations": "annotations_trainval2017",
    }
    zips = {
        f"{name}.zip": as_zip({n: v for n, v in files.items() if n.startswith(own)}) for own, name in folders.items()
    }
    homes = Command(tmp_path, zips).advised("--layout coco").homes
    check(homes["val"], range(10, 14))


def test_label_studios_paths_lead_to_another_machine(tmp_path, out):
    files = edited(
        coco(TEN), lambda own: [i.update(file_name=f"../../media/1/{i['file_name']}") for i in own["images"]]
    )
    check(build(write(tmp_path / "in", files), out))


def test_a_category_that_arrives_in_a_gap_gets_its_id(tmp_path, out):
    def without_green(document):
        document["categories"] = [own for own in document["categories"] if own["id"] != 2]

    build(write(tmp_path / "in", edited(coco([0, 5]), without_green)), out)
    data = check(build(write(tmp_path / "in", coco([0, 1, 5])), out, update=True), [0, 1, 5])
    assert data.classes == ["0", "red", "green", "blue"]


def test_a_pose_set_is_recognised_and_an_empty_file_is_read_quietly(tmp_path, out, caplog):
    files = {n: v.replace("\n", " .9 .9 2" * 3 + "\n") if n.endswith(".txt") else v for n, v in yolo(TEN).items()}
    check(
        build(
            write(
                tmp_path / "in", files | {"data.yaml": files["data.yaml"] + "\nkpt_shape: [3, 3]", "labels/4.txt": ""}
            ),
            out,
        )
    )
    assert not caplog.records


def test_the_tools_count_boxes_by_class(tmp_path, out):
    counts = prep.inspect(build(write(tmp_path / "in", voc(TEN)), out))["rows_by_class"]
    assert counts == {"blue": 4, "green": 6, "red": 8}
