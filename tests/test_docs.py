"""Every command and snippet in the manual runs, page by page, unless a comment above it says why it can't."""

import io
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io.wavfile
import torch
from robot_data import frames, lerobot, video
from scenes import coco, segmented
from support import GLINT, ROOT, build, by_key, opened, python, stored, write
from test_episodes import play
from test_points import sphere, text

import prep

sys.path.append(str(ROOT))
from benchmarks import chart

pytestmark = pytest.mark.slow

BLOCK = re.compile(r"(<!-- not run: [^>]*-->\n)?```(python|sh)\n(.*?)```", re.DOTALL)
MANUAL = ["README.md", *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]
READERS = ("docs/training.md", "docs/format.md", "docs/choosing.md", "docs/custom.md", "docs/frameworks.md")
ELSEWHERE = ("docs/cluster.md", "docs/frameworks.md")


def runnable(page):
    return [(kind, code) for skipped, kind, code in BLOCK.findall((ROOT / page).read_text()) if not skipped]


def wav(samples):
    buffer = io.BytesIO()
    scipy.io.wavfile.write(buffer, 8000, (9000 * np.sin(np.arange(samples))).astype(np.int16))
    return buffer.getvalue()


@pytest.mark.parametrize("page", [page for page in MANUAL if runnable(page) and page not in ELSEWHERE])
def test_the_page_runs(page, faces, images, tmp_path):
    run_page(page, runnable(page), faces, images, tmp_path)


def run_page(page, blocks, faces, images, tmp_path):
    data, out = tmp_path / "data", tmp_path / "out"
    shutil.copytree(faces, data / "faces")
    shutil.copytree(faces / "id_0", data / "photos")
    for split, number in (("train", 0), ("train", 1), ("val", 2), ("val", 3)):
        shutil.copytree(faces / f"id_{number}", data / "imagenet" / split / f"n0{number % 2}")
    play(data / "play")
    write(data / "shapes", {"a.xyz": text(np.hstack(sphere(900)))})
    lerobot(data / "lerobot", [9, 20])
    write(data / "clips", {f"{n}/a.mp4": video(frames(0, 20, (32, 48))) for n in ("jump", "run")})
    write(data / "scans", {"0.bin": np.arange(400, dtype=np.float32).tobytes()})
    write(data / "audio", {"yes/1.wav": wav(4000), "no/2.wav": wav(9000), "no/3.wav": wav(9), "no/4.wav": wav(999)})
    write(data, {"corpus.jsonl": '{"title": "A", "text": "One. Two."}\n{"title": "B", "text": "Three."}\n'})
    write(data / "scenes", segmented(range(9)))
    write(data / "objects", coco(range(9)))
    if page in READERS:
        build(faces, out / "faces", width=96, height=112)
        build(faces, out / "small", encoding="jpeg")
        build(faces, out / "more", width=96, height=112, exclude="id_[0-5]")
        build(data / "play", out / "play", prep.Episodes())
        build(data / "shapes", out / "shapes", prep.Points())
        sides = write(data / "horses", {"trainA/1.jpg": images[0][1], "trainB/1.jpg": images[1][1]})
        build(sides, out / "horses", width=286, height=286)
    script = "import subprocess\nsteps = []\ndef step(*tensors): steps.append(sum(t.float().sum() for t in tensors))\n"
    script += "\n".join(
        code if kind == "python" else f"subprocess.run(['bash', '-ec', {code!r}], check=True)" for kind, code in blocks
    )
    script = (
        script
        if torch.cuda.is_available()
        else script.replace('"cuda"', '"cpu"').replace("prep doctor", "prep doctor --cpu")
    )
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    said = python(
        write(tmp_path, {"page.py": script + "\nprint('steps', len(steps))"}) / "page.py", cwd=tmp_path, env=path
    )
    assert ("steps 0" in said) != any(re.search(r"(?<![\w.])step\(", code) for _, code in blocks)


