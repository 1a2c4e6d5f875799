"""tar, zip, Parquet, TFRecord and IDX: the same rows as from folders, or a clear word on why not."""

import gzip
import io
import json
import struct
import tarfile
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import SMALL, build, by_key, noise, rows, shards, stored, swatch, write
from tf_writer import tfrecord

import prep
from prep.prepare.execute import threads as local_engine
from prep.sources import streams
from prep.sources.formats import parquet, tf_example


def tar(files, mode="w", links=()):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
        for name, kind, target in links:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, target
            archive.addfile(member)
    return buffer.getvalue()


def zipped(files, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def table(columns, metadata=None, **options):
    buffer = io.BytesIO()
    pq.write_table(pa.table(columns, metadata=metadata), buffer, **options)
    return buffer.getvalue()


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def in_folders(images):
    return {f"./set/id_{label}/{i}.jpg": data for i, (label, data) in enumerate(images)}


def examples(images):
    return tfrecord(
        ({"image/encoded": data, "image/class/label": label} for label, data in images), tf_example.masked_crc
    )


PACKERS = {
    "a.tar": lambda images: tar(in_folders(images)),
    "a.tar.gz": lambda images: tar(in_folders(images), "w:gz"),
    "a.TGZ": lambda images: tar(in_folders(images)),  # As a browser saves it: unpacked, under its old name.
    "a.tar.bz2": lambda images: tar(in_folders(images), "w:bz2"),
    "a.zip": lambda images: zipped(in_folders(images)),
    "stored.zip": lambda images: zipped(in_folders(images), zipfile.ZIP_STORED),
    "a.parquet": lambda images: table(
        dict(zip(("label", "jpg"), zip(*images, strict=True), strict=True)), row_group_size=7
    ),
    "one.parquet": lambda images: table(
        {"label": [i for i, _ in images], "image": [{"bytes": d, "path": None} for _, d in images]}
    ),
    "a.tfrecord": examples,
    "a.tfrecords.gz": lambda images: gzip.compress(examples(images), 1),
}


@pytest.fixture(scope="module")
def from_folders(faces, tmp_path_factory):
    return sorted((row["label"], row["image"]) for row in rows(build(faces, tmp_path_factory.mktemp("o"), **SMALL)))


@pytest.mark.parametrize("name", PACKERS)
def test_a_container_gives_the_rows_of_its_folders_from_disk_and_s3(
    images, from_folders, tmp_path, out, s3, name, monkeypatch
):
    monkeypatch.setattr(parquet, "_BLOCK_BYTES", 500_000)
    source = write(tmp_path / "in", {name: PACKERS[name](images), "README.md": b""})
    expected = stored(build(source, out, **SMALL))
    assert sorted((row["label"], row["image"]) for row in rows(out)) == from_folders
    assert all(row["key"].startswith(f"{name}#") for row in rows(out)) and prep.Dataset(out).manifest.passed_over == 1
    assert stored(build(s3.upload(source, "in"), tmp_path / "from-s3", **SMALL)) == expected
    shards(out)[3].unlink()
    assert stored(build(source, out, **SMALL)) == expected


@pytest.mark.parametrize("name", PACKERS)
@pytest.mark.parametrize("share", [0.01, 0.5, 0.8])
def test_a_cut_off_container_is_named(images, tmp_path, out, name, share):
    data = PACKERS[name](images[:20])
    with pytest.raises(prep.PrepError, match=f"{name} is cut off"):
        build(write(tmp_path / "in", {name: data[: int(len(data) * share)]}), out)


@settings(max_examples=150)
@given(st.sampled_from(list(PACKERS)), st.floats(0, 1, exclude_max=True), st.integers(1, 255))
def test_a_damaged_byte_never_crashes_the_job(name, where, flip):
    data = bytearray(
        PACKERS[name]([(i, swatch(i)) for i in range(3)]).rstrip(b"\0") + bytes(1500 * name.endswith(("tar", "TGZ")))
    )
    data[int(where * len(data))] ^= flip
    with tempfile.TemporaryDirectory() as folder:
        try:
            assert prep.Dataset(
                build(write(f"{folder}/in", {name: bytes(data)}), Path(folder, "out"), width=8, height=8)
            )
        except prep.PrepError as error:
            assert folder in str(error) or name in str(error)


@pytest.mark.parametrize(("where", "flip"), [(5, 2), (115, 2), (288, 2), (487, 128), (1012, 1)])
def test_parquet_with_damaged_counts_names_or_types_is_named(tmp_path, out, where, flip):
    data = bytearray(PACKERS["a.parquet"]([(i, swatch(i)) for i in range(3)]))
    data[where] ^= flip
    with pytest.raises(prep.PrepError, match=r"a\.parquet is cut off, damaged"):
        build(write(tmp_path / "in", {"a.parquet": bytes(data)}), out, width=8, height=8)


def test_a_tar_cut_between_members_or_with_a_bad_header_is_not_taken_as_whole(tmp_path, out):
    data = tar({f"{i}.png": swatch(i) for i in range(3)})
    for spoilt in (data[:2048], data[:1024] + b"x" * 512 + data[1536:]):
        with pytest.raises(prep.PrepError, match="cut off, damaged"):
            build(write(tmp_path / "in", {"a.tar": spoilt}), out)
    joined = data + tar({"3.png": swatch(3)})
    assert len(rows(build(write(tmp_path / "in", {"a.tar": joined}), out))) == 4


def test_a_gzip_stream_is_unpacked_twice(images, tmp_path, out, monkeypatch):
    unpacked, real = [], gzip._GzipReader.read
    monkeypatch.setattr(
        gzip._GzipReader, "read", lambda self, size=-1: (unpacked.append(len(d := real(self, size))), d)[1]
    )
    build(write(tmp_path / "in", {"a.tgz": tar(in_folders(images), "w:gz")}), out, **SMALL)
    assert streams.compression(prep.storage.open_folder(tmp_path / "in"), "a.tgz") == ".gz"
    assert 1.9 < sum(unpacked) / len(tar(in_folders(images))) < 2.1


@pytest.mark.parametrize("pack", [tar, zipped])
def test_webdataset_files_are_carried_along(tmp_path, out, pack):
    files = {"a.cls": b"3\n", "a.jpg": swatch(1), "a.txt": "é cat".encode(), "b.input.png": swatch(2), "._a.jpg": b"x"}
    files |= {"c.jpg": swatch(3), "a.json": b'{"w": 1}', "b.cls": b"5", "other.npy": b""}
    build(
        write(tmp_path / "in", {f"s.{'tar' if pack is tar else 'zip'}": pack(files)}),
        out,
        order="source",
        max_rejects=1,
    )
    assert [(row["label"], row["txt"], row["json"]) for row in rows(out)] == [(3, "é cat", '{"w": 1}'), (5, "", "")]
    manifest = prep.Dataset(out).manifest
    assert (manifest.rejects, manifest.passed_over) == ({"no label": 1}, 2)


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_links_in_a_tar_are_their_targets(tmp_path, out, mode):
    links = [("b/hard.png", tarfile.LNKTYPE, "a/1.png"), ("b/soft.png", tarfile.SYMTYPE, "../a/1.png")]
    build(write(tmp_path / "in", {"x.tar": tar({"a/1.png": swatch(7), "a/2.png": swatch(9)}, mode, links)}), out)
    assert {key[6:]: image[0] for key, image in by_key(out, "image").items()} == {
        "a/1.png": 7,
        "a/2.png": 9,
        "b/hard.png": 7,
        "b/soft.png": 7,
    }


def test_splits_inside_an_archive_or_in_archives_names(tmp_path):
    train, val = {"a/1.png": swatch(1), "c/2.png": swatch(2)}, {"c/3.png": swatch(3)}
    inside = {
        f"set/{split}/{name}": data for split, files in (("train", train), ("val", val)) for name, data in files.items()
    }
    for i, files in enumerate(({"set.zip": zipped(inside)}, {"x_train-00.tar": tar(train), "x_val-00.tar": tar(val)})):
        out = build(write(tmp_path / f"in{i}", files), tmp_path / f"out{i}")
        assert list(by_key(out / "val").values()) == [1] and len(rows(out / "train")) == 2


def test_a_zip_member_that_fails_its_checksum_is_a_reject(tmp_path, out):
    data = zipped({"1.bmp": swatch(1), "2.png": swatch(2) + b"tail"}, zipfile.ZIP_STORED).replace(b"tail", b"fail")
    assert prep.Dataset(build(write(tmp_path / "in", {"a.zip": data}), out, max_rejects=1)).manifest.rejects == {
        "damaged": 1
    }


@pytest.mark.parametrize("asked", [None, "Food"])
def test_hugging_face_classes_keep_their_numbers(tmp_path, out, asked):
    features = {"info": {"features": {"food": {"names": ["z", "a", "m"], "_type": "ClassLabel"}}}}
    columns = {"image": [{"bytes": swatch(1), "path": "1.png"}, None], "food": [0, 1], "box": [[1, 2], []]}
    data = table(columns, {"huggingface": json.dumps(features)})
    build(
        write(tmp_path / "in", {f"data/{split}-00000-of-00001.parquet": data for split in ("train", "test")}),
        out,
        label_column=asked,
        max_rejects=1,
    )
    data = prep.Dataset(out / "test")
    assert (data.classes, data[0]["label"], data[0]["box"].tolist(), data.manifest.rejects) == (
        ["z", "a", "m"],
        0,
        [1, 2],
        {"empty": 1},
    )


def test_two_image_columns_are_a_question(tmp_path, out):
    source = write(tmp_path / "in", {"a.parquet": table({"left": [swatch(1)], "right": [swatch(2)]})})
    with pytest.raises(prep.PrepError, match="--image-column"):
        build(source, out)
    assert rows(build(source, out, image_column="right"))[0]["image"][0] == 2


values = st.integers(-(2**63), 2**63 - 1) | st.floats(width=32, allow_nan=False) | st.binary(max_size=20)


@given(st.dictionaries(st.text(max_size=5), values, max_size=4))
def test_any_example_reads_back(features):
    found = tf_example.features(tfrecord([features])[12:])
    assert {name: value[0] for name, value in found.items()} == features


def test_tfrecord_tensors_features_and_checksums(tmp_path, out):
    pixels = noise(3, 5, 6)
    records = [tfrecord([{"image": p, "label": f"c{i}", "w": 0.5, "box": [1.0] * i}]) for i, p in enumerate(pixels)]
    records[1] = records[1].replace(pixels[1].tobytes(), pixels[0].tobytes())
    data = prep.Dataset(
        build(write(tmp_path / "in", {"a.tfrec": b"".join(records)}), out, order="source", max_rejects=1)
    )
    assert [(row["key"], data.classes[row["label"]], row["w"]) for row in data] == [
        ("a.tfrec#0", "c0", 0.5),
        ("a.tfrec#2", "c2", 0.5),
    ]
    assert np.array_equal(data[1]["image"], pixels[2][..., None]) and data.manifest.rejects == {"damaged": 1}


@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 9), st.sampled_from([bytes, gzip.compress]))
@settings(max_examples=12)
def test_idx_files_keep_their_order_and_make_splits(count, height, width, pack):
    pixels, labels = noise(count, height, width), noise(count) % 10
    files = {
        f"{split}-{kind}-ubyte.gz": pack(idx(array[:: 1 if split == "train" else -1].copy()))
        for split in ("train", "t10k")
        for kind, array in (("images-idx3", pixels), ("labels-idx1", labels))
    }
    with tempfile.TemporaryDirectory() as folder:
        out = build(
            write(f"{folder}/raw", files | {"train-images-idx3-ubyte": idx(pixels)}), Path(folder, "out"), shard_rows=4
        )
        assert [(row["label"], row["image"]) for row in rows(out / "train")] == list(
            zip(labels, map(bytes, pixels), strict=True)
        )
        assert [row["label"] for row in rows(out / "test")] == labels[::-1].tolist()


