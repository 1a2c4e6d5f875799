"""Named arrays of point clouds, from LAS, folders of arrays and the user's reader, and the samplers that give them."""

import io
from contextlib import suppress

import laspy
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree
from support import build, write
from test_episodes import npz, reasons
from test_points import text
from test_videos import archive

import prep
from prep.sources.formats.las import read_las


def cloud(count, seed=0):
    return np.random.default_rng(seed).normal(size=(count, 3)).astype(np.float32)


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def las(count, compressed=False):
    data = laspy.create(point_format=3)
    data.header.scales, data.header.offsets = [0.001] * 3, [500_000, 4_000_000, 0]
    data.x, data.y, data.z = (cloud(count) * 10 + data.header.offsets).T
    data.red, data.gps_time = np.arange(count) * 50, 3e8 + np.arange(count) / 1000
    data.classification = np.arange(count) % 7
    data.write(file := io.BytesIO(), do_compress=compressed)
    return file.getvalue()


def check_las(row, path):
    theirs, order = laspy.read(path), np.argsort(row["index"])
    assert np.abs(row["points"][order] + row["origin"] - theirs.xyz).max() < 1e-3
    assert np.array_equal(row["colors"][order, 0], theirs.red) and row["colors"].dtype == np.uint16
    for name in ("gps_time", "classification", "intensity"):
        assert np.array_equal(row[name][order], theirs[name]) and row[name].dtype == np.asarray(theirs[name]).dtype


def test_las_and_laz_keep_their_dimensions_and_types(tmp_path, out):
    files = {"a.las": las(900), "b.LAZ": las(700, True), "c.las": las(900)[:-34], "d.laz": las(700, True)[:2000]}
    data = prep.Dataset(build(write(tmp_path / "in", files), out, prep.Points(), max_rejects=1))
    for row in data:
        check_las(row, tmp_path / "in" / row["key"])
    assert {key: why.partition(":")[0] for key, why in reasons(out).items()} == {"c.las": "cut off", "d.laz": "damaged"}
    (batch,) = data.batches(8, sample=prep.Patches(k=20, per_shape=4))
    assert np.array_equal(batch["gps_time"], 3e8 + batch["index"] / 1000)
    assert np.array_equal(batch["classification"], batch["index"] % 7)


@pytest.mark.parametrize("name", ["simple.las", "simple.laz"])
def test_real_las(real, out, name):
    check_las(prep.Dataset(build(real / "points" / name, out, prep.Points()))[0], real / "points" / name)


@settings(max_examples=200)
@given(st.booleans(), st.lists(st.tuples(st.integers(0, 500), st.integers(0, 255)), min_size=1, max_size=3))
def test_any_damage_to_a_las_file_is_read_or_rejected(compressed, changes):
    data = bytearray(las(30, compressed))
    for at, value in changes:
        data[at] = value
    with suppress(prep.Reject), np.errstate(all="ignore"):
        assert read_las(bytes(data))["points"].shape[1] == 3


@pytest.mark.parametrize("kind", ["folders", "tar"])
def test_a_folder_of_arrays_is_one_cloud(tmp_path, out, kind):
    def scene(seed):
        points = cloud(50, seed)
        arrays = {"coord": points, "color": np.abs(points * 40).astype(np.uint8), "normal": -points}
        return arrays | {"segment": np.arange(50, dtype=np.int16) - 1}

    homes = ["train/scene0", "train/scene1", "val/scene2"]
    files = {f"{home}/{name}.npy": npy(own) for seed, home in enumerate(homes) for name, own in scene(seed).items()}
    build(write(tmp_path / "in", files if kind == "folders" else archive(kind, files)), out, prep.Points())
    rows = sorted([*prep.Dataset(out / "train"), *prep.Dataset(out / "val")], key=lambda row: row["key"])
    assert [row["key"].rpartition("#")[2] for row in rows] == homes and "label" not in rows[0]
    for seed, row in enumerate(rows):
        for ours, theirs in zip(("points", "colors", "normals", "segment"), scene(seed).values(), strict=True):
            assert np.array_equal(row[ours], theirs[row["index"]]) and row[ours].dtype == theirs.dtype