def prepare_as_the_readme_does(faces, tmp_path):
    shutil.copytree(faces, tmp_path / "data/faces")
    (command,) = (code for _, code in runnable("README.md") if "--class-order text" in code)
    python("-m", *shlex.split(command.replace("\\\n", "")), cwd=tmp_path)
    return tmp_path / "out/faces"


def test_both_sides_of_the_readmes_diff_give_the_same_tensors(faces, tmp_path):
    """Each side draws its own order and flips, so a sample is compared as its label and both of its mirror images."""
    prepare_as_the_readme_does(faces, tmp_path)
    (diff,) = re.findall(r"```diff\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)

    def epoch(signs):
        code = "\n".join(line[1:] for line in diff.splitlines() if line[0] in signs).replace('"cuda"', '"cpu"')
        before = "import torch\nsteps = []\ndef step(*tensors): steps.append(tensors)\n"
        python("-c", f"{before}{code}\ntorch.save((num_classes, steps), 'epoch.pt')", cwd=tmp_path)
        num_classes, steps = torch.load(tmp_path / "epoch.pt")
        samples = sorted(
            (int(label), *sorted(side.numpy().tobytes() for side in (image, image.flip(-1))))
            for images, labels in steps
            for image, label in zip(images, labels, strict=True)
        )
        return num_classes, [(own.dtype, own.shape) for step in steps for own in step], samples

    old, new = epoch(" -"), epoch(" +")
    assert old[:2] == new[:2] and len(old[2]) == 240
    assert all(ours == theirs for ours, theirs in zip(new[2], old[2], strict=True))


def test_the_glint_script_differs_from_the_exact_recipe_as_the_readme_says(faces, tmp_path):
    exact = prepare_as_the_readme_does(faces, tmp_path)
    python(GLINT, "--input", faces, "--output", tmp_path / "raw", "--encoding", "raw", "--class-order", "text")
    assert stored(tmp_path / "raw") == stored(exact)

    python(GLINT, "--input", faces, "--output", default := tmp_path / "default")
    pixels, files = by_key(exact, "image"), by_key(default, "image")
    errors = [np.asarray(opened(files[key]), int).ravel() - np.frombuffer(pixels[key], np.uint8) for key in pixels]
    assert round(np.abs(errors).mean()) == 3
    assert round(np.mean([len(file) for file in files.values()]) / 1000) == 5
    assert prep.Dataset(exact).classes[:3] == ["id_0", "id_1", "id_10"]
    assert prep.Dataset(default).classes == [f"id_{n}" for n in range(12)]


def test_the_chart_has_the_figures_of_the_performance_page():
    drawn = chart.chart((ROOT / "docs/performance.md").read_text())
    assert (ROOT / "docs/peers.svg").read_text() == drawn, "Run python -m benchmarks.chart."


def test_the_cluster_page_configures_a_stack_and_ray_takes_its_commands(s3, tmp_path, monkeypatch):
    """The rest of that page needs machines. Its `ray` commands are parsed, and `benchmarks.launch` rehearses them."""
    from ray.dashboard.modules.job.cli import job_cli_group
    from ray.scripts.scripts import cli

    monkeypatch.chdir(shutil.copytree(ROOT / "cluster", tmp_path / "cluster").parent)
    lines = "\n".join(code for _, code in runnable("docs/cluster.md")).replace("\\\n", "").splitlines()
    commands = [words for line in lines if (words := shlex.split(line.replace(">/dev/null", ""), comments=True))]
    (configure,) = (words[1:] for words in commands if words[0] == "python")
    python(*configure, "--stack", "manual")
    assert "PREP_INPUT=s3://my-bucket/glint360k" in Path("cluster/aws-cpu.yaml").read_text()
    for _, *words in (words for words in commands if words[0] == "ray"):
        group, (name, *arguments) = (job_cli_group, words[1:]) if words[0] == "job" else (cli, words)
        group.commands[name].make_context(name, arguments)
        assert all((ROOT / word).is_file() for word in arguments if word.endswith((".py", ".yaml")))


def test_links_lead_somewhere():
    for page in map(ROOT.joinpath, MANUAL):
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
