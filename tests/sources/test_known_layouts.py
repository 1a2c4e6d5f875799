"""Small inputs in the layouts of well-known data sets. Each comes out right, or stops with flags that make it so."""

import gzip
import json
import pickle
import re
import shlex
import struct

import numpy as np
import pytest
from layouts import PICTURE, Command, as_parquet, as_tar, as_zip, json_lines, lines, pictures
from support import ROOT

import prep

CAT_DOG = ["cat", "dog"]
KNOWN = {}


def known(name):
    """The test gives the files and what they must come out as, for the row of that name in docs/inputs.md."""

    def add(function):
        KNOWN[name] = function
        return function

    return add


def _synsets(names, each):
    return [(f"{name}.tar", as_tar(pictures(f"{name}_{i}.JPEG" for i in range(each)))) for name in names]


@known("ImageNet, as downloaded")
def imagenet():
    files = {
        "ILSVRC2012_img_train.tar": as_tar(_synsets(["n01440764", "n02102040"], 3)),
        "ILSVRC2012_img_val.tar": as_tar(pictures(f"ILSVRC2012_val_{i:08}.JPEG" for i in range(2))),
    }
    return files, {"train": ["n01440764"] * 3 + ["n02102040"] * 3, "val": [None] * 2}


@known("ImageNet-21k")
def imagenet_21k():
    inner = [(f"winter21_whole/{name}", data) for name, data in _synsets(["n00004475", "n00005787"], 2)]
    return {"winter21_whole.tar.gz": as_tar(inner, "gz")}, {"": ["n00004475"] * 2 + ["n00005787"] * 2}


def _imagenet_on_kaggle():
    names, root = ["n01440764", "n02102040"], "ILSVRC/Data/CLS-LOC"
    train = [f"{root}/train/{name}/{name}_{i}.JPEG" for name in names for i in (1, 2)]
    others = [f"{root}/{split}/ILSVRC2012_{split}_{i:08}.JPEG" for split in ("val", "test") for i in range(4)]
    cells = [f"ILSVRC2012_val_{i:08},{names[i // 3]} 5 {i} 70 80 {names[i // 3]} 1 2 3 4 " for i in range(4)]
    files = pictures(train + others) | {"LOC_val_solution.csv": lines("ImageId,PredictionString", *cells)}
    return files, {"train": sorted(names * 2), "val": names[:1] * 3 + names[1:], "test": [None] * 4}


@known("ImageNet, from Kaggle")
def imagenet_on_kaggle():
    files, expected = _imagenet_on_kaggle()
    files["LOC_train_solution.csv"] = lines("ImageId,PredictionString", "n01440764_1,n01440764 1 2 3 4")
    files["ILSVRC/ImageSets/CLS-LOC/val.txt"] = lines(*(f"ILSVRC2012_val_{i:08} {i + 1}" for i in range(4)))
    return files, expected


@known("ImageNet-100")
def imagenet_100():
    parts = {"train.X1": "12", "train.X2": "34", "val.X": "1234"}
    names = [f"n0000000{digit}" for digit in "1234"]
    return pictures(f"{p}/n0000000{d}/a.JPEG" for p, own in parts.items() for d in own), {"train": names, "val": names}


@known("Tiny-ImageNet")
def tiny_imagenet():
    names = ["n0100", "n0200", "n0300"]
    files = pictures(f"train/{name}/images/{name}_{i}.JPEG" for name in names for i in range(2))
    files |= {f"train/{n}/{n}_boxes.txt": lines(*(f"{n}_{i}.JPEG\t3\t{i}\t60\t61" for i in range(2))) for n in names}
    files |= pictures(f"{split}/images/{split}_{i}.JPEG" for split in ("val", "test") for i in range(4))
    files["val/val_annotations.txt"] = lines(
        *(f"val_{i}.JPEG\t{names[2 - i % 2]}\t{i}\t7\t{50 + i}\t9" for i in range(4))
    )
    files["wnids.txt"], files["words.txt"] = lines(*names), lines(*(f"{name}\tthing" for name in names))
    return files, {"train": sorted(names * 2), "val": ["n0300", "n0200"] * 2, "test": [None] * 4}


def _cifar_pixels(rows, seed):
    return np.random.default_rng(seed).integers(0, 256, (rows, 3072), np.uint8)


def _cifar_pickles():
    files = {"batches.meta": pickle.dumps({b"label_names": [b"plane", b"car", b"bird"]}, 2)}
    for seed, name in enumerate(("data_batch_1", "data_batch_2", "test_batch")):
        files[name] = pickle.dumps({b"data": _cifar_pixels(2, seed), b"labels": [seed, 0]}, 4)
    return files


