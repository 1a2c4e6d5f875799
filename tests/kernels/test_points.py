import contextlib
import io
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree
from support import ROOT, build, python, rows, write
from test_episodes import reasons

import prep
from prep.ops import kd_tree
from prep.ops.neighbours import find_patches
from prep.sources.formats.ply import read_ply
from prep.sources.formats.point_text import read_numbers


def sphere(count, seed=0):
    normals = np.random.default_rng(seed).normal(size=(count, 3))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    return (normals * (seed + 1) + seed).astype(np.float32), normals.astype(np.float32)


def text(values):
    return "".join(" ".join(map(repr, row)) + "\n" for row in np.asarray(values).reshape(len(values), -1).tolist())


def npy(values):
    buffer = io.BytesIO()
    np.save(buffer, values)
    return buffer.getvalue()


def ply(points, format):
    colors = np.arange(points.size).reshape(-1, 3) % 256
    header = f"ply\nformat {format} 1.0\ncomment x\nelement camera 1\nproperty short f\nelement vertex {len(points)}\n"
    header += "".join(
        f"property {kind} {name}\n"
        for kind, names in (("double", "x y z"), ("uchar", "red green blue"))
        for name in names.split()
    )
    header += "element face 1\nproperty list uchar int vertex_indices\nend_header\n"
    if format == "ascii":
        return (
            header
            + "5\n"
            + "".join(f"{text([p]).strip()} {text([c])}" for p, c in zip(points, colors, strict=True))
            + "3 0 0 0\n"
        ).encode()
    vertices = np.empty(len(points), [("p", "<>"["big" in format] + "f8", 3), ("c", "u1", 3)])
    vertices["p"], vertices["c"] = points, colors
    return header.encode() + b"\5\5" + vertices.tobytes() + b"\3" + bytes(12)


SHAPES = [sphere(count, seed) for seed, count in enumerate([3000, 1500, 40])]
PIDX = [[7, 2999, 7, 0], [5], [39, 1]]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    files = {"all.txt": "s0\r\ns1.xyz\r\n\r\nS2\r\n", "two.txt": "s2\ns0", "s0.xyz.npy": npy(SHAPES[0][0])}
    for i, (points, normals) in enumerate(SHAPES):
        files |= {
            f"s{i}.xyz": text(points),
            f"s{i}.normals": text(normals),
            f"s{i}.curv": text(points[:, :2]),
            f"s{i}.pidx": text(PIDX[i]),
        }
    return write(tmp_path_factory.mktemp("shapes"), files)


@pytest.fixture(scope="module")
def clouds(source, tmp_path_factory):
    return build(source / "all.txt", tmp_path_factory.mktemp("clouds"), prep.Points(), shard_rows=2)


def patches(data, batch_size=16, shuffle=True, **options):
    return prep.Loader(data, batch_size, shuffle, sample=prep.Patches(**{"per_shape": 20} | options))


def each(batches):
    return [
        {name: value[i].numpy() for name, value in batch.items()}
        for batch in batches
        for i in range(len(batch["count"]))
    ]


@settings(max_examples=200)
@given(st.integers(1, 900), st.integers(1, 300), st.sampled_from([1, 3, 10**6]), st.integers(0, 3), st.booleans())
def test_neighbours_are_scipys_even_among_ties_and_flat_clouds(count, k, levels, flat_axes, by_radius):
    points = np.random.default_rng(count).integers(0, levels, (count, 3)).astype(np.float32) / levels
    points[:, :flat_axes] = 0.5
    order, cuts, axes = kd_tree.build(points)
    points, centres, k = points[order], np.arange(0, count, 37), count if by_radius else k
    trees = np.tile([points.ctypes.data, cuts.ctypes.data, axes.ctypes.data, count, len(cuts)], (len(centres), 1))
    chosen, counts, _, _ = find_patches(
        trees,
        centres,
        np.zeros((len(centres), 2), int),
        np.full(len(centres), 0.3 * by_radius),
        centres.astype(np.uint64),
        k,
    )
    assert sorted(order) == list(range(count))
    for centre, found, n in zip(centres, chosen, counts, strict=True):
        assert found[0] == centre and len(set(found[:n])) == n
        if by_radius:
            assert sorted(found[:n]) == sorted(KDTree(points).query_ball_point(points[centre], 0.3))
        else:
            expected = KDTree(points).query(points[centre], range(1, min(k, count) + 1))[0]
            assert np.allclose(
                np.linalg.norm(points[found[:n]].astype(float) - points[centre], axis=1), expected, 0, 1e-12
            )


def test_attributes_stay_aligned_and_indices_recoverable(clouds):
    for row, (points, normals), pidx in zip(prep.Dataset(clouds), SHAPES, PIDX, strict=True):
        assert sorted(row["index"]) == list(range(row["count"])) and row["index"][row["pidx"]].tolist() == pidx
        assert all(
            np.array_equal(row[n], v[row["index"]])
            for n, v in (("points", points), ("normals", normals), ("curv", points[:, :2]))
        )
        assert np.allclose(row["bounds"], [points.min(0), points.max(0)]) and not row["origin"].any()


