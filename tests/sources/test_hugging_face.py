"""Hugging Face's layouts, against what `datasets` itself loads."""

import io

import datasets
import pytest
from layouts import Command, json_lines, lines
from PIL import Image
from support import swatch

SPLITS = {"val": "validation", "": "train"}


def theirs(folder, cache, builder=None, name=None):
    arguments = {"path": builder, "data_dir": str(folder)} if builder else {"path": str(folder), "name": name}
    found = {}
    for split, rows in datasets.load_dataset(**arguments, cache_dir=str(cache)).items():
        label = rows.features.get("label")
        names = getattr(getattr(label, "feature", label), "names", None)

        def named(own, names=names):
            return set(map(named, own)) if isinstance(own, list) else names[own] if names and own is not None else own

        found[split] = {row["image"].getpixel((0, 0))[0]: (named(row.get("label")), row.get("text")) for row in rows}
    return found


def ours(output):
    return {
        SPLITS.get(split, split): {
            row["image"][0]: (label, row.get("text"))
            for row, label in zip(output.rows(split), output.labels(split), strict=True)
        }
        for split in output.homes
    }


def numbered(*paths):
    return {path: swatch(level) for level, path in enumerate(paths)}


def captions(*names):
    return json_lines({"file_name": name, "text": f"a photo, {name}"} for name in names)


FOLDERS = {
    "classes": numbered("cat/1.png", "dog/2.png", "dog/3.png"),
    "splits": numbered(*(f"data/{s}/{name}/1.png" for s in ("train", "val", "test") for name in ("cat", "dog"))),
    "no classes": numbered("1.png", "2.png"),
    "captions": numbered("train/1.png", "test/1.png")
    | {"train/metadata.jsonl": captions("1.png"), "test/metadata.jsonl": captions("1.png")},
    "captions over class folders": numbered("a/1.png", "b/1.png") | {"metadata.jsonl": captions("a/1.png", "b/1.png")},
    "labels in a table": numbered("1.png", "2.png") | {"metadata.csv": lines("file_name,label", "2.png,x", "1.png,y")},
}


@pytest.mark.parametrize("name", FOLDERS)
def test_an_imagefolder(tmp_path, name):
    command = Command(tmp_path, FOLDERS[name])
    assert ours(command.run()) == theirs(command.input, tmp_path / "cache", "imagefolder")


def shard(levels, names, several=False):
    label = datasets.ClassLabel(names=names)
    features = datasets.Features(image=datasets.Image(), label=datasets.List(label) if several else label)
    images = [Image.open(io.BytesIO(swatch(level))) for level in levels]
    labels = [[0, level % len(names)] if several else level % len(names) for level in levels]
    datasets.Dataset.from_dict({"image": images, "label": labels}, features).to_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def card(**configs):
    text = ["---", "configs:"]
    for name, splits in configs.items():
        text += [f"- config_name: {name}", "  data_files:"]
        text += [line for split, path in splits.items() for line in (f"  - split: {split}", f"    path: {path}")]
    return lines(*text, "---", "# A data set")


@pytest.mark.parametrize("several", [False, True])
def test_a_parquet_repository(tmp_path, several):
    names = ["zebra", "ant", "moth"]
    files = {f"data/train-0000{i}-of-00002.parquet": shard([2 * i, 2 * i + 1], names, several) for i in (0, 1)}
    files |= {"extra/held.parquet": shard([7, 8], names, several), "teaser.png": swatch(0)}
    files["README.md"] = card(default={"train": "data/train-*", "hard": "extra/held.parquet"})
    command = Command(tmp_path, files)
    assert ours(command.run()) == theirs(command.input, tmp_path / "cache")


def test_each_configuration_is_offered(tmp_path):
    names, splits = {"pets": ["cat", "dog"], "road": ["van", "bus"]}, ("train", "test")
    files = {
        f"{c}/{s}-00000-of-00001.parquet": shard([len(s), len(s) + 3], own) for c, own in names.items() for s in splits
    }
    files["README.md"] = card(**{config: {s: f"{config}/{s}-*" for s in splits} for config in names})
    command = Command(tmp_path, files)
    readings = [ours(command.run(line)) for line in command.advice(saying="several configurations")]
    assert readings == [theirs(command.input, tmp_path / "cache", name=config) for config in names]
