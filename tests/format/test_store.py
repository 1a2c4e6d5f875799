"""What is written, judged by other libraries."""

import json
import math
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import SMALL, build, by_key, encoded, noise, opened, rows, shards, stored, write

import prep
from prep.fields import KEY, LABEL, Array, Binary
from prep.format import shard as shard_files
from prep.prepare.plan.assign_shards import batch_rows, cut_batches
from prep.sources.input import File
from prep.sources.samples import Samples
from prep.sources.source import ScanResult


def written(name, columns, values, account):
    sizes = np.sum([column.stored_bytes(own) for column, own in zip(columns, values, strict=True)], 0, np.int64)

    def arrays(rows):
        return [column.to_arrow(own[rows]) for column, own in zip(columns, values, strict=True)]

    return shard_files.write_shard(name, columns, sizes, arrays, account)


def users_pixels(path):
    return np.asarray(Image.open(path).resize((96, 112)))


def test_raw_holds_the_users_pixels(faces, out):
    for key, image in by_key(build(faces, out, width=96, height=112), "image").items():
        assert image == users_pixels(faces / key).tobytes()
    assert pq.read_schema(shards(out)[0]).types == [pa.binary(96 * 112 * 3), *[pa.int64()] * 3, pa.string()]


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_floats_are_the_users_tensors(faces, out, dtype):
    build(faces, out, width=96, height=112, dtype=dtype, mean=0.5, std=128 / 255)
    for key, image in by_key(out, "image").items():
        assert image == ((users_pixels(faces / key) - 127.5) / 128).transpose(2, 0, 1).astype(dtype).tobytes()


def test_jpeg_is_as_good_and_as_small_as_pillows_and_the_psnr_is_true(faces, out, capsys):
    errors = []
    for key, data in by_key(build(faces, out, width=96, height=112, encoding="jpeg", shard_rows=10), "image").items():
        exact = users_pixels(faces / key)
        pillows = encoded(exact, "JPEG", quality=90)
        ours, theirs = (np.square(np.asarray(opened(jpeg), float) - exact).mean() for jpeg in (data, pillows))
        assert ours < 1.05 * theirs and len(data) < 1.02 * len(pillows)
        errors.append(ours)
    said = float(capsys.readouterr().out.split("PSNR")[1].split()[0])
    assert said == pytest.approx(10 * math.log10(255**2 / np.mean(errors)), abs=0.5)


def test_grey_is_repeated_and_only_faithful_bytes_are_kept(tmp_path, out):
    exif = Image.Exif()
    exif[0x0112] = 3
    files = {
        "plain.jpg": encoded(noise(16, 16, 3), "JPEG"),
        "grey.jpg": encoded(noise(16, 16), "JPEG"),
        "turned.jpg": encoded(noise(16, 16, 3), "JPEG", exif=exif),
    }
    kept = by_key(build(write(tmp_path / "in", files), out, encoding="jpeg"), "image")
    assert [kept[name] == data for name, data in files.items()] == [True, False, False]
    assert opened(kept["grey.jpg"]).mode == "RGB"


def test_the_same_input_gives_the_same_bytes_from_s3_and_another_seed_does_not(faces, records, tmp_path, s3):
    for source in (faces, records):
        local = stored(build(source, tmp_path / source.name, **SMALL))
        build(s3.upload(source, source.name), f"{s3.uri}/out/{source.name}", **SMALL)
        assert stored(s3.download(f"out/{source.name}", tmp_path / "copy" / source.name)) == local
    assert list(by_key(build(records, tmp_path / "seed", seed=1, **SMALL))) != list(by_key(tmp_path / records.name))


def test_state_is_json_and_nothing_in_it_passes_for_parquet(prepared):
    manifest = json.loads((prepared / "_prep/manifest.json").read_text())
    assert (manifest["format_version"], manifest["rows"], manifest["columns"][0]["mean"]) == (2, 240, [0.5] * 3)
    assert [shard["name"] for shard in manifest["shards"]] == [path.name for path in shards(prepared)]
    assert not list((prepared / "_prep").rglob("*.parquet"))


@given(st.lists(st.tuples(st.binary(max_size=300), st.binary(min_size=3, max_size=3), st.integers(-9, 9), st.text())))
def test_the_index_points_at_every_value(values):
    columns = (Binary("a"), Array("b", "uint8", (3,)), LABEL, KEY)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shard_files, "GROUP_BYTES", 500)
        data = written(
            "name", columns, list(zip(*values, strict=True)) or [()] * 4, shard_files.Account([], {}, 0, {}, 1)
        )
    assert [tuple(row.values()) for row in pq.read_table(pa.BufferReader(data)).to_pylist()] == values
    receipt, index = shard_files.describe_shard("name", data, columns)
    starts = [group.offset for group in receipt.shard.groups for _ in range(group.rows)]
    for row, start, entry in zip(
        values, starts, np.frombuffer(index, "<u4", 9 * len(values)).reshape(-1, 9).tolist(), strict=True
    ):
        found = [
            bytes(data[start + at : start + at + size]) for at, size in zip(entry[:-1:2], entry[1::2], strict=True)
        ]
        assert (columns[0].decode(found[0]), columns[3].decode(found[3])) == row[::3]
        assert found[1:3] == [row[1], row[2].to_bytes(8, "little", signed=True)]


