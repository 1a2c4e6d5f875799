"""On a GPU, every kind of data gives the batches that it gives on the CPU."""

import numpy as np
import pytest
import torch
from scenes import coco, segmented
from support import SMALL, build, write
from test_episodes import play

import prep

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def assert_as_on_the_cpu(make):
    """Two epochs are kept whole before they are compared, and the GPU is kept busy while they load."""
    busy, batches = torch.ones(4096, 4096, device="cuda"), {}
    for device in ("cpu", "cuda"):
        loader = make(device)
        batches[device] = [(busy @ busy, batch)[1] for _ in range(2) for batch in loader]
    for on_the_gpu, on_the_cpu in zip(batches["cuda"], batches["cpu"], strict=True):
        for name in [name for name, value in on_the_cpu.items() if isinstance(value, list)]:
            assert on_the_gpu.pop(name) == on_the_cpu.pop(name)
        assert all(value.is_cuda for value in on_the_gpu.values())
    torch.testing.assert_close(batches["cuda"], batches["cpu"], rtol=0, atol=0, check_device=False)


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.uint8])
def test_images(prepared, resident, dtype):
    options = {"flip": True, "crop": 20, "dtype": dtype, "resident": resident, "workers": 2}
    assert_as_on_the_cpu(lambda device: prep.Loader(prepared, 17, device=device, **options))


def scenes(folder, size=None, **settings):
    """Images with masks and boxes. Without `size`, their sizes vary."""
    files = coco(range(20), size=size) | segmented(range(20), size=size)
    return build(write(folder / "in", files), folder / "out", **settings)


@pytest.mark.parametrize("encoding", ["jpeg", "raw"])
@pytest.mark.parametrize(
    "crop",
    [None, prep.RandomResizedCrop((40, 56)), prep.CenterCrop(80, resize=64), prep.RandomCrop(30, padding=6, fill=9)],
    ids=lambda crop: type(crop).__name__,
)
def test_varied_sizes_with_masks_boxes_and_geometry(tmp_path, encoding, crop):
    data = scenes(tmp_path, encoding=encoding)
    options = {"crop": crop, "flip": True, "columns": [..., "geometry"], "workers": 0, **IMAGENET}
    assert {"image", "mask", "boxes", "geometry"} <= next(iter(prep.Loader(data, 7, **options))).keys()
    assert_as_on_the_cpu(lambda device: prep.Loader(data, 7, device=device, **options))


@pytest.mark.parametrize("stored", ["uint8", "float32"])
@pytest.mark.parametrize(
    "crop",
    [
        prep.CenterCrop(100),
        prep.RandomCrop(64, padding=9, fill=(7, 8, 9), mask_fill=255),
        *(prep.RandomCrop(64, padding=9, padding_mode=mode) for mode in ("edge", "reflect", "symmetric")),
    ],
    ids=["centre", "constant", "edge", "reflect", "symmetric"],
)
def test_resident_images_are_padded_and_cropped(tmp_path, stored, crop):
    data = scenes(tmp_path, (90, 70), dtype=stored, **IMAGENET)
    options = {"crop": crop, "flip": True, "resident": True, "columns": ["image", "mask", "geometry"]}
    assert_as_on_the_cpu(lambda device: prep.Loader(data, 7, device=device, **options))


@pytest.mark.parametrize("resident", [False, True])
def test_a_last_batch_that_is_filled_up(prepared, resident):
    assert_as_on_the_cpu(lambda device: prep.Loader(prepared, 17, pad=True, resident=resident, device=device))


@pytest.mark.parametrize("resident", [False, True])
def test_a_mix(tmp_path, resident):
    sets = [prep.Dataset(scenes(tmp_path / fit, width=32, height=24, fit=fit)) for fit in ("cover", "pad")]
    data, columns = prep.mix(sets, [1, 3], 50), ["image", "mask", "source"]
    assert_as_on_the_cpu(lambda device: prep.Loader(data, 7, columns=columns, resident=resident, device=device))


