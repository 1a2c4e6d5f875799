"""Any container feeds any kernel that can use what it holds, and gives the rows that loose files would."""

import io
from functools import partial

import numpy as np
import pytest
from support import build, by_key, noise, rows, swatch, write
from test_containers import table, tar, zipped
from tf_writer import tfrecord

import prep
from prep.tools import made_faces

ARCHIVES = {"a.tar": tar, "a.tgz": partial(tar, mode="w:gz"), "a.zip": zipped}


def saved(save, *arrays, **named):
    save(buffer := io.BytesIO(), *arrays, **named)
    return buffer.getvalue()


def content(data):
    return {"content": data}


EPISODES = {f"states_and_ims/{n}/ims/{step}.png": swatch(9 * n + step) for n in range(11) for step in range(3)} | {
    f"obs_act_etc/{n}/data.npz": saved(np.savez, obs=noise(3, 2, seed=n)) for n in range(11)
}
CLOUDS = {f"{'ab'[n % 2]}/{n}.xyz": saved(np.savetxt, noise(9, 3, seed=n)) for n in range(5)} | {
    "a/0.normals": saved(np.savetxt, noise(9, 3)),
    "b/9.npy": saved(np.save, noise(7, 3)),
}
SOUNDS = {f"{'ab'[n % 2]}/{n}.WAV": bytes([n]) * n for n in range(1, 6)}
KINDS = {
    "episodes": (EPISODES, prep.Episodes()),
    "points": (CLOUDS, prep.Points()),
    "custom": (SOUNDS, prep.Custom(content, suffixes=".wav")),
}


@pytest.mark.parametrize("name", ARCHIVES)
@pytest.mark.parametrize("kind", KINDS)
def test_an_archive_gives_the_rows_and_splits_of_its_folders(tmp_path, out, name, kind):
    files, kernel = KINDS[kind]
    files = {f"{split}/{path}": data for split in ("train", "val") for path, data in files.items()} | {"README.md": b""}
    loose = build(write(tmp_path / "loose", files), tmp_path / "expected", kernel)
    build(write(tmp_path / "in", {name: ARCHIVES[name](files)}), out, kernel, shard_rows=2)
    for split in ("train", "val"):
        expected = {f"{name}#{row['key']}": row | {"key": ""} for row in rows(loose / split)}
        assert {row["key"]: row | {"key": ""} for row in rows(out / split)} == expected
        assert kind != "episodes" or list(by_key(out / split, "key")) == list(expected)
    assert prep.Dataset(out / "train").manifest.passed_over == 1


def test_archives_that_use_the_same_names_hold_different_episodes(tmp_path, out):
    short = {name: data for name, data in EPISODES.items() if name != "states_and_ims/4/ims/1.png"}
    build(write(tmp_path / "in", {"a.tar": tar(EPISODES), "b.tar": tar(short)}), out, prep.Episodes())
    assert len(rows(out)) == 21 and prep.Dataset(out).manifest.rejects == {"missing step": 1}


def test_an_episodes_frames_may_be_in_another_archive(tmp_path, out):
    halves = {f"{end}.zip": zipped({n: d for n, d in EPISODES.items() if n.endswith(end)}) for end in ("npz", "png")}
    assert prep.Dataset(build(write(tmp_path / "in", halves), out, prep.Episodes()))[0]["frames"].shape == (3, 8, 8, 3)


def test_an_archive_is_a_sample_only_when_that_is_asked_for(tmp_path):
    source = write(tmp_path / "in", {"a.tar": (whole := tar({"1.wav": b"one", "1.cls": b"7"}))})

    def contents(name, suffixes=(), **settings):
        return by_key(build(source, tmp_path / name, prep.Custom(content, suffixes), **settings), "content")

    assert contents("a", ".tar") == contents("b", layout="folders") == {"a.tar": whole}
    assert contents("c") == {"a.tar#1.wav": b"one", "a.tar#1.cls": b"7"}
    assert contents("d", ".wav") == {"a.tar#1.wav": b"one"} and by_key(tmp_path / "d") == {"a.tar#1.wav": 7}
    write(source, {"2.wav": b"two"})
    assert contents("e", ".wav", layout="folders") == {"2.wav": b"two"}
    for suffixes in ((), ".wav"):
        with pytest.raises(prep.PrepError, match=r"(?s)--layout folders .*--layout tar"):
            contents("f", suffixes)


@pytest.mark.parametrize("layout", ["parquet", "tfrecord", "recordio", "list"])
def test_a_tables_cells_feed_a_function(tmp_path, out, layout):
    cells = [(n, bytes([255, n]) * 99) for n in range(3)]
    files = {
        "parquet": {"a.parquet": table({"label": [0, 1, 2], "audio": [{"bytes": data} for _, data in cells]})},
        "tfrecord": {"a.tfrecord": tfrecord({"audio": data, "label": n, "note": "x"} for n, data in cells)},
        "list": {"a.csv": "audio,label\n0.wav,0\n1.wav,1\n2.wav,2"} | {f"{n}.wav": data for n, data in cells},
    }
    source = write(tmp_path / "in", files.get(layout, {}))
    if layout == "recordio":
        made_faces.write_recordio(source, cells)
    settings = {"image_column": "audio"} if layout == "list" else {"layout": layout}
    build(source, out, prep.Custom(content), **settings)
    assert sorted((row["label"], row["content"]) for row in rows(out)) == cells
    build(source, tmp_path / "own", prep.Custom(lambda data: {"label": 5 + data[1]}), **settings)
    assert sorted(by_key(tmp_path / "own").values()) == [5, 6, 7]
    with pytest.raises(prep.PrepError, match="suffixes"):
        build(source, tmp_path / "other", prep.Custom(content, ".wav"), **settings)
