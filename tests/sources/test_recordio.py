import csv
import hashlib
import shutil
import struct
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import SMALL, build, by_key, rows, stored, swatch, write

import prep
from prep.sources.formats.recordio import RECORDIO
from prep.sources.input import Input
from prep.storage import open_folder
from prep.tools.made_faces import record

MAGIC = struct.pack("<I", 0xCED7230A)


def pack(folder, contents, name="data"):
    """Records keyed 0, 1, ..., as im2rec writes them."""
    rec, idx = b"", ""
    for key, (label, payload) in enumerate(contents):
        idx += f"{key}\t{len(rec)}\n"
        rec += record(struct.pack("<IfQQ", 0, label, key, 0) + payload)
    return write(folder, {f"{name}.rec": rec, f"{name}.idx": idx})


def read(folder):
    input = Input(open_folder(folder))
    found = RECORDIO.scan(input, RECORDIO.claim(input, input.others))[""]
    return {sample.key: (sample.label, bytes(sample.data)) for sample in RECORDIO.read(input.folder, found.samples)}


payloads = st.lists(st.just(MAGIC) | st.binary(min_size=1, max_size=9) | st.just(bytes(200)), min_size=1).map(b"".join)


@given(st.lists(st.tuples(st.integers(0, 400_000), payloads), min_size=1, max_size=8), st.booleans())
def test_any_payload_comes_back_whole(contents, indexed):
    with tempfile.TemporaryDirectory() as folder:
        pack(folder, contents)
        if not indexed:
            Path(folder, "data.idx").unlink()
        assert read(folder) == {f"data.rec#{key}": content for key, content in enumerate(contents)}


@given(st.integers(1, 700))
def test_a_rec_cut_anywhere_is_named_as_cut_off(kept):
    with tempfile.TemporaryDirectory() as folder:
        rec = pack(folder, [(1, bytes(201))] * 3) / "data.rec"
        rec.write_bytes(rec.read_bytes()[:kept])
        with pytest.raises(prep.PrepError, match=r"data\.rec is cut off"):
            read(folder)


def test_glint_records_give_the_same_rows_as_folders(faces, records, tmp_path):
    packed, loose = (rows(build(source, tmp_path / source.name, **SMALL)) for source in (records, faces))
    assert sorted((row["label"], row["image"]) for row in packed) == sorted(
        (row["label"], row["image"]) for row in loose
    )
    assert {row["key"] for row in packed} == {f"train.rec#{key}" for key in range(1, 241)}
    data = prep.Dataset(tmp_path / records.name)
    assert (data.num_classes, data.classes[11], data.manifest.rejects) == (12, "11", {})


def test_a_missing_index_is_rebuilt_and_not_written(records, tmp_path):
    bare = write(tmp_path / "bare", {"train.rec": (records / "train.rec").read_bytes()})
    assert stored(build(bare, tmp_path / "a", **SMALL)) == stored(build(records, tmp_path / "b", **SMALL))
    assert [path.name for path in bare.iterdir()] == ["train.rec"]


def test_train_rec_wins_over_what_lies_beside_it(records, tmp_path, out):
    source = write(shutil.copytree(records, tmp_path / "in"), {"lfw.bin": b"x", "id_0/a.jpg": swatch(1), "b.zip": b""})
    assert len(rows(build(source, out, **SMALL))) == 240


def test_the_rec_itself_may_be_the_input(records, out):
    assert len(rows(build(records / "train.rec", out, **SMALL))) == 240


@pytest.mark.parametrize(
    "respell", [lambda t: t.replace("\n", "\r\n"), lambda t: "\ufeff" + t.replace("\t", " ") + "\n\n"]
)
def test_an_index_saved_another_way_reads_the_same(tmp_path, respell):
    index = pack(tmp_path, [(1, b"a"), (2, b"b")]) / "data.idx"
    expected = read(tmp_path)
    index.write_text(respell(index.read_text()))
    assert read(tmp_path) == expected


@pytest.mark.parametrize(
    "spoil",
    [
        lambda lines: lines[:-30],
        lambda lines: lines[:50] + lines[51:],
        lambda lines: lines[1:],
        lambda lines: [*lines, lines[3]],
        lambda lines: [f"{line.split()[0]}\t{int(line.split()[1]) * 2}" for line in lines],
        lambda lines: [*lines[:9], "nine"],
        lambda lines: [],
    ],
)
def test_an_index_that_does_not_match_is_named(records, tmp_path, out, spoil):
    index = shutil.copytree(records, tmp_path / "in") / "train.idx"
    index.write_text("\n".join(spoil(index.read_text().splitlines())))
    with pytest.raises(prep.PrepError, match=r"train\.idx (does not match|is not lines)"):
        build(index.parent, out, **SMALL)


def test_a_fraction_is_not_rounded_into_a_class(tmp_path, out):
    build(pack(tmp_path / "in", [(1, swatch(1)), (2.5, swatch(2))]), out)
    assert by_key(out) == {"data.rec#0": 1.0, "data.rec#1": 2.5}


def test_train_and_val_are_splits_with_one_class_count(tmp_path, out):
    pack(tmp_path / "in", [(0, swatch(1)), (6, swatch(2))], "train")
    build(pack(tmp_path / "in", [(1, swatch(3))], "val"), out)
    assert [prep.Dataset(out / split).num_classes for split in ("train", "val")] == [7, 7]


@pytest.mark.parametrize("name", ["insightface", "insightface-high-keys"])
def test_real_insightface_records(real, out, name):
    folder = real / "recordio" / name
    build(folder, out, encoding="jpeg")  # No pixel changes, so the source's own scans are stored.
    with open(folder / "expected.tsv") as file:
        expected = {
            (f"train.rec#{key}", int(label), digest) for key, label, digest in list(csv.reader(file, "excel-tab"))[1:]
        }
    found = {(row["key"], row["label"], hashlib.sha256(row["image"]).hexdigest()[:16]) for row in rows(out)}
    assert {row[:2] for row in found} == {row[:2] for row in expected}
    assert {key for key, _, _ in found - expected} <= {"train.rec#8", "train.rec#301"}  # These two lose metadata.
    assert prep.Dataset(out).manifest.rejects == {}


def test_real_im2rec_records(real, out):
    labels = by_key(build(real / "recordio/im2rec", out, **SMALL))
    assert (len(labels), labels["validation.rec#68"]) == (229, 7)
