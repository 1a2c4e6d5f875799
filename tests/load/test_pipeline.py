"""`Loader`, `Dataset.batches` and `prep.decoder` give the same numbers, and take or refuse every option."""

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from support import SMALL, build, rows
from test_episodes import play

import prep
from prep.load import loader as loading
from prep.load.adapters.device import Device

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def assert_same(arrays, tensors):
    for ours, theirs in zip(arrays, tensors, strict=True):
        assert list(ours) == list(theirs)
        for name, values in theirs.items():
            values = values.movedim(-3, -1) if name in ("image", "frames", "goal") else values
            np.testing.assert_array_equal(ours[name], np.asarray(values), strict=name != "key")


@pytest.fixture(scope="module", params=["jpeg", "raw"])
def episodes(request, tmp_path_factory):
    folder, kernel = tmp_path_factory.mktemp("play"), prep.Episodes(frames=prep.Images(encoding=request.param))
    return prep.Dataset(build(play(folder / "in"), folder / "out", kernel, shard_rows=3))


@pytest.mark.parametrize(
    "options", [{}, {"flip": True, "crop": 20}, {"mean": MEAN, "std": STD, "flip": True}, {"resident": True, "crop": 9}]
)
def test_numpy_batches_have_the_loaders_numbers(prepared, options):
    data, options = prep.Dataset(prepared), options | {"shuffle": True, "seed": 4, "key": True, "workers": 0}
    assert_same(data.batches(50, dtype="float32", **options), prep.Loader(data, 50, **options))


def test_numpy_windows_have_the_loaders_goals_masks_and_normalising(episodes):
    windows = prep.Windows(6, min_length=3, goal="frames", normalise=True)
    options = {"sample": windows, "shuffle": True, "flip": True, "crop": 6, "workers": 0}
    arrays = list(episodes.batches(7, dtype="float32", **options))
    assert {"goal", "mask"} <= arrays[0].keys() and abs(arrays[0]["obs"]).max() < 3
    assert_same(arrays, prep.Loader(episodes, 7, **options))


def test_a_readers_mean_and_std_replace_the_stored_ones(prepared):
    data = prep.Dataset(prepared)
    expected = (np.stack([row["image"] for row in data]) / 255 - MEAN) / STD
    (batch,) = data.batches(240, dtype="float32", mean=MEAN, std=STD, workers=0)
    assert np.allclose(batch["image"], expected, atol=1e-5)
    stored = {"image": np.array([row["image"] for row in rows(prepared)], object)}
    (decoded,) = prep.decoder(prepared, mean=MEAN, std=STD)(stored)
    assert np.array_equal(decoded["image"], batch["image"].transpose(0, 3, 1, 2))


def test_stored_floats_take_another_mean(faces, tmp_path, out):
    both = build(faces, out, dtype="float16", mean=0.5, std=0.5, **SMALL), build(faces, tmp_path / "uint8", **SMALL)
    floats, pixels = (next(iter(prep.Loader(data, 99, False, mean=MEAN, std=STD, workers=0))) for data in both)
    assert torch.equal(floats["image"], pixels["image"])


def test_the_decoder_crops(prepared):
    stored = {name: np.array([row[name] for row in rows(prepared)], object) for name in ("image", "key")}
    (whole,), (cut,) = (prep.decoder(prepared, dtype="uint8", crop=crop)(stored) for crop in (None, 22))
    boxes = [
        next(at for at in np.ndindex(11, 3) if np.array_equal(image[:, at[0] :, at[1] :][:, :22, :22], part))
        for image, part in zip(whole["image"], cut["image"], strict=True)
    ]
    assert len(set(boxes)) > 25


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.uint8])
def test_a_device_that_normalises_for_itself_gives_the_hosts_numbers(prepared, monkeypatch, resident, dtype):
    """The path of a GPU, on the CPU."""

    class Remote(Device):
        def __init__(self, *given):
            super().__init__(*given)
            self.remote = True

    options = {"flip": True, "crop": 20, "dtype": dtype, "resident": resident, "workers": 0}
    expected = list(prep.Loader(prepared, 50, **options))
    monkeypatch.setattr(loading, "Device", Remote)
    for ours, theirs in zip(prep.Loader(prepared, 50, **options), expected, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_a_device_keeps_padded_frames_zero(episodes, monkeypatch):
    options = {"sample": prep.Windows(6, min_length=3, goal="frames"), "mean": 0.5, "workers": 0}
    expected, real = list(prep.Loader(episodes, 7, **options)), Device.__init__
    monkeypatch.setattr(Device, "__init__", lambda self, *given: (real(self, *given), setattr(self, "remote", True))[0])
    for ours, theirs in zip(prep.Loader(episodes, 7, **options), expected, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
        assert not ours["frames"][~ours["mask"]].any()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"device": "cpu"}, "no option device"),
        ({"mean": 0.5}, "these are uint8"),
        ({"mean": (124, 116, 104), "dtype": "float32"}, "Divide it by 255"),
        ({"std": (1, 1), "dtype": "float32"}, "one for each of 3 channels"),
        ({"std": 0, "dtype": "float32"}, "above 0"),
        ({"flip": True, "columns": ["label"]}, "flip is for images"),
        ({"flip": 0.1}, "True or False"),
        ({"crop": True}, "crop can't be"),
        ({"sample": "windows"}, "sample can't be"),
        ({"dtype": "int32"}, "dtype can't be"),
        ({"transform": [abs]}, "Give a function"),
    ],
)
def test_no_option_is_ignored(prepared, options, words):
    with pytest.raises(prep.PrepError, match=words):
        prep.Dataset(prepared).batches(8, **options)


@pytest.mark.parametrize("numbers", [{}, {"mean": MEAN, "std": 0.2}])
def test_pixels_that_the_trainer_normalises_equal_the_decoders_floats(prepared, numbers):
    stored = {name: np.fromiter(own, object) for name, own in pq.read_table(prepared).to_pydict().items()}
    (floats,), (pixels,) = (
        prep.decoder(prepared, columns="image", **own)(stored) for own in (numbers, {"dtype": "uint8"})
    )
    normalise = prep.normaliser(prepared, **numbers)
    for form in (np.asarray, torch.from_numpy):
        made = normalise({"image": form(pixels["image"]), "label": form(np.arange(240))})
        torch.testing.assert_close(
            made, {"image": form(floats["image"]), "label": form(np.arange(240))}, rtol=0, atol=0
        )
    with pytest.raises(prep.PrepError, match='Give decoder dtype="uint8"'):
        normalise(floats)