def test_nearest_patches_are_scipys_centred_and_scaled(clouds):
    found = each(patches(clouds, k=50))
    assert sorted(p["shape"] for p in found) == [0] * 20 + [1] * 20 + [2] * 20
    assert len({(p["shape"].item(), p["index"][0]) for p in found}) == 60
    for patch in found:
        (points, normals), n = SHAPES[patch["shape"]], patch["count"]
        distances, index = KDTree(points).query(points[patch["index"][0]], min(50, len(points)))
        assert patch["index"].tolist() == index.tolist() + [-1] * (50 - n) and not patch["points"][n:].any()
        assert np.allclose(patch["points"][:n], (points[index] - points[index[0]]) / distances[-1], atol=1e-5)
        assert np.array_equal(patch["normals"][:n], normals[index])


@pytest.mark.parametrize("k", [10, 500])
def test_radius_patches_are_scipys_or_a_part_of_them(clouds, k):
    for patch in each(patches(clouds, k=k, radius=0.1)):
        points = SHAPES[patch["shape"]][0]
        radius = 0.1 * np.linalg.norm(np.ptp(points, axis=0))
        ball = KDTree(points).query_ball_point(points[patch["index"][0]], radius)
        assert len(set(patch["index"]) & set(ball)) == patch["count"] == min(k, len(ball))
        assert patch["scale"] == pytest.approx(radius, rel=1e-5)


def test_pca_turns_points_and_normals_alike(clouds):
    for plain, turned in zip(each(patches(clouds, k=30)), each(patches(clouds, k=30, pca=True)), strict=True):
        assert np.linalg.det(turned["rotation"]) == pytest.approx(1, abs=1e-4)
        assert all(
            np.allclose(plain[name] @ turned["rotation"], turned[name], atol=1e-5) for name in ("points", "normals")
        )
        spread = np.cov(turned["points"].T)
        assert np.allclose(spread, np.diag(np.sort(spread.diagonal())[::-1]), atol=1e-4)
        assert turned["shape"] == 2 or abs(turned["normals"][0, 2]) > 0.95


def test_pidx_centres_come_in_order(clouds):
    found = each(patches(clouds, 3, shuffle=False, k=5, pidx=True))
    assert [(p["shape"], p["index"][0]) for p in found] == [
        (i, centre) for i, pidx in enumerate(PIDX) for centre in pidx
    ]


def test_centres_change_by_epoch_and_resume_exactly(clouds):
    first, second = patches(clouds, k=9, radius=0.2), patches(clouds, k=9, radius=0.2)
    before = {p["index"][0] for p in each(first) if p["shape"] == 0}
    going = iter(first)
    taken = list(islice(going, 2))
    second.load_state_dict(first.state_dict())
    rest = list(going)
    assert all(torch.equal(a["points"], b["points"]) for a, b in zip(second, rest, strict=True))
    assert len(before & {p["index"][0] for p in each(taken + rest) if p["shape"] == 0}) < 5