@known("CIFAR-10 and CIFAR-100")
def cifar():
    packed = as_tar({f"cifar-10-batches-py/{name}": data for name, data in _cifar_pickles().items()}, "gz")
    return {"cifar-10-python.tar.gz": packed}, {"train": ["plane", "plane", "car", "plane"], "test": ["bird", "plane"]}


def _idx(names, labels):
    files = {}
    for name in names:
        for split in ("train", "test"):
            images, own = struct.pack(">4I", 0x803, 2, 4, 4) + bytes(32), struct.pack(">2I", 0x801, 2) + labels[name]
            files[f"emnist-{name}-{split}-images-idx3-ubyte.gz"] = gzip.compress(images)
            files[f"emnist-{name}-{split}-labels-idx1-ubyte.gz"] = gzip.compress(own)
    return files


@known("EMNIST")
def emnist():
    return _idx(["digits", "letters"], {"digits": b"\0\7", "letters": b"\1\32"}), {"train": [0, 7], "test": [0, 7]}


@known("Places365")
def places():
    scenes = ["a/alley", "a/apartment/indoor", "a/apartment/outdoor", "c/canyon", "c/castle"]
    train = [(f"/{scene}/0000000{i}.jpg", label) for label, scene in enumerate(scenes) for i in (1, 2)]
    val = [(f"Places365_val_0000000{i}.jpg", 4 - i) for i in range(5)]
    files = pictures([f"data_256{path}" for path, _ in train] + [f"val_256/{path}" for path, _ in val])
    files["places365_train_standard.txt"] = lines(*(f"{path} {label}" for path, label in train))
    files["places365_val.txt"] = lines(*(f"{path} {label}" for path, label in val))
    return files, {"train": [label for _, label in train], "val": [4, 3, 2, 1, 0]}


@known("Food-101")
def food():
    ids = {"train": ["nachos/11", "nachos/12", "sushi/21", "sushi/22"], "test": ["nachos/13", "sushi/23"]}
    files = pictures(f"images/{id}.jpg" for own in ids.values() for id in own)
    files |= {f"meta/{split}.txt": lines(*own) for split, own in ids.items()} | {"meta/classes.txt": "nachos\nsushi\n"}
    files |= {f"meta/{split}.json": json.dumps({"nachos": own[:1], "sushi": own[-1:]}) for split, own in ids.items()}
    return files, {split: [id.split("/")[0] for id in own] for split, own in ids.items()}


@known("CUB-200")
def birds():
    paths = [f"{name}/{name[4:]}_00{i}.jpg" for name in ("001.Albatross", "002.Auklet") for i in range(3)]
    files = pictures(f"images/{path}" for path in paths) | {"classes.txt": "1 001.Albatross\n2 002.Auklet\n"}
    for name, cell in (("images", str), ("image_class_labels", lambda p: p[2]), ("train_test_split", lambda p: p[-5])):
        files[f"{name}.txt"] = lines(*(f"{number} {cell(path)}" for number, path in enumerate(paths, 1)))
    return files, {"": [path.split("/")[0] for path in paths]}


@known("Oxford-IIIT Pet")
def pets():
    rows = [(f"{breed}_{i}", label) for label, breed in enumerate(("Bengal", "Persian", "pug"), 1) for i in (1, 2)]
    text = [f"{name} {label} {1 + (label > 2)} {1 + (label == 2)}" for name, label in rows]
    files = pictures([f"images/{name}.jpg" for name, _ in rows] + [f"annotations/trimaps/{n}.png" for n, _ in rows])
    files["annotations/list.txt"] = lines("#Image CLASS-ID SPECIES BREED ID", "#ID: 1:37 Class ids", *text)
    files |= {"annotations/trainval.txt": lines(*text[::2]), "annotations/test.txt": lines(*text[1::2])}
    return files, {"trainval": [1, 2, 3], "test": [1, 2, 3]}


@known("Stanford Cars")
def cars():
    rows = [f"{i:05}.jpg,{11 * i},{90 - i},{300 + i},{200 + 2 * i},{7 + i % 2}" for i in range(6)]
    return pictures(f"cars_train/{i:05}.jpg" for i in range(6)) | {"anno_train.csv": lines(*rows)}, {"": [7, 8] * 3}


@known("CelebA")
def celeba():
    rows = [f"{i:06}.jpg  1 -1 -1 {smiles:2}  1" for i, smiles in enumerate([-1, 1, -1, -1], 1)]
    files = pictures(f"img_align_celeba/{i:06}.jpg" for i in range(1, 5))
    files["list_attr_celeba.txt"] = lines(4, "Bald Blurry Chubby Smiling Young ", *rows)
    files["list_eval_partition.txt"] = lines(*(f"{i:06}.jpg {i // 3}" for i in range(1, 5)))
    return files, {"": ["-1", "1", "-1", "-1"]}


