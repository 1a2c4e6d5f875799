from collections import Counter
from itertools import islice

import pytest
import torch
from support import build, encoded, noise, python, write

import prep


@pytest.fixture(scope="module")
def sides(tmp_path_factory):
    """An image's first channel is its number."""
    folder, files = tmp_path_factory.mktemp("sides"), {}
    for split, count in (("trainA", 5), ("trainB", 19)):
        for i in range(count):
            pixels = noise(12, 12, 3, seed=i)
            pixels[..., 0] = i
            files[f"{split}/{i}.png"] = encoded(pixels)
    build(write(folder / "in", files), folder / "out")
    return folder / "out/trainA", folder / "out/trainB"


def unpaired(sides, batch_size=4, **options):
    return prep.Unpaired(*sides, batch_size, crop=8, flip=True, dtype=torch.uint8, **options)


def numbers(batches, side):
    return [number for batch in batches for number in batch[side][:, 0, 0, 0].tolist()]


@pytest.mark.parametrize("world_size", [1, 2])
def test_an_epoch_is_the_longer_side_and_the_shorter_cycles(sides, world_size):
    ranks = [unpaired(sides, rank=rank, world_size=world_size) for rank in range(world_size)]
    first, second = ([batch for rank in ranks for batch in rank] for _ in range(2))
    assert len(first) == len(ranks[0]) * world_size and all(b["A"].shape == b["B"].shape for b in first)
    assert sorted(numbers(first, "B")) == list(range(19)) and sorted(Counter(numbers(first, "A")).values()) == [
        3,
        4,
        4,
        4,
        4,
    ]
    assert len({*zip(numbers(first + second, "A"), numbers(first + second, "B"), strict=True)}) > 25


@pytest.mark.parametrize("stop", [7, 19])
def test_it_resumes_exactly(sides, stop):
    whole, first, second = (unpaired(sides, 1) for _ in range(3))
    taken = list(islice(first, stop))
    second.load_state_dict(first.state_dict())
    for ours, theirs in zip([*taken, *second, *second], [*whole, *whole], strict=False):
        assert torch.equal(ours["A"], theirs["A"]) and torch.equal(ours["B"], theirs["B"])
    assert second.epoch == 2 + stop // 19


WITHOUT_TORCH = """
import sys
sys.modules["torch"] = None
import prep
(batch,) = prep.Unpaired(sys.argv[1], sys.argv[2], 19, crop=8, flip=True, workers=0)
print(type(batch["A"]).__name__, batch["B"].shape, batch["B"].dtype)
"""


def test_it_works_without_torch_and_gives_the_same_numbers(sides):
    assert python("-c", WITHOUT_TORCH, *sides) == "ndarray (19, 8, 8, 3) float32\n"
    options = {"crop": 8, "flip": True, "seed": 3}
    both = prep.Unpaired(*sides, 4, numpy=True, **options), prep.Unpaired(*sides, 4, **options)
    for arrays, tensors in zip(*both, strict=True):
        assert all(torch.equal(torch.from_numpy(arrays[side]), tensors[side].movedim(1, -1)) for side in "AB")