def test_the_users_reader_and_arrays_that_come_later(tmp_path, out, capsys):
    def read(file):
        if not file:
            raise prep.Reject("blank")
        return dict(np.load(io.BytesIO(file)))

    files = {
        f"{n}.npz": npz({"points": cloud(9, n), "label": np.arange(9), "seen": np.ones(9, bool)}) for n in range(6)
    }
    files |= {"7.npz": npz({"points": cloud(9), "late": np.arange(9)}), "8.npz": b"", "notes.txt": "passed over"}
    data = prep.Dataset(build(write(tmp_path / "in", files), out, prep.Points(read=read, suffixes=".npz")))
    assert data["0.npz"]["seen"].dtype == bool and np.array_equal(data["1.npz"]["point_label"], data["1.npz"]["index"])
    assert np.array_equal(data["7.npz"]["extra"][:, 0], data["7.npz"]["index"]) and reasons(out) == {"8.npz": "blank: "}
    assert "in extra late" in capsys.readouterr().out
    with pytest.warns(UserWarning, match="no batch has it") as caught:
        data.batches(2, sample=prep.Patches(k=3))
    assert len(caught) == 3
    with pytest.raises(prep.PrepError, match="read must give the coordinates as points, and gave xyz"):
        build(tmp_path / "in", tmp_path / "b", prep.Points(read=lambda file: {"xyz": np.ones((2, 3))}))


def test_extra_columns_come_with_a_patch(tmp_path, out):
    table = np.hstack([cloud(60), np.arange(120).reshape(60, 2)])
    build(write(tmp_path / "in", {"a.xyz": text(table)}), out, prep.Points())
    (batch,) = prep.Dataset(out).batches(5, sample=prep.Patches(k=9, per_shape=5))
    assert np.array_equal(batch["extra"], table[batch["index"], 3:])


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    clouds = [cloud(1), cloud(37), cloud(1500) ** 3, np.round(cloud(800)), cloud(1000) * [1, 1, 0]]
    folder = tmp_path_factory.mktemp("clouds")
    source = write(folder / "in", {f"{n}.npy": npy(own.astype(np.float32)) for n, own in enumerate(clouds)})
    return prep.Dataset(build(source, folder / "out", prep.Points(), order="source")), clouds


@pytest.mark.parametrize("k", [1, 2, 5, 37, 128, 700])
def test_cover_reaches_every_point_so_that_predictions_go_back(shapes, k):
    data, clouds = shapes
    sums, votes, nearest = [np.zeros_like(own) for own in clouds], [np.zeros(len(own)) for own in clouds], []
    for batch in data.batches(64, sample=prep.Patches(k=k, cover=True)):
        for shape, index, count, points, scale in zip(
            *map(batch.get, ("shape", "index", "count", "points", "scale")), strict=True
        ):
            own, index = clouds[shape], index[:count]
            assert len(set(index)) == min(k, len(own)) and np.linalg.norm(points, axis=1).max() < 1.0001
            sums[shape][index] += points[:count] * scale + own[index[0]]
            votes[shape][index] += 1
            nearest += [np.isin(index, KDTree(own).query(own[index[0]], k)[1]).mean()] if shape == 4 and k > 99 else []
    assert all(np.allclose(s / v[:, None], own, atol=1e-3) for s, v, own in zip(sums, votes, clouds, strict=True))
    assert votes[2].mean() <= 4 and (k < 99 or np.mean(nearest) >= 0.9)


def test_random_points_are_distinct_even_and_new_each_epoch(shapes):
    data, clouds = shapes
    batches, seen = data.batches(5, sample=prep.RandomPoints(100), shuffle=False), np.zeros(1000)
    for _ in range(200):
        (batch,) = batches
        for own, points, index, count in zip(clouds, batch["points"], batch["index"], batch["count"], strict=True):
            assert np.array_equal(points, own[index].astype(np.float32)) and len(set(index[:count])) == count == min(
                100, len(own)
            )
        seen[batch["index"][4]] += 1
    assert seen.min() > 4 and 3 < seen.std() < 5.5


@pytest.mark.parametrize("kind", ["folders", "zip"])
def test_modelnet_with_a_readme_among_its_shapes(tmp_path, out, kind):
    files = {f"{name}/{name}_{n:04}.txt": text(cloud(9, n)) for name in ("bed", "cup") for n in range(18)}
    files = {name: own.encode() if isinstance(own, str) else own for name, own in files.items()}
    files["bed/README.txt"] = b"Beds."
    data = prep.Dataset(
        build(write(tmp_path / "in", files if kind == "folders" else archive(kind, files)), out, prep.Points())
    )
    assert (len(data), data.classes, data.manifest.rejects) == (36, ["bed", "cup"], {})
    with pytest.raises(prep.PrepError, match=r"36 files such as bed/bed_0000\.txt look like clouds"):
        build(write(tmp_path / "stray", files | {"a.xyz": text(cloud(9))}), tmp_path / "b", prep.Points())