@pytest.mark.parametrize("settings", [{"voxel": 0.5}, {"max_points": 100}, {"voxel": 0.2, "max_points": 100}])
def test_downsampling_keeps_attributes_and_centres(source, out, settings):
    row, (points, normals) = prep.Dataset(build(source / "s0.xyz", out, prep.Points(**settings)))[0], SHAPES[0]
    assert np.array_equal(row["normals"], normals[row["index"]]) and row["index"][row["pidx"]].tolist() == PIDX[0]
    cells = len(np.unique(points // 0.5, axis=0))
    assert row["count"] == 100 if "max_points" in settings else cells <= row["count"] <= cells + 3
    assert "max_points" in settings or len(np.unique(row["points"] // 0.5, axis=0)) == cells


def test_shape_lists_can_be_splits(source, out):
    build(source, out, prep.Points(), splits=("all", "two"))
    assert [row["key"] for row in rows(out / "two")] == ["s2.xyz", "s0.xyz"]


def test_every_format_gives_the_same_cloud_and_a_survey_keeps_its_detail(tmp_path, out):
    points = SHAPES[2][0] + np.array([500_000.0, 5_000_000.0, 0])
    files = {f"{format}.PLY": ply(points, format) for format in ("ascii", "binary_little_endian", "binary_big_endian")}
    files |= {"a.npy": npy(np.asfortranarray(points)), "b.xyz": text(np.hstack([points, SHAPES[2][1], points[:, 2:]]))}
    data = prep.Dataset(build(write(tmp_path / "in", files), out, prep.Points()))
    assert len(data) == 5 and all(
        np.allclose(row["points"] + row["origin"], points[row["index"]], 0, 1e-6) for row in data
    )
    assert (data["b.xyz"]["normals"].shape, data["b.xyz"]["extra"].shape) == ((40, 3), (40, 1))
    assert np.array_equal(data["ascii.PLY"]["colors"][:, 0], 3 * data["ascii.PLY"]["index"])
    with pytest.raises(prep.PrepError, match="4 of 5 shapes have no normals"):
        patches(out)


@given(
    st.lists(st.tuples(*[st.floats(-1e6, 1e6)] * 3), min_size=1, max_size=5),
    st.sampled_from(
        [(" ", "."), ("\t", "."), (",", "."), (", ", "."), (";", "."), (";", ","), ("\t", ","), (" ", ",")]
    ),
    st.sampled_from(["", "\ufeff", "x y z\n", "Scan 3\n\n//X,Y,Z\n", "# a, b\n", "{}\n"]),
    st.sampled_from(["\n", "\r\n", "\r", " \n\n"]),
)
def test_text_as_people_save_it(points, marks, head, ending):
    body = "".join(marks[0].join(repr(value).replace(".", marks[1]) for value in point) + ending for point in points)
    assert read_numbers((head.format(len(points)) + body).encode(), "x").tolist() == list(map(list, points))


@settings(max_examples=300)
@given(
    st.sampled_from(["ascii", "binary_big_endian"]),
    st.integers(0, 400),
    st.sampled_from(b"0-9 \nx\xff"),
    st.integers(0, 500),
)
def test_a_damaged_ply_gives_whole_vertices_or_a_reject(format, at, value, end):
    data = bytearray(ply(SHAPES[2][0][:2], format))
    data[at % len(data)] = value
    with contextlib.suppress(prep.Reject):
        assert len({len(values) for values in read_ply(bytes(data[:end])).values()}) <= 1


def test_bad_clouds_are_rejects(tmp_path, out):
    good = text(SHAPES[2][0])
    files = {f"{name}.xyz": good for name in "abe"} | {
        "b.normals": "0 0 1\n",
        "c.xyz": good + "1 nan 2\n",
        "d.xyz": good + "1 2\n",
    }
    files |= {
        "e.pidx": "40",
        "f.xyz": "",
        "g.ply": ply(SHAPES[2][0], "binary_big_endian")[:-99],
        "h.npy": npy(np.zeros((3, 99))),
    }
    assert reasons(build(write(tmp_path / "in", files), out, prep.Points(), order="source", max_rejects=1)) == {
        "b.xyz": "mismatched lengths: 1 normals for 40 points",
        "c.xyz": "not finite: points of point 40 is [1.0, nan, 2.0]",
        "d.xyz": "not numbers: .xyz, line 41, is not 3 numbers: '1 2'",
        "e.xyz": "index out of range: pidx holds 40, and there are 40 points",
        "f.xyz": "empty: ",
        "g.ply": "cut off: it holds 36 of 40 vertices",
        "h.npy": "not a point cloud: it is float64 of shape (3, 99), not a row for each point",
    }


def test_real_clouds(real, out):
    python(ROOT / "jobs/preprocess_points.py", "--input", real / "points", "--output", out)
    data = prep.Dataset(out)
    assert sorted(row["count"] for row in data) == [12, 453, 1065, 19753, 100_000]
    bunny = data["bunny100k.xyz"]
    for name, suffix in (("points", "xyz"), ("normals", "normals")):
        assert np.array_equal(
            bunny[name], np.loadtxt(real / f"points/bunny100k.{suffix}").astype(np.float32)[bunny["index"]]
        )


@pytest.mark.parametrize(
    "saved", ["id,x,y,z\n9,1,2,3", ",x,y,z\n0,1,2,3", "Z Y X\n3 2 1", "//Z (m);Y (m);X (m)\n3;2;1"]
)
def test_a_header_says_which_columns_are_the_point(saved):
    assert read_numbers(saved.encode(), "x")[0, :3].tolist() == [1, 2, 3]


@pytest.mark.parametrize("bad", ["n/a", "-nan(ind)", "1.#QNAN"])
def test_a_bad_first_row_is_not_taken_for_a_title(bad):
    with pytest.raises(prep.Reject, match="line 1"):
        read_numbers(f"{bad} 1 2\n3 4 5".encode(), "x")


def test_a_job_leaves_the_callers_warnings_alone(tmp_path, out):
    source = write(tmp_path / "in", {f"{i}.xyz": text(sphere(20_000)[0]) for i in range(8)} | {"none.xyz": "# x y z"})
    script = """
import sys, warnings, prep
prep.run(prep.Job(input=sys.argv[1], output=sys.argv[2], kernel=prep.Points(), engine="local", shard_rows=1))
warnings.warn("mine")
"""
    said = python("-c", script, source, out)
    assert said.count("Warning") == 1 and "UserWarning: mine" in said
