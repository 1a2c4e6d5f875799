"""On a GPU, every kind of data gives the batches that it gives on the CPU."""

import numpy as np
import pytest
import torch
from support import SMALL, build, write
from test_episodes import play

import prep

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def assert_as_on_the_cpu(make):
    """Two epochs are kept whole before they are compared, and the GPU is kept busy while they load."""
    busy, batches = torch.ones(4096, 4096, device="cuda"), {}
    for device in ("cpu", "cuda"):
        loader = make(device)
        batches[device] = [(busy @ busy, batch)[1] for _ in range(2) for batch in loader]
    assert all(value.is_cuda for batch in batches["cuda"] for value in batch.values())
    torch.testing.assert_close(batches["cuda"], batches["cpu"], rtol=0, atol=0, check_device=False)


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.uint8])
def test_images(prepared, resident, dtype):
    options = {"flip": True, "crop": 20, "dtype": dtype, "resident": resident, "workers": 2}
    assert_as_on_the_cpu(lambda device: prep.Loader(prepared, 17, device=device, **options))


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


def test_a_state_from_the_cpu_resumes_on_the_gpu(prepared):
    first, second = (prep.Loader(prepared, 17, flip=True, device=device) for device in ("cpu", "cuda"))
    batches = iter(first)
    next(batches), next(batches)
    second.load_state_dict(first.state_dict())
    torch.testing.assert_close(list(second), list(batches), rtol=0, atol=0, check_device=False)
