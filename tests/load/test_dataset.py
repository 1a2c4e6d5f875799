import json
import pickle
import shutil

import numpy as np
import pytest
import torch
from support import SMALL, build, opened, python, rows, shards, swatch, write

import prep


def pixels(value):
    return np.frombuffer(value, np.uint8).reshape(32, 24, 3) if len(value) == 32 * 24 * 3 else np.asarray(opened(value))


def assert_same(data, output, positions=range(240)):
    expected = rows(output)
    for i in positions:
        row = data[i]
        assert (row["key"], row["label"]) == (expected[i]["key"], expected[i]["label"])
        assert np.array_equal(row["image"], pixels(expected[i]["image"])) and row["image"].flags.writeable


def test_rows_are_what_pyarrow_and_pillow_read(prepared):
    data = prep.Dataset(prepared)
    assert (len(data), data.num_classes, data.classes[10]) == (240, 12, "id_10")
    assert_same(data, prepared, [*range(240), -1, np.int64(3), torch.tensor(4)])
    assert_same(pickle.loads(pickle.dumps(data)), prepared, [7])
    with pytest.raises(IndexError):
        data[240]


def test_look_up_by_key(prepared):
    data = prep.Dataset(prepared)
    assert [data.index(row["key"]) for row in rows(prepared)] == list(range(240))
    assert data["id_3/61.jpg"]["label"] == 3 and "id_3/61.jpg" in data and "id_3/0.jpg" not in data
    with pytest.raises(KeyError, match="no row with the key 'nope'"):
        data["nope"]


@pytest.mark.parametrize("cache_bytes", [0, 10**9])
def test_rows_from_s3_cost_only_themselves_unless_all_fit_in_the_cache(prepared, s3, proxy, cache_bytes):
    data = prep.Dataset(s3.upload(prepared, "d"), cache_bytes=cache_bytes)
    read = [path.rpartition("/")[2] for method, path, _ in proxy.log if method == "GET"]
    assert read == ["manifest.json", "00001.json", "classes.json"]
    assert_same(data, prepared, [0, 100, 239])
    assert (proxy.fetched() < 3 * 2400) == (cache_bytes == 0)
    assert data["id_3/61.jpg"]["label"] == 3


@pytest.mark.parametrize(("start", "on_s3"), [("fork", False), ("fork", True), ("spawn", True)])
def test_a_stock_dataloader_with_any_sampler(prepared, s3, start, on_s3):
    data = prep.Dataset(s3.upload(prepared, "d") if on_s3 else prepared)
    assert data[0]["key"]  # Whatever reading opens is open before the fork.
    sampler = [5, 200, 5, 77, 131, 239]
    loader = torch.utils.data.DataLoader(
        data, 2, sampler=sampler, num_workers=1, multiprocessing_context=start, timeout=60
    )
    assert [key for batch in loader for key in batch["key"]] == [rows(prepared)[i]["key"] for i in sampler]


def test_numpy_batches_are_the_rows_stacked(prepared):
    data, expected = prep.Dataset(prepared), rows(prepared)
    batches = list(data.batches(100, key=True))
    assert [key for batch in batches for key in batch["key"]] == [row["key"] for row in expected]
    images = np.concatenate([batch["image"] for batch in batches])
    assert np.array_equal(images, [pixels(row["image"]) for row in expected])
    (floats,) = data.batches(240, dtype=np.float32, workers=0)
    assert np.array_equal(floats["image"], (images - 127.5) / 128) and floats["image"].dtype == np.float32


def test_reading_imports_neither_ray_nor_torch(prepared):
    script = "import prep, sys; d = prep.Dataset(sys.argv[1]); d[0]; list(d.batches(9)); prep.decoder(sys.argv[1])"
    assert python("-c", f"{script}; print({{'ray', 'torch'}} & set(sys.modules))", prepared) == "set()\n"


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 3] ^= 4
    path.write_bytes(data)


@pytest.mark.parametrize("on_s3", [False, True])
@pytest.mark.parametrize("most_lookups", [2, 100])
@pytest.mark.parametrize("spoil", [lambda path: path.unlink(), lambda path: path.write_bytes(b"PAR1")])
@pytest.mark.parametrize("pattern", ["part-00003*", "_prep/index/part-00003*"])
def test_a_missing_or_cut_off_file_is_named_on_opening(
    faces, out, s3, monkeypatch, pattern, spoil, most_lookups, on_s3
):
    monkeypatch.setattr("prep.load.read.shard_reader._MOST_LOOKUPS", most_lookups)
    spoil(file := next(build(faces, out, **SMALL).glob(pattern)))
    with pytest.raises(prep.PrepError, match=file.name):
        prep.Dataset(s3.upload(out, "d") if on_s3 else out)


def test_a_reader_that_may_not_list_still_opens(prepared, s3, proxy, monkeypatch):
    monkeypatch.setattr("prep.load.read.shard_reader._MOST_LOOKUPS", 2)
    proxy.fault = lambda _, path, __: "denied" if "list-type" in path else None
    assert len(prep.Dataset(s3.upload(prepared, "d"))) == 240


def test_an_open_data_set_keeps_its_own_class_names(tmp_path, out):
    source = write(tmp_path / "in", {"cat/1.png": swatch(1), "dog/2.png": swatch(2)})
    data = prep.Dataset(build(source, out))
    build(write(source, {"ant/3.png": swatch(3)}), out, overwrite=True)
    assert data.classes == ["cat", "dog"]


@pytest.mark.parametrize("on_s3", [False, True])
@pytest.mark.parametrize("spoil", [flip_a_bit, lambda path: path.unlink(), lambda path: path.write_bytes(b"PAR1")])
def test_a_shard_that_is_damaged_or_lost_later_is_named(prepared, out, s3, spoil, on_s3):
    shard = shards(shutil.copytree(prepared, out))[3]
    data = prep.Dataset(s3.upload(out, "d") if on_s3 else out, cache_bytes=0)
    spoil(shard)
    s3.client.delete_object(Bucket=s3.name, Key=f"d/{shard.name}")
    s3.upload(out, "d")
    for rows_or_batches in (data, data.batches(50, workers=0)):
        with pytest.raises(prep.PrepError, match=shard.name):
            list(rows_or_batches)


def test_what_is_not_a_finished_data_set_says_what_it_is(faces, tmp_path, out):
    manifest = build(faces, out, **SMALL) / "_prep/manifest.json"

    def refusal(uri=out):
        with pytest.raises(prep.PrepError) as caught:
            prep.Dataset(uri)
        return str(caught.value)

    manifest.write_text(json.dumps({"format_version": 3, "all": "new"}))
    assert "format version 3" in refusal()
    manifest.write_text("{")
    assert "manifest.json is damaged" in refusal()
    manifest.unlink()
    (out / "_prep/versions/00001.json").unlink()
    write(out, {"INCOMPLETE-rerun-the-job.parquet": b""})
    assert f"{out} is unfinished" in refusal()
    assert "does not exist" in refusal(tmp_path / "no")
    assert "not a data set" in refusal(faces)


@pytest.mark.parametrize("spoil", [lambda path: path.unlink(), lambda path: path.rename(path.with_name("x.parquet"))])
def test_the_decoder_notices_what_ray_would_not(prepared, out, spoil):
    spoil(shard := shards(shutil.copytree(prepared, out))[3])
    with pytest.raises(prep.PrepError, match=shard.name):
        prep.decoder(out)