@pytest.mark.parametrize("resident", [False, True])
def test_stored_floats(faces, out, resident):
    build(faces, out, dtype="float16", mean=0.5, std=0.25, **SMALL)
    assert_as_on_the_cpu(lambda device: prep.Loader(out, 17, flip=True, resident=resident, device=device))


def test_a_transform(prepared):
    def noisy(sample):
        return sample | {"image": sample["image"] // 2 + torch.randint(99, (), dtype=torch.uint8)}

    assert_as_on_the_cpu(lambda device: prep.Loader(prepared, 17, transform=noisy, workers=2, device=device))


def test_unpaired_images(prepared):
    assert_as_on_the_cpu(lambda device: prep.Unpaired(prepared, prepared, 17, crop=8, flip=True, device=device))


@pytest.mark.parametrize("encoding", ["jpeg", "raw"])
def test_windows(tmp_path, out, encoding):
    build(play(tmp_path / "in"), out, prep.Episodes(frames=prep.Images(encoding=encoding)), shard_rows=3)
    windows = prep.Windows(6, min_length=3, goal="frames", normalise=True)
    assert_as_on_the_cpu(lambda device: prep.Loader(out, 7, sample=windows, flip=True, mean=0.5, device=device))


@pytest.mark.parametrize("encoding", ["jpeg", "raw"])
def test_windows_with_offsets(tmp_path, out, encoding):
    build(play(tmp_path / "in"), out, prep.Episodes(frames=prep.Images(encoding=encoding)))
    windows = prep.Windows(offsets={"frames": [-1, 0], "acts": range(16)})
    assert_as_on_the_cpu(lambda device: prep.Loader(out, 7, sample=windows, workers=0, device=device))


def test_patches(tmp_path, out):
    for number in range(3):
        np.save(tmp_path / f"{number}.npy", np.random.default_rng(number).random((2000, 3), np.float32))
    build(tmp_path, out, prep.Points())
    assert_as_on_the_cpu(lambda device: prep.Loader(out, 7, sample=prep.Patches(per_shape=20), device=device))


@pytest.mark.parametrize("resident", [False, True])
def test_numbers_and_arrays_of_any_length(tmp_path, out, resident):
    source = write(tmp_path / "in", {f"{size}.dat": bytes(range(size)) for size in range(1, 30)})
    build(source, out, prep.Custom(lambda data: {"size": len(data), "all": np.frombuffer(data, np.uint8)}))
    columns = ["size"] if resident else None
    assert_as_on_the_cpu(lambda device: prep.Loader(out, 7, resident=resident, columns=columns, device=device))


def test_passes_that_were_not_expected_after_an_epoch(prepared):
    def passes(device):
        loader = prep.Loader(prepared, 17, flip=True, workers=0, device=device)
        batches = [*loader, *loader]
        loader.set_epoch(7)
        batches += loader
        loader.crop = 20
        return [*batches, *loader, next(iter(loader)), *loader]

    torch.testing.assert_close(passes("cuda"), passes("cpu"), rtol=0, atol=0, check_device=False)


def test_a_state_from_the_cpu_resumes_on_the_gpu(prepared):
    first, second = (prep.Loader(prepared, 17, flip=True, device=device) for device in ("cpu", "cuda"))
    batches = iter(first)
    next(batches), next(batches)
    second.load_state_dict(first.state_dict())
    torch.testing.assert_close(list(second), list(batches), rtol=0, atol=0, check_device=False)


def test_the_normaliser_works_on_the_gpu(prepared):
    pixels, floats = (
        next(iter(prep.Loader(prepared, 17, dtype=dtype, device="cuda"))) for dtype in (torch.uint8, torch.float32)
    )
    torch.testing.assert_close(prep.normaliser(prepared)(pixels), floats, rtol=0, atol=0)