@pytest.mark.parametrize(
    ("images", "labels", "words"),
    [
        (idx(noise(4, 3, 3))[:-1], idx(noise(4)), "cut off"),
        (gzip.compress(idx(noise(4, 3, 3))[:-1]), idx(noise(4)), "cut off"),
        (idx(noise(4, 3, 3)), idx(noise(5)), "4 images, but .* 5 labels"),
        (b"<html>", idx(noise(4)), "not an IDX file"),
    ],
)
def test_bad_idx_files_are_named(tmp_path, out, images, labels, words):
    with pytest.raises(prep.PrepError, match=words):
        build(write(tmp_path / "in", {"a-images.idx3-ubyte": images, "a-labels.idx1-ubyte": labels}), out)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("archives/image1.tar", 4),
        ("archives/sample.tgz", 90),
        ("archives/images.parquet", 49),
        ("odd-images", 48),
        ("tfrecords/my_fashion_mnist.test.tfrecord-00000-of-00010", 1000),
    ],
)
def test_real_containers(real, out, name, count):
    assert len(rows(build(real / name, out, width=16, height=16, bits=16, max_rejects=0))) == count


def test_real_mnist(real, out):
    found = rows(build(real / "mnist/t10k-images-idx3-ubyte.gz", out))
    assert [row["label"] for row in found[:5]] == [7, 2, 1, 0, 4]
    assert (
        b"".join(row["image"] for row in found)
        == gzip.decompress((real / "mnist/t10k-images-idx3-ubyte.gz").read_bytes())[16:]
    )