def test_a_shard_of_many_tiny_rows_reads_back():
    columns, count = (LABEL, KEY), 50_000
    data = written("name", columns, [range(count), list(map(str, range(count)))], shard_files.Account([], {}, 0, {}, 1))
    receipt, index = shard_files.describe_shard("name", data, columns)
    starts = np.repeat(*zip(*[(group.offset, group.rows) for group in receipt.shard.groups], strict=True))
    places = starts + np.frombuffer(index, "<u4", 5 * count)[::5]
    assert [int.from_bytes(data[at : at + 8], "little") for at in places] == list(range(count))


def packed(count, size=8000):
    numbers = np.arange(count)
    return ScanResult(Samples.packed(File("a", 0, 0), numbers * size, np.full(count, size), numbers), pa.table({}))


@given(st.integers(1, 9000), st.integers(20, 3000), st.none() | st.integers(0, 9), st.sampled_from([0, 7, 500, None]))
def test_every_sample_is_dealt_once(count, rows, seed, block):
    found = packed(count)
    blocks = pa.chunked_array([np.arange(count) // block]) if block else None
    samples = replace(found.samples, blocks=blocks, members=None if block is None else found.samples.members)
    dealt = [own for own, _ in cut_batches(replace(found, samples=samples), rows, seed)]
    assert sorted(offset // 8000 for own in dealt for offset in own.offsets.to_pylist()) == list(range(count))
    assert all(len(own) <= rows for own in dealt)
    assert seed is None or all(sorted(own.positions.to_pylist()) == list(range(len(own))) for own in dealt)


def test_shards_are_sized_in_bytes():
    for side, count in ((96, 17_000_000), (1024, 100_000)):
        size = batch_rows(packed(count, 800), prep.Images(width=side, height=side).resolve(iter(()))) * side * side * 3
        assert 120e6 < size < 140e6


def test_a_shard_with_no_rows_is_harmless(tmp_path, out):
    build(write(tmp_path / "in", {"1.png": b"", "2.png": encoded(noise(4, 4, 3))}), out, shard_rows=1, max_rejects=1)
    assert [row["key"] for row in rows(out)] == [row["key"] for row in prep.Dataset(out)] == ["2.png"]
    assert [len(batch["image"]) for batch in prep.Dataset(out).batches(4, shuffle=True)] == [1]


def test_a_small_shard_has_several_row_groups_to_shuffle():
    data = written("name", (Binary("a"),), [[bytes(5000)] * 2400], shard_files.Account([], {}, 0, {}, 1))
    assert pq.ParquetFile(pa.BufferReader(data)).num_row_groups == 8


def with_writer_settings(monkeypatch, defaults=None, forced=None):
    real = pq.ParquetWriter
    monkeypatch.setattr(
        pq, "ParquetWriter", lambda *given, **named: real(*given, **(defaults or {}) | named | (forced or {}))
    )


@pytest.mark.parametrize("encoding", ["raw", "jpeg"])
def test_the_bytes_do_not_rest_on_arrows_default_page_size(faces, tmp_path, out, monkeypatch, encoding):
    expected = stored(build(faces, tmp_path / "usual", encoding=encoding, **SMALL))
    with_writer_settings(monkeypatch, defaults={"max_rows_per_page": 10, "write_batch_size": 4, "data_page_size": 99})
    assert stored(build(faces, out, encoding=encoding, **SMALL)) == expected


@pytest.mark.parametrize("encoding", ["raw", "jpeg"])
def test_an_index_that_misses_the_values_is_neither_published_nor_verified(faces, out, monkeypatch, encoding):
    with_writer_settings(monkeypatch, forced={"max_rows_per_page": 10})
    with pytest.raises(prep.PrepError, match="one page to a column chunk"):
        build(faces, out, encoding=encoding, **SMALL)
    assert not shards(out)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shard_files, "_same_values", lambda *_: True)
        build(faces, out, encoding=encoding, **SMALL)
    assert "its index leads to other values" in prep.verify(out).damage[0]


@given(st.data())
def test_any_changed_byte_or_name_breaks_a_shards_seal(data):
    text = data.draw(st.sampled_from(["", "prep-seal:" + "0" * 16]))
    account = shard_files.Account([shard_files.Rejected(text, text, text)], {}, 0, {}, 1)
    file = bytearray(written("name", (LABEL, KEY), [[1, 2], [text, "b"]], account))
    assert shard_files.is_sealed("name", file) and not shard_files.is_sealed("other", file)
    at = data.draw(st.integers(0, len(file) - 1))
    assert not shard_files.is_sealed("name", file[:at])
    file[at] ^= data.draw(st.integers(1, 255))
    assert not shard_files.is_sealed("name", file)
