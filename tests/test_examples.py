"""The scripts in jobs/, run as users run them."""

import gzip
import os
import pickle
import re
import signal
import sys
from runpy import run_path
from unittest.mock import MagicMock

import numpy as np
import psutil
import pytest
import torch
from layouts import json_lines
from PIL import Image, ImageDraw
from robot_data import lerobot
from scenes import segmented
from support import ROOT, SMALL, build, encoded, finish, noise, python, start, start_in_terminal, write
from test_containers import idx

import prep

pytestmark = pytest.mark.slow

JOBS = ROOT / "jobs"
ONE_THREAD = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}


@pytest.fixture(scope="module")
def data(faces, tmp_path_factory):
    return build(faces, tmp_path_factory.mktemp("faces"), encoding="jpeg", mean=0.5, std=0.5, **SMALL)


def losses(said):
    return [float(loss) for loss in re.findall(r"steps, loss ([\d.]+)", said)]


def interrupted(*command, after):
    """What it says when it gets Ctrl+C, as from a terminal, once it has said `after`."""
    process = start_in_terminal(*command, env=ONE_THREAD)
    said = ""
    while after not in said:
        said += (line := process.stdout.readline())
        assert line, said
    os.killpg(process.pid, signal.SIGINT)
    with process:
        return said + process.stdout.read()


def test_the_face_model_learns_under_torchrun_resumes_alone_and_is_scored(data, images, tmp_path):
    flags = ["--data", data, "--device", "cpu", "--small", "--checkpoint", tmp_path / "face.pt"]
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", 2]
    before = interrupted(*torchrun, JOBS / "train_face.py", *flags, "--batch-size", 4, "--epochs", 99, after="epoch 1:")
    state = torch.load(tmp_path / "face.pt")["loader"]
    taken = sum(stage["steps"] for stage in state["stages"])
    assert "The same command resumes" in before and all(stage["world_size"] == 2 for stage in state["stages"])
    after = python(JOBS / "train_face.py", *flags, "--batch-size", 8, "--epochs", state["epoch"] + 3, env=ONE_THREAD)
    assert f"epoch {state['epoch']}: {30 - taken} steps" in after and losses(after)[-1] < 0.7 * losses(before)[0]

    pairs = [(images[i][1], images[i + (1 if i % 2 == 0 else 20)][1]) for i in range(0, 200, 5)]
    write(
        tmp_path,
        {"lfw.bin": pickle.dumps(([image for pair in pairs for image in pair], [i % 2 == 0 for i in range(40)]))},
    )
    python(
        JOBS / "preprocess_lfw.py",
        "--input",
        tmp_path / "lfw.bin",
        "--output",
        tmp_path / "lfw",
        "--width",
        24,
        "--height",
        32,
    )
    said = python(JOBS / "evaluate_faces.py", *flags[2:], "--data", tmp_path / "lfw")
    assert "over 10 folds of 40 pairs" in said and float(re.search(r"accuracy ([\d.]+)", said)[1]) > 70


def test_the_face_model_learns_under_ray_train_and_resumes_at_the_epoch(data, tmp_path):
    command = [
        JOBS / "train_ray.py",
        "--data",
        data,
        "--workers",
        2,
        "--small",
        "--batch-size",
        8,
        "--checkpoints",
        tmp_path,
    ]
    before = interrupted(*command, "--epochs", 99, after="epoch 1:")
    last = int(re.findall(r"epoch (\d+):", before)[-1])
    after = python(*command, "--epochs", last + 3, env=ONE_THREAD)
    assert "epoch 0:" not in after and ": 15 steps" in after and losses(after)[-1] < losses(before)[0]


def test_ray_train_goes_on_when_a_worker_is_lost(data, tmp_path):
    flags = ["--data", data, "--small", "--batch-size", 8, "--checkpoints", tmp_path, "--epochs", 6]
    process, said = start(JOBS / "train_ray.py", *flags, env=ONE_THREAD), ""
    while "epoch 1:" not in said:
        said += (line := process.stdout.readline())
        assert line, said
    children = psutil.Process(process.pid).children(recursive=True)
    (worker,) = (child for child in children if child.pid == int(re.search(r"pid=(\d+)", line)[1]))
    worker.kill()
    after = finish(process)
    assert "epoch 0:" not in after and int(re.search(r"pid=(\d+).*epoch 5:", after)[1]) != worker.pid