def test_jpeg_output_opens_in_other_tools(faces, tmp_path, out):
    import datasets
    import duckdb
    import polars

    files = f"{build(faces, out, encoding='jpeg', **SMALL)}/*.parquet"
    assert duckdb.sql(f"select count(*), max(label) from '{files}'").fetchall() == [(240, 11)]
    assert polars.read_parquet(files).to_dicts() == rows(out)
    loaded = datasets.Dataset.from_parquet(files, cache_dir=str(tmp_path / "hf")).cast_column("image", datasets.Image())
    assert np.array_equal(loaded[5]["image"], prep.Dataset(out)[5]["image"])


def test_a_webdatasets_mask_is_no_sample_and_imagenets_archives_are_classes(tmp_path):
    masked = {"a.tar": tar({"0.jpg": swatch(1), "0.seg.png": swatch(2), "0.cls": b"4"})}
    assert by_key(build(write(tmp_path / "masked", masked), tmp_path / "a")) == {"a.tar#0.jpg": 4}
    per_class = {f"{name}.tar": tar({f"{name}_7.JPEG": swatch(1)}) for name in ("n01440764", "n01443537")}
    assert prep.Dataset(build(write(tmp_path / "in", per_class), tmp_path / "b")).classes == ["n01440764", "n01443537"]


def test_a_block_is_let_go_once_its_shards_are_read(images, tmp_path, out, monkeypatch):
    real, seen = parquet._opened, []

    def opened(*place):
        seen.append(sum(file.path.endswith("a.parquet") for file in psutil.Process().open_files()))
        return real(*place)

    monkeypatch.setattr(parquet, "_opened", opened)
    build(write(tmp_path / "in", {"a.parquet": PACKERS["a.parquet"](images)}), out, width=8, height=8, shard_rows=4)
    assert len(seen) > 30 and max(seen) <= 2 * local_engine._MOST_THREADS


@pytest.mark.parametrize("name", ["a.tar", "a.zip", "a.tfrecord"])
def test_a_small_container_on_s3_takes_few_requests(images, tmp_path, out, s3, proxy, name):
    source = s3.upload(write(tmp_path / "in", {name: PACKERS[name](images)}), "in")
    build(source, out, **SMALL)
    assert sum(name in path for _, path, _ in proxy.log) < 20 + len(shards(out))
