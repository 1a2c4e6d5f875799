"""Arrays on their way to a GPU. Where there is none, ordinary memory stands in for page-locked memory."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from prep.load.adapters.device import Device

DTYPES = ["bool", "complex64", *(f"float{bits}" for bits in (16, 32, 64))]
DTYPES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.fixture(params=["stand-in", pytest.param("cuda", marks=NEEDS_GPU)])
def device(request, monkeypatch):
    if request.param == "cuda":
        return Device("cuda", torch.float32)
    device, empty = Device("cpu", torch.float32), torch.empty
    device.is_cuda = True
    monkeypatch.setattr(torch, "empty", lambda *shape, pin_memory=False, **options: empty(*shape, **options))
    monkeypatch.setattr(torch.Tensor, "pin_memory", torch.Tensor.clone)
    return device


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", DTYPES)
def test_any_array_arrives_as_a_copy_with_its_type_and_shape(device, dtype):
    whole = np.random.default_rng(0).integers(0, 3, (4, 5, 6)).astype(dtype)
    arrays = [whole, whole.T, whole[:, ::-2], whole[:0], whole[1, 2, 3, ...], np.broadcast_to(whole[0], (2, 5, 6))]
    expected, sent = [array.copy() for array in arrays], [device.send(array) for array in arrays]
    whole[...] = 1
    for tensor, array in zip(sent, expected, strict=True):
        np.testing.assert_array_equal(tensor.cpu().numpy(), array, strict=True)


def test_sending_starts_no_threads(device):
    array, threads = np.ones(8 << 20, np.uint8), torch.get_num_threads()

    def started():
        device.send(array[:1])
        before = set(os.listdir("/proc/self/task"))
        device.send(array)
        return set(os.listdir("/proc/self/task")) - before

    torch.set_num_threads(4)
    try:
        with ThreadPoolExecutor(1) as pool:
            assert not pool.submit(started).result()
    finally:
        torch.set_num_threads(threads)


@NEEDS_GPU
def test_pinned_memory_is_not_reused_while_its_copy_waits():
    device, array, busy = (
        Device("cuda", torch.float32),
        np.empty(1 << 20, np.int32),
        torch.ones(8192, 8192, device="cuda"),
    )
    device.select()
    torch.cuda.synchronize()
    sent = []
    with device.aside() as done:
        for _ in range(20):
            busy @ busy  # The copies queue behind these.
        for number in range(50):
            array[:] = number
            sent.append(device.send(array))
    device.hand_over(done, iter(sent))
    assert all(bool((tensor == number).all()) for number, tensor in enumerate(sent))
