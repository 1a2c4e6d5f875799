import os
import random
import signal
import sys
from itertools import islice

import numpy as np
import pytest
import torch
from support import SMALL, build, finish, python, start_in_terminal, write
from test_pipeline import episodes  # noqa: F401

import prep

pytestmark = pytest.mark.slow


def noisy():
    """Made inside a function, so that it travels to workers by value, as a notebook's does."""

    def transform(sample):
        draws = [random.random(), np.random.rand(), torch.rand(()).item()]
        return sample | {"image": sample["image"] // 2, "draws": np.array(draws), "process": os.getpid()}

    return transform


def draws(batches):
    return {
        key: tuple(own) for batch in batches for key, own in zip(batch["key"], batch["draws"].tolist(), strict=True)
    }


def test_it_comes_after_crop_and_flip_and_before_normalising(prepared):
    def invert(sample):
        assert (sample["image"].dtype, sample["image"].shape, type(sample["label"])) == (torch.uint8, (3, 20, 20), int)
        return sample | {"image": 255 - sample["image"][:, :10], "label": sample["label"] + 1}

    options = {"crop": 20, "flip": True, "workers": 0}
    plain = prep.Loader(prepared, 50, dtype=torch.uint8, **options)
    for ours, before in zip(prep.Loader(prepared, 50, transform=invert, **options), plain, strict=True):
        assert torch.equal(ours["image"], (255 - before["image"][:, :, :10] - 127.5) / 128)
        assert torch.equal(ours["label"], before["label"] + 1)


def test_numpy_readers_give_it_hwc_arrays_that_it_may_change(prepared):
    def darken(sample):
        sample["image"][:4, :, 0] = 0
        return sample

    plain = np.stack([row["image"] for row in prep.Dataset(prepared)])
    expected = np.stack([darken({"image": image.copy()})["image"] for image in plain])
    data = prep.Dataset(prepared, transform=darken)
    assert np.array_equal([row["image"] for row in data], expected)
    for batches in (data.batches(240, workers=0), prep.Dataset(prepared).batches(240, transform=darken, workers=1)):
        assert np.array_equal(next(iter(batches))["image"], expected)
    (batch,) = prep.Loader(data, 240, False, dtype=torch.uint8, workers=0, resident=True)
    assert np.array_equal(batch["image"].movedim(1, -1), expected)
    assert np.array_equal(prep.Dataset(prepared)[0]["image"], plain[0])


def test_draws_depend_on_seed_epoch_and_sample_and_resume_with_other_workers(prepared):
    def loader(batch_size, workers, **options):
        return prep.Loader(prepared, batch_size, transform=noisy(), key=True, workers=workers, **options)

    here = loader(16, 0)
    first, second = draws(here), draws(here)
    assert len({draw for epoch in (first, second) for own in epoch.values() for draw in own}) > 2 * 240 * 2
    assert draws(loader(7, 0)) == first != draws(loader(16, 0, seed=1))
    seen = draws(islice(stopped := loader(16, 0), 5))
    with loader(16, 2) as resumed:
        resumed.load_state_dict(stopped.state_dict())
        batches = list(resumed)
        assert seen | draws(batches) == first and draws(resumed) == second
    assert os.getpid() not in batches[0]["process"]


def test_the_trainers_own_generators_are_left_alone(prepared):
    def sequence(batches):
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        return [(random.random(), np.random.rand(), torch.rand(()).item()) for _ in batches]

    assert sequence(prep.Loader(prepared, 24, transform=noisy(), workers=0)) == sequence(range(10))


@pytest.mark.parametrize("workers", [0, 1])
def test_an_exception_names_the_sample_and_the_users_line(prepared, workers):
    data = prep.Dataset(prepared)
    row = data[77]

    def faulty(sample):
        return sample | {"ratio": 1 / (not np.array_equal(sample["image"], row["image"]))}

    for use in (
        lambda: list(data.batches(16, shuffle=True, transform=faulty, workers=workers)),
        lambda: prep.Dataset(prepared, transform=faulty)[77],
    ):
        with pytest.raises(prep.PrepError, match=rf"(?s)failed on {row['key']}.*in faulty.*ZeroDivisionError"):
            use()


@pytest.mark.parametrize(
    ("transform", "words"),
    [
        (lambda sample: sample["image"], "must return the sample as a dict"),
        (lambda sample: {"image": sample["image"] / 255}, "must stay uint8"),
        (lambda sample: {"image": sample["image"].permute(1, 2, 0)}, r"shape \(3, height, width\)"),
        (lambda sample: {"image": sample["image"][:, : random.randint(1, 9)]}, "one type and size"),
        (lambda sample: {random.choice("ab"): 1}, "the same names"),
        (lambda sample: {"boxes": np.zeros(random.randint(1, 9))}, "one shape"),
        (lambda sample: {"weight": random.choice([1, 0.5])}, "one type"),
        (lambda sample: sys.exit(0), "failed on .*\n(.*\n)*SystemExit"),
        (lambda sample: {"extra": None}, "numbers or text"),
    ],
)
def test_a_result_that_cant_be_batched_says_why(prepared, transform, words):
    with pytest.raises(prep.PrepError, match=words):
        list(prep.Loader(prepared, 16, transform=transform, workers=0))


def test_a_window_is_one_sample_and_its_goal_and_padding_follow(episodes):  # noqa: F811
    def brighten(sample):
        return sample | {"frames": sample["frames"] + 1, "obs": sample["obs"] + 1}

    options = {"sample": prep.Windows(6, min_length=3, goal="frames"), "dtype": torch.uint8}
    plain = prep.Loader(episodes, 7, workers=0, **options)
    for ours, before in zip(prep.Loader(episodes, 7, transform=brighten, workers=1, **options), plain, strict=True):
        real = before["mask"]
        assert torch.equal(ours["frames"][real], before["frames"][real] + 1) and not ours["frames"][~real].any()
        assert torch.equal(ours["goal"], before["goal"] + 1)


UNGUARDED = """
import sys, prep
factor = 3
loader = prep.Loader(sys.argv[1], 240, transform=lambda sample: {"label": sample["label"] * factor}, workers=2)
print({int(label) % 3 for label in next(iter(loader))["label"]})
"""


def test_a_lambda_in_a_script_with_no_main_guard(prepared, tmp_path):
    assert python(write(tmp_path, {"train.py": UNGUARDED}) / "train.py", prepared) == "{0}\n"


def test_a_forked_dataloader_works_over_a_transformed_data_set(prepared):
    data = prep.Dataset(prepared, transform=lambda sample: {"red": sample["image"][0, 0, 0]})
    batches = torch.utils.data.DataLoader(data, 120, num_workers=1, multiprocessing_context="fork")
    assert torch.cat([batch["red"] for batch in batches]).tolist() == [row["red"] for row in data]


def test_torchvisions_transforms_work_as_they_are(prepared):
    v2 = pytest.importorskip("torchvision.transforms.v2")
    augment = v2.Compose([v2.RandomResizedCrop(16), v2.ColorJitter(0.4, 0.4), v2.RandAugment(), v2.RandomErasing()])
    here, there = (list(prep.Loader(prepared, 60, transform=augment, key=True, workers=n)) for n in (0, 2))
    assert here[0]["image"].shape == (60, 3, 16, 16) and here[0]["label"].shape == (60,)
    assert all(torch.equal(one["image"], other["image"]) for one, other in zip(here, there, strict=True))


def test_names_and_types_must_agree_between_batches_too(prepared):
    for transform in (lambda s: s | {"odd": 1} if s["label"] > 5 else s, lambda s: {"w": max(5, s["label"] / 1)}):
        with pytest.raises(prep.PrepError, match="must always"):
            list(prep.Dataset(prepared).batches(1, transform=transform, workers=0))


def test_a_second_view_is_an_image_too(prepared):
    def views(sample):
        return {"one": sample["image"], "two": sample["image"].flip(-1), "mask": sample["image"][0]}

    options = {"mean": 0.4, "workers": 0}
    (batch,), (plain,) = prep.Loader(prepared, 240, transform=views, **options), prep.Loader(prepared, 240, **options)
    assert torch.equal(batch["one"], plain["image"]) and torch.equal(batch["two"], plain["image"].flip(-1))
    assert batch["mask"].dtype == torch.uint8
    with pytest.raises(prep.PrepError, match="the transform gives none"):
        list(prep.Loader(prepared, 240, transform=lambda sample: {"x": sample["image"] / 255}, **options))


def test_steps_past_a_windows_length_are_hidden_and_its_mask_must_stay(episodes):  # noqa: F811
    options = {"sample": prep.Windows(6, min_length=2), "workers": 0}
    (batch,) = episodes.batches(99, transform=lambda sample: sample | {"twice": sample["obs"] * 2}, **options)
    assert np.array_equal(batch["twice"], batch["obs"] * 2) and not batch["mask"].all()
    with pytest.raises(prep.PrepError, match="must leave mask"):
        list(episodes.batches(99, transform=lambda sample: sample | {"mask": ~sample["mask"]}, **options))


IMPORTING = """
import sys, prep
def draw(sample):
    import torch
    return {"draw": torch.rand(()).item()}
batches = prep.Dataset(sys.argv[1]).batches(240, transform=draw, workers=0)
first = next(iter(batches))["draw"]
batches.set_epoch(0)
print((first == next(iter(batches))["draw"]).all())
"""


def test_torch_is_seeded_even_if_the_transform_imports_it(faces, out):
    assert python("-c", IMPORTING, build(faces, out, **SMALL)) == "True\n"


STUCK = """
import sys, time, prep
def stuck(sample):
    print("stuck", flush=True)
    time.sleep(999)
list(prep.Dataset(sys.argv[1]).batches(8, transform=stuck, workers=1))
"""


def test_ctrl_c_does_not_wait_for_a_stuck_transform(faces, out):
    process = start_in_terminal("-c", STUCK, build(faces, out, **SMALL))
    assert process.stdout.readline() == "stuck\n"
    os.killpg(process.pid, signal.SIGINT)
    assert finish(process, -signal.SIGINT).count("Traceback") == 1