def test_each_rank_makes_its_own_gpu_current_before_it_uses_one(monkeypatch):
    def loader(*_, device, **__):
        return MagicMock(device=torch.device(device), __len__=lambda _: 1)

    monkeypatch.syspath_prepend(JOBS)
    monkeypatch.setenv("RANK", "3")
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setattr(prep, "Loader", loader)
    monkeypatch.setattr(torch.cuda, "set_device", sys.exit)
    with pytest.raises(SystemExit, match="cuda:1"):
        run_path(JOBS / "train_face.py")["main"]("faces")


def test_mnist(tmp_path, out):
    digits = []
    for i in range(600):
        image = Image.new("L", (28, 28))
        ImageDraw.Draw(image).text((8 + i % 3, 4 + i % 4), str(i % 10), 255, font_size=16)
        digits.append(np.asarray(image))
    arrays = {"images-idx3": np.array(digits), "labels-idx1": (np.arange(600) % 10).astype(np.uint8)}
    files = {
        f"{split}-{kind}-ubyte.gz": gzip.compress(idx(a)) for split in ("train", "t10k") for kind, a in arrays.items()
    }
    python(JOBS / "preprocess_mnist.py", "--input", write(tmp_path / "in", files), "--output", out)
    assert np.array_equal(prep.Dataset(out / "train")[7]["image"], digits[7][None].astype(np.float32) / 255)
    said = python(JOBS / "train_mnist.py", "--data", out / "train", "--test", out / "test", "--epochs", 10)
    assert losses(said)[-1] < losses(said)[0] / 2 and float(re.search(r"accuracy ([\d.]+)", said)[1]) > 90


def test_cyclegan(images, tmp_path, out):
    counts = {"trainA": 3, "trainB": 7, "testA": 1, "testB": 2}
    files = {
        f"{split}/{i}.jpg": images[20 * i + n][1]
        for n, (split, count) in enumerate(counts.items())
        for i in range(count)
    }
    source = write(tmp_path / "in", files | {"trainA/grey.png": encoded(Image.new("L", (9, 9), 255))})
    for _ in range(2):
        said = python(JOBS / "preprocess_cyclegan.py", "--input", source, "--output", out)
    assert said.count("nothing to do") == 2
    assert "no split traina" in python(JOBS / "preprocess_cyclegan.py", "--splits", "traina", code=1)
    assert [prep.Dataset(out / split).image_size[0] for split in counts] == [286, 286, 256, 256]
    expected = Image.open(source / "trainB/0.jpg").resize((286, 286), Image.Resampling.BILINEAR)
    assert np.array_equal(prep.Dataset(out / "trainB")["trainB/0.jpg"]["image"], expected)
    (batch,) = prep.Loader(out / "trainA", 4)
    assert batch["image"].max() == 1 and -1 <= batch["image"].min() < 0

    command = [JOBS / "train_cyclegan.py", "--data", out, "--device", "cpu", "--width", 4, "--checkpoint"]
    before = interrupted(*command, tmp_path / "a.pt", "--epochs", 99, after="epoch 0:")
    epochs = torch.load(tmp_path / "a.pt")["loader"]["A"]["epoch"] + 3
    jobs = [start(*command, tmp_path / name, "--epochs", epochs, env=ONE_THREAD) for name in ("a.pt", "b.pt")]
    assert losses(finish(jobs[0]))[-1] < losses(before)[0] and finish(jobs[1])
    resumed, unbroken = (torch.load(tmp_path / name)["into"] for name in ("a.pt", "b.pt"))
    assert all(torch.equal(resumed[name], unbroken[name]) for name in unbroken)


def test_a_classifier_learns_from_growing_crops_and_resumes(tmp_path):
    random, files = np.random.default_rng(0), {}
    for number in range(150):
        tint = random.integers(0, 130, (*random.integers(70, 120, 2), 3), np.uint8)
        tint[..., number % 3] += 120
        files[f"{'val' if number < 30 else 'train'}/{'rgb'[number % 3]}/{number}.jpg"] = encoded(tint, "JPEG")
    python(JOBS / "preprocess_imagenet.py", "--input", write(tmp_path / "in", files), "--output", tmp_path / "out")
    flags = ["--data", tmp_path / "out", "--device", "cpu", "--checkpoint", tmp_path / "saved.pt", "--width", 8]
    flags += ["--batch-size", 8, "--first-size", 32, "--size", 64, "--epochs", 5]
    before = interrupted(JOBS / "train_imagenet.py", *flags, after="epoch 0 at 32 pixels")
    after = python(JOBS / "train_imagenet.py", *flags, env=ONE_THREAD)
    assert "The same command resumes" in before and "epoch 0" not in after
    assert re.search(r"epoch 4 at 64 pixels: 15 steps, loss \S+ accuracy (100|9\d)", after)