@known("FER2013, as folders")
def fer():
    splits = ("Training", "PublicTest", "PrivateTest")
    return pictures(f"{s}/{n}/1.jpg" for s in splits for n in ("fear", "joy")), {s: ["fear", "joy"] for s in splits}


@known("HAM10000")
def skin():
    kinds = [("nv", "bkl", "mel")[i % 3] for i in range(30)]
    files = pictures(f"HAM10000_images_part_{1 + i // 17}/ISIC_{i:07}.jpg" for i in range(30))
    files["HAM10000_metadata.csv"] = lines("image_id,dx", *(f"ISIC_{i:07},{kind}" for i, kind in enumerate(kinds)))
    return files, {"": kinds}


@known("Market-1501")
def market():
    people = {"bounding_box_train": ["0002", "0007"], "bounding_box_test": ["0001", "0003"], "query": ["0001", "0003"]}
    paths = [f"{s}/{id}_c{camera}s1_000451_03.jpg" for s, own in people.items() for id in own for camera in (1, 4)]
    return pictures(paths), {split: sorted(own * 2) for split, own in people.items()}


@known("Flickr8k and Flickr30k")
def flickr():
    rows = [f"{i}_ab12.jpg#{j}\tA dog runs past {j} tall trees ." for i in range(3) for j in range(2)]
    files = pictures(f"Flicker8k_Dataset/{i}_ab12.jpg" for i in range(3)) | {"Flickr8k.token.txt": lines(*rows)}
    return files, {"": [None] * 6}


@known("Dogs vs. Cats")
def dogs_and_cats():
    files = pictures([f"train/{name}.{i}.jpg" for name in CAT_DOG for i in range(2)] + ["test/1.jpg", "test/2.jpg"])
    return files, {"train": sorted(CAT_DOG * 2), "test": [None] * 2}


@known("A Kaggle competition")
def competition():
    files = pictures([f"train/x{i}.jpg" for i in range(6)] + [f"test/y{i}.jpg" for i in range(4)])
    files["train.csv"] = lines("id,label", *(f"x{i},{i // 4}" for i in range(6)))
    files["sample_submission.csv"] = lines("image,label", *(f"y{i}.jpg,0" for i in range(4)))
    return files, {"train": [0, 0, 0, 0, 1, 1], "test": [None] * 4}


@known("A Roboflow export")
def roboflow():
    files, splits = {"README.roboflow.txt": "Exported."}, ("train", "valid", "test")
    for split in splits:
        names = [f"{i}_jpg.rf.{split.encode().hex()}.jpg" for i in range(3)]
        cells = zip(names, ("1, 0", "0, 1", "1, 1"), strict=True)
        files |= pictures(f"{split}/{name}" for name in names)
        files[f"{split}/_classes.csv"] = lines("filename, Fresh, Gone off", *map(", ".join, cells))
    return files, {split: [{"Fresh"}, {"Gone off"}, {"Fresh", "Gone off"}] for split in splits}


@known("img2dataset's output")
def img2dataset():
    files = {}
    for shard in ("00000", "00001"):
        keys = [f"{shard}000{i}" for i in range(3)]
        each = {"jpg": PICTURE, "txt": "a caption", "json": '{"status": "success"}'}
        files[f"{shard}.tar"] = as_tar({f"{key}.{end}": data for key in keys for end, data in each.items()})
        files |= {f"{shard}.parquet": as_parquet(image=None, key=keys), f"{shard}_stats.json": "{}"}
    return files, {"": [None] * 6}


@known("StyleGAN's zip")
def stylegan():
    names = [f"{i // 2:05}/img{i:08}.png" for i in range(6)]
    table = json.dumps({"labels": [[name, i % 3] for i, name in enumerate(names)]})
    return {"faces.zip": as_zip(pictures(names) | {"dataset.json": table})}, {"": [0, 1, 2] * 2}


@known("horse2zebra")
def horses():
    paths = [(i, s, side, f"{s}{side}/{i}.jpg") for s in ("train", "test") for side in "AB" for i in range(3)]
    files = pictures(row[-1] for row in paths)
    files["metadata.csv"] = lines("image_id,split,domain,image_path", *(",".join(map(str, row)) for row in paths))
    return files, {split: [None] * 3 for split in ("trainA", "trainB", "testA", "testB")}


@known("ModelNet40, resampled")
def modelnet():
    cloud = lines(*(f"0.{i},0.{i * i},-0.5,0,1,0" for i in range(9)))
    files = {f"{name}/{name}_000{i}.txt": cloud for name in ("bed", "desk") for i in (1, 2)}
    files |= {"modelnet40_train.txt": "bed_0001\ndesk_0001\n", "modelnet40_test.txt": "bed_0002\ndesk_0002\n"}
    return files | {"modelnet40_shape_names.txt": "bed\ndesk\n"}, {"train": ["bed", "desk"], "test": ["bed", "desk"]}


