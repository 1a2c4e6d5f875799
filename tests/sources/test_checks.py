"""A reading that looks wrong stops the job before it writes, and a flag says that it is meant."""

import numpy as np
import pytest
from layouts import PICTURE, Command, as_parquet, as_tar, as_zip, lines, pictures
from support import encoded

import prep

CAT_DOG = pictures(["cat/1.png", "dog/2.png"])
TWELVE = pictures(f"{i}.png" for i in range(12))


def table(header, *cells):
    return {"labels.csv": lines(header, *(f"{i}.png,{cell}" for i, cell in enumerate(cells)))}


@pytest.mark.parametrize(
    ("check", "files", "flags", "saying", "rows"),
    [
        (
            "disjoint-classes",
            pictures(["train/n01/a.png", "train/n02/a.png", "val/1/a.png", "val/2/a.png"]),
            "",
            "share no class",
            4,
        ),
        ("case-twins", pictures(["Cat/1.png", "cat/2.png"]), "", "'Cat' and 'cat'", 2),
        ("split-as-class", pictures(["bus/1.png", "car/1.png", "train/1.png"]), "", "'train' is named like a split", 3),
        ("split-as-class", pictures(["train/1.png", "val/1.png"]), "--pattern '{label}/*'", "named like a split", 2),
        ("masks", pictures(["images/1.png", "masks/2.png"]), "", "masks lies beside images", 2),
        ("masks", pictures(["1.png", "1_mask.png", "2.png", "2_mask.png"]), "--masks", "may be masks", 4),
        ("unique-labels", TWELVE | table("path,label", *range(12)), "", "its own class", 12),
        ("mixed-labels", TWELVE | table("path,label", *"01201201201l"), "", "numbers, but also 'l'", 12),
        ("unlabelled", TWELVE | table("path,label", *["a", "b", "N/A"] * 4), "", "4 of 12 rows have no label", 12),
        (
            "repeated-images",
            pictures(["0.png"]) | {"a.csv": "path,class\n0.png,a\n0.png,b\n"},
            "",
            "different labels",
            2,
        ),
        (
            "joined-files",
            {"cats.parquet": as_parquet(label=[0]), "cars.parquet": as_parquet(label=[0])},
            "",
            "joined",
            2,
        ),
        (
            "several-images",
            {"s.tar": as_tar(pictures(f"{i}.{s}.png" for i in "12" for s in ("0", "1")))},
            "",
            "several images",
            4,
        ),
        ("passed-over", TWELVE | table("path,label", "a", "b"), "", "10 of 12 samples", 2),
        ("passed-over", CAT_DOG | {"more.rar": b"Rar!"}, "", "more.rar would be passed over", 2),
        ("passed-over", {"a.zip": as_zip(CAT_DOG | {"more.zip": as_zip(CAT_DOG)})}, "", "a.zip#more.zip", 2),
        ("unused-flags", CAT_DOG, "--label-column breed", "Nothing in this input uses --label-column", 2),
        ("unused-flags", CAT_DOG, "--exclude '*.bmp'", "No file in this input fits", 2),
        ("unused-flags", CAT_DOG, "--pattern '{label}/*.png' '*.bmp'", "takes no sample", 2),
    ],
)
def test_each_check_stops_the_job_until_it_is_allowed(tmp_path, check, files, flags, saying, rows):
    command = Command(tmp_path, files)
    offered = command.advice(flags, saying)
    assert all(command.run(f"{flags} {line}").homes for line in offered)
    output = command.run(f"{flags} --allow {check}")
    assert sum(map(len, output.splits.values())) == rows
    assert any(command.run(f"{flags} {line}").splits == output.splits for line in offered)


def test_masks_are_offered_to_be_left_out(tmp_path):
    command = Command(tmp_path, pictures(f"{s}/{kind}/1.png" for s in ("train", "val") for kind in ("images", "masks")))
    assert command.advised("--exclude masks", "--masks").splits == {"train": [None], "val": [None]}


def test_classes_that_only_sound_suspicious_pass(tmp_path):
    files = pictures(f"{s}/{name}/1.png" for s in ("train", "val") for name in ("mask", "no_mask", "train", "a", "A"))
    assert len(set(Command(tmp_path, files).run().labels("val"))) == 5


def test_configurations_are_never_joined_and_a_bus_is_never_a_cat(tmp_path):
    names = {"pets": ["cat", "dog"], "road": ["bus", "van"]}
    files = {
        f"{c}/{s}-00000-of-00001.parquet": as_parquet({"label": own}, label=[0, 1])
        for c, own in names.items()
        for s in ("train", "test")
    }
    command = Command(tmp_path, files)
    readings = [command.run(line).splits for line in command.advice(saying="would be joined")]
    for classes in (*names.values(), ["cat", "dog", "bus", "van"]):
        assert {"train": classes, "test": classes} in readings


def test_shards_with_different_class_lists_stop_too(tmp_path):
    files = {
        f"part-{i}.parquet": as_parquet({"label": own}, label=[0, 1]) for i, own in enumerate((["a", "b"], ["b", "c"]))
    }
    assert Command(tmp_path, files).advised("--allow joined-files", saying="different class lists").labels() == list(
        "abbc"
    )


def test_a_table_that_contradicts_the_folders_is_a_question(tmp_path):
    command = Command(tmp_path, CAT_DOG | {"a.csv": "path,label\ncat/1.png,dog\ndog/2.png,cat\n"})
    assert sorted(command.run(line).labels() for line in command.advice(saying="different labels")) == [
        ["cat", "dog"],
        ["dog", "cat"],
    ]


def test_an_archive_beside_images_is_a_question_unless_it_has_no_samples(tmp_path):
    command = Command(tmp_path / "a", CAT_DOG | {"old/more.tar": as_tar({"eel/3.png": PICTURE})})
    assert command.advised("--layout folders").labels() == ["cat", "dog"]
    assert "code.zip" in Command(tmp_path / "b", CAT_DOG | {"code.zip": as_zip({"a.py": ""})}).run().messages


def test_a_dropped_column_is_named(tmp_path):
    output = Command(tmp_path, {"a.parquet": as_parquet(depth=[b"x"])}).run()
    assert "Dropped the binary column depth" in output.messages


def ramp(top):
    return encoded(np.linspace(0, top, 64).reshape(8, 8).astype(np.uint16))


def test_twelve_bit_images_are_never_stored_nearly_black_without_a_stop(tmp_path):
    command = Command(tmp_path, {"1.png": ramp(4095), "2.png": ramp(2000)})
    assert [max(image) for image in command.advised("--bits 12", saying="nearly black").column("image")] == [255, 125]
    assert [max(image) for image in command.advised("--bits 16").column("image")] == [16, 8]


def test_one_dark_frame_among_bright_ones_passes_but_not_among_photos(tmp_path):
    assert len(Command(tmp_path / "a", {"1.png": ramp(900), "2.png": ramp(60000)}).run().rows()) == 2
    with pytest.raises(prep.PrepError, match="--bits 10 --overwrite"):
        Command(tmp_path / "b", {"1.png": PICTURE, "2.png": ramp(900)}).run()