def test_a_small_model_learns_to_segment(tmp_path):
    files = segmented(range(48), "images/train/{}.png", "masks/train/{}.png")
    files |= segmented(range(48, 56), "images/val/{}.png", "masks/val/{}.png")
    python(JOBS / "preprocess_segmentation.py", "--input", write(tmp_path / "in", files), "--output", tmp_path / "out")
    flags = ["--classes", 4, "--device", "cpu", "--epochs", 20, "--batch-size", 4, "--size", 48, "--width", 8]
    said = python(JOBS / "train_segmentation.py", "--data", tmp_path / "out", *flags, env=ONE_THREAD)
    assert float(re.search(r"mean IoU ([\d.]+)", said)[1]) > 60  # Calling every pixel background gives about 20.


def test_faces_are_aligned_as_pillow_warps_them_and_their_landmarks_land_on_the_template(tmp_path, out):
    template = np.array(
        [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
    )
    table, files, expected = "path,label,x1,y1,x2,y2,x3,y3,x4,y4,x5,y5\n", {}, {}
    for number in range(12):
        turn, scale = 0.1 * number - 0.5, 1 + number / 8
        matrix = scale * np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
        points = (template - 56) @ matrix.T + 150 + np.random.default_rng(number).normal(0, 0.2, (5, 2))
        draw = ImageDraw.Draw(photo := Image.fromarray(noise(300, 300, 3, seed=number) // 4))
        for point in points:
            draw.circle(tuple(point), 3 * scale, "white")
        files[f"{number}.png"] = encoded(photo)
        table += f"{number}.png,{number % 2}," + ",".join(map(str, points.ravel().tolist())) + "\n"
        equations = [row for x, y in points + 0.5 for row in ([x, -y, 1, 0], [y, x, 0, 1])]
        a, b, right, down = np.linalg.lstsq(equations, (template + 0.5).ravel())[0]
        back = np.linalg.inv([[a, -b, right], [b, a, down], [0, 0, 1]])[:2].ravel()
        expected[f"{number}.png"] = photo.transform((112, 112), Image.Transform.AFFINE, back, Image.Resampling.BILINEAR)
    python(JOBS / "align_faces.py", "--input", write(tmp_path / "in", files | {"faces.csv": table}), "--output", out)
    data = prep.Dataset(out)
    assert len(data) == 12
    for row in data:
        assert np.array_equal(row["image"], expected[row["key"]])
        assert (row["image"][tuple(template.round().astype(int).T[::-1])] == 255).all()


def test_a_prepared_set_is_embedded_as_the_bare_model_does(data, out, monkeypatch):
    monkeypatch.setenv("WEIGHTS", "random")
    monkeypatch.syspath_prepend(JOBS)
    python(JOBS / "embed_images.py", "--input", data, "--output", out)
    faces, embedded = prep.Dataset(data), prep.Dataset(out)
    expected = run_path(JOBS / "embed_images.py")["Embed"]()(faces.column("image"))["embedding"]
    in_order = embedded.select(faces.column("key"))
    assert np.allclose(np.stack(in_order.column("embedding")), expected, atol=1e-4) and expected.shape == (240, 512)
    assert np.array_equal(in_order.column("label"), faces.column("label"))


def test_text_is_packed_into_blocks_with_no_token_lost(tmp_path, out):
    texts = [f"Document {n} " * (n % 50) for n in range(2500)]
    source = write(tmp_path / "in", {"corpus.jsonl": json_lines({"text": own} for own in texts)})
    python(JOBS / "pack_tokens.py", "--input", source, "--output", out, "--order", "source", env={"TOKENIZER": "bytes"})
    blocks = list(prep.Dataset(out))
    assert {len(row["tokens"]) for row in blocks} == {1024} and sum(row["count"] < 1024 for row in blocks) == 3
    tokens = np.concatenate([row["tokens"][: row["count"]] for row in blocks])
    assert tokens.tolist() == [token for text in texts for token in (*text.encode(), 256)]


def test_the_policys_loss_falls(tmp_path, out):
    python("-m", "prep", "episodes", "--input", lerobot(tmp_path / "in", [20, 25, 30]), "--output", out)
    said = python(JOBS / "train_policy.py", "--data", out, "--epochs", 12, "--batch-size", 8, env=ONE_THREAD)
    losses = list(map(float, re.findall(r"loss ([\d.]+)", said)))
    assert len(losses) == 12 and losses[-1] < losses[0] / 3
