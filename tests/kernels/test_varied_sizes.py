"""Images that keep their shape, or their size."""

import numpy as np
import pytest
from layouts import as_tar
from PIL import Image
from support import build, by_key, encoded, noise, opened, rows, stored, write

import prep

SIZES = {"wide": (120, 50), "tall": (33, 100), "small": (20, 30), "thin": (400, 1)}


@pytest.fixture
def photos(tmp_path):
    return write(tmp_path / "in", {f"{name}.png": encoded(noise(*size[::-1], 3)) for name, size in SIZES.items()})


def alike_but_the_last(count=30):
    return {f"a/{n:02}.png": encoded(noise(8, 8 + (n == count - 1), 3, seed=n)) for n in range(count)}


@pytest.mark.parametrize(
    ("settings", "sizes"),
    [
        ({}, list(SIZES.values())),
        ({"longest": 60}, [(60, 25), (19, 60), (20, 30), (60, 1)]),
        ({"shortest": 25}, [(60, 25), (25, 75), (20, 30), (400, 1)]),
        ({"shortest": 25, "longest": 70}, [(60, 25), (23, 70), (20, 30), (70, 1)]),
    ],
)
def test_images_shrink_and_keep_their_shape_with_pillows_pixels(photos, out, settings, sizes):
    data = prep.Dataset(build(photos, out, **settings))
    for (name, source), size in zip(SIZES.items(), sizes, strict=True):
        row = data[f"{name}.png"]
        assert np.array_equal(row["image"], Image.open(photos / f"{name}.png").resize(size))
        assert (row["source_width"], row["source_height"]) == source
    assert list(next(iter(data.batches(4)))) == ["image", "image_shape"]
    assert prep.verify(out)


def test_only_varied_jpegs_have_markers_and_pillow_opens_both(photos, tmp_path):
    varied = by_key(build(photos, tmp_path / "varied", longest=60, encoding="jpeg"), "image")["wide.png"]
    fixed = by_key(build(photos, tmp_path / "fixed", width=60, height=25, encoding="jpeg"), "image")["wide.png"]
    assert (varied.count(b"\xff\xd0"), fixed.count(b"\xff\xd0")) == (1, 0)
    assert opened(varied).size == opened(fixed).size == (60, 25)
    assert np.array_equal(prep.Dataset(tmp_path / "varied")["wide.png"]["image"], opened(varied))


def test_images_of_one_size_keep_a_column_of_that_size(tmp_path, out):
    build(write(tmp_path / "in", {f"{n}.png": encoded(noise(8, 6, 3, seed=n)) for n in range(12)}), out)
    assert (prep.Dataset(out).columns["image"].shape, len(rows(out)[0]["image"])) == ((8, 6, 3), 8 * 6 * 3)


@pytest.mark.parametrize("engine", ["local", "pool"])
def test_a_late_image_of_another_size_makes_the_job_begin_again(tmp_path, out, capsys, engine):
    photos = write(tmp_path / "in", alike_but_the_last())
    before = stored(build(photos, out, shard_rows=4, engine=engine))
    assert "a/29.png is 9x8, but the first image is 8x8. The job begins again" in "".join(capsys.readouterr())
    assert [row["image"].shape[1] for row in prep.Dataset(out)].count(8) == 29
    assert prep.verify(out)
    assert stored(build(photos, out, shard_rows=4)) == before
    next(out.glob("part-00003*")).unlink()
    assert stored(build(photos, out, shard_rows=4)) == before
    assert len(prep.Dataset(build(photos, out, shard_rows=4, overwrite=True))) == 30
    assert prep.run(prep.Job(input=photos, kernel=prep.Images(), dry_run=True)).estimates


def test_packed_input_begins_again_too(tmp_path, out, either_way):
    files = list(alike_but_the_last().items())
    build(write(tmp_path / "in", {f"{n}.tar": as_tar(dict(files[10 * n : 10 * n + 10])) for n in range(3)}), out)
    assert sorted(by_key(out, "source_width").values()) == [8] * 29 + [9]


def test_an_update_keeps_the_columns_that_it_has(tmp_path, out):
    files = alike_but_the_last()
    odd = {"a/29.png": files.pop("a/29.png")}
    build(photos := write(tmp_path / "in", files), out)
    with pytest.raises(prep.PrepError, match=r"a/29\.png: it is 9x8.*With --overwrite alone, each keeps its own"):
        build(write(photos, odd), out, update=True)
    build(photos, out, overwrite=True)
    build(write(photos, {"a/30.png": encoded(noise(5, 5, 3))}), out, update=True)
    assert prep.Dataset(out)["a/30.png"]["image"].shape == (5, 5, 3)


def test_a_job_says_first_that_its_output_will_be_much_larger(tmp_path):
    smooth = Image.linear_gradient("L").convert("RGB")
    photos = write(tmp_path / "in", {f"{n}.jpg": encoded(smooth.resize((200 + n, 300)), "JPEG") for n in range(20)})

    def said(name, **settings):
        job = prep.Job(input=photos, output=tmp_path / name, kernel=prep.Images(**settings), engine="local")
        return [line for line in prep.run(job, quiet=True).messages if "--encoding jpeg" in line]

    (line,) = said("raw")
    assert "The output will take about 3.7 MB" in line
    assert not said("jpeg", encoding="jpeg") and not said("small", longest=16)


def test_copies_at_two_sizes_that_come_out_the_same_are_duplicates(tmp_path, out):
    build(write(tmp_path / "in", {f"{n}.png": encoded(Image.new("RGB", (n, n))) for n in (8, 9)}), out, longest=4)
    assert prep.Dataset(out).manifest.duplicates == 1


def test_halves_are_two_columns_with_one_geometry(tmp_path, out):
    halves = [noise(20, 16, 3, seed=n) for n in range(6)]
    photos = write(tmp_path / "in", {f"{n}.png": encoded(np.hstack([own, 255 - own])) for n, own in enumerate(halves)})
    data = prep.Dataset(build(photos, out, halves=("A", "B")))
    assert np.array_equal(data["2.png"]["A"], halves[2])
    (batch,) = data.batches(6, crop=9, flip=True)
    assert np.array_equal(batch["A"], 255 - batch["B"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"longest": 9, "width": 9, "height": 9}, "Leave out --width"),
        ({"shortest": 9, "fit": "cover"}, "--fit"),
        ({"longest": 9, "dtype": "float16"}, "have one size"),
        ({"halves": ("A", "A")}, "which is taken"),
        ({"dtype": "float32"}, "pass --width, --height and --overwrite"),
        ({"fit": "cover"}, "pass --width, --height and --overwrite"),
    ],
)
def test_settings_that_need_one_size_say_so(photos, out, settings, message):
    with pytest.raises(prep.PrepError, match=message):
        build(photos, out, **settings)