def _documented():
    page = (ROOT / "docs/inputs.md").read_text().partition("## Well-known data sets")[2].partition("\n## ")[0]
    return {
        name: (kind, flags) for name, kind, flags in re.findall(r"(?m)^\| (.+?) \| `prep (\w+) --input DIR(.*?)`", page)
    }


@pytest.mark.parametrize("name", KNOWN)
def test_the_documented_command_reads_it(name, tmp_path):
    files, expected = KNOWN[name]()
    kind, flags = _documented()[name]
    command = Command(tmp_path, files, kernel=prep.Points() if kind == "points" else None)
    output = command.run(flags)
    assert output.splits == expected
    assert command.run(output.flags).splits == expected


def test_every_documented_data_set_is_tested():
    tested_against_datasets = {"Hugging Face `imagefolder`", "Hugging Face Parquet"}
    assert _documented().keys() == KNOWN.keys() | tested_against_datasets


@pytest.mark.parametrize(
    "name",
    ["ImageNet, from Kaggle", "EMNIST", "Oxford-IIIT Pet", "Stanford Cars", "HAM10000", "Market-1501",
     "Dogs vs. Cats", "A Kaggle competition"],
)  # fmt: skip
def test_without_its_flags_it_stops_and_offers_the_right_reading(name, tmp_path):
    files, expected = KNOWN[name]()
    command = Command(tmp_path, files)
    assert expected in [command.run(line).splits for line in command.advice()]


def test_the_first_word_of_a_cell_is_the_label_where_another_split_has_those_classes(tmp_path):
    files, expected = _imagenet_on_kaggle()
    output = Command(tmp_path, files).run()
    assert output.splits == expected and "--label-pattern '{label} *'" in output.flags
    assert output.column("PredictionString", "val")[0].endswith("1 2 3 4")


@pytest.mark.parametrize("form", ["pickles", "binary", "hundred"])
def test_cifar_has_its_own_pixels_and_class_numbers(tmp_path, form):
    pixels, files = np.concatenate([_cifar_pixels(2, 0), _cifar_pixels(2, 1)]), _cifar_pickles()
    if form == "binary":
        rows = [bytes([label]) + row.tobytes() for label, row in zip([0, 0, 1, 0], pixels, strict=True)]
        files = {"data_batch_1.bin": b"".join(rows[:2]), "data_batch_2.bin": b"".join(rows[2:])}
        files |= {"test_batch.bin": rows[0], "batches.meta.txt": "plane\ncar\nbird\n\n"}
    elif form == "hundred":
        batch = pickle.dumps({"data": pixels, "fine_labels": [0, 0, 1, 0], "coarse_labels": [1] * 4}, 5)
        meta = pickle.dumps({"fine_label_names": ["plane", "car", "bird"], "coarse_label_names": ["a", "b"]})
        files = {"train": batch, "test": batch, "meta": meta}
    output = Command(tmp_path, files).run()
    assert output.column("label", "train") == [0, 0, 1, 0] and output.labels("train")[2] == "car"
    assert output.column("image", "train") == [row.reshape(3, 32, 32).transpose(1, 2, 0).tobytes() for row in pixels]


def test_nothing_in_a_cifar_pickle_runs(tmp_path):
    class Loud:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    Command(tmp_path, {"data_batch_1": pickle.dumps({b"data": Loud()})}).advice(saying="allowed to run")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("given", ["list/train_set.txt", ""])
def test_a_shape_list_may_lie_in_a_list_folder(tmp_path, given):
    files = {f"{name}.xyz": lines(*(f"{i} {i * i} 1" for i in range(5))) for name in ("bunny", "cup", "star")}
    command = Command(tmp_path, files | {"list/train_set.txt": "star\nbunny\n"}, [given], prep.Points())
    output = command.run(shlex.join(["--splits", "train_set"] * (not given)))
    assert output.column("key", "" if given else "train_set") == ["bunny.xyz", "star.xyz"]


def test_paths_in_lists_take_their_labels_from_their_folders(tmp_path):
    paths = [f"Images/{room}/{i}.jpg" for i in range(5) for room in ("bar", "gym")]
    files = pictures(paths) | {"TrainImages.txt": lines(*paths[:6]), "TestImages.txt": lines(*paths[6:])}
    assert Command(tmp_path, files).run().splits == {
        "Train": sorted(["bar", "gym"] * 3),
        "Test": ["bar"] * 2 + ["gym"] * 2,
    }


def test_one_table_over_the_folders_of_splits(tmp_path):
    rows = [{"file_name": f"{s}/{i}.png", "label": CAT_DOG[i]} for s in ("train", "test") for i in (0, 1)]
    files = pictures(row["file_name"] for row in rows) | {"metadata.jsonl": json_lines(rows)}
    assert Command(tmp_path, files).run().splits == {"train": CAT_DOG, "test": CAT_DOG}
