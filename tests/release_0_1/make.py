"""How this folder was made: `PYTHONPATH=CHECKOUT:CHECKOUT/tests python make.py`, with a checkout of 9e8fe11."""

import json
import pickle
import re
from itertools import islice
from pathlib import Path

import numpy as np
from readings import LOADERS, SETS, read_set, resume
from support import ROOT, build, encoded, noise, write

import prep

assert prep.__version__ == "0.1.0"
HERE, INPUT = Path(__file__).parent, Path("/tmp/prep-0.1.0-input")
sets, random = HERE / "sets", np.random.default_rng(0)
pictures = [encoded(noise(16, 14, 3, seed=n)) for n in range(30)]
size = {"width": 14, "height": 16, "shard_rows": 16}

folders = write(
    INPUT / "folders", {f"id_{n % 3}/{n}.png": data for n, data in enumerate(pictures)} | {"id_0/bad.png": b""}
)
build(folders, sets / "raw", mean=(0.4, 0.5, 0.6), std=0.25, **size)
build(folders, sets / "jpeg", encoding="jpeg", mean=0.5, std=128 / 255, **size)
build(folders, sets / "floats", dtype="float16", color="grey", mean=0.5, std=0.5, **size)
names = ["train/cat/1", "train/dog/2", "train/dog/3", "val/cat/4", "val/dog/5"]
build(
    write(INPUT / "splits", {f"{name}.png": data for name, data in zip(names, pictures, strict=False)}), sets / "splits"
)
lines = [json.dumps({"path": f"{n}.png", "label": 2 * n, "box": [n, 1.5], "note": "é", "age": n / 2}) for n in range(3)]
build(
    write(INPUT / "table", {f"{n}.png": pictures[n] for n in range(3)} | {"a.jsonl": "\n".join(lines)}), sets / "table"
)
build(write(INPUT / "pairs", {"a.bin": pickle.dumps((pictures[:4], [True, False]))}), sets / "pairs")

for episode, steps in enumerate((9, 12)):
    write(INPUT / "play", {f"states_and_ims/{episode}/ims/{n}.png": pictures[n + episode] for n in range(steps)})
    (folder := INPUT / f"play/obs_act_etc/{episode}").mkdir(parents=True, exist_ok=True)
    np.savez(folder / "data.npz", obs=random.normal(size=(steps, 3)), acts=random.integers(0, 9, (steps, 2)))
build(INPUT / "play", sets / "frames", prep.Episodes())
build(INPUT / "play", sets / "raw-frames", prep.Episodes(frames=prep.Images(width=6, height=4)))

(INPUT / "points").mkdir(exist_ok=True)
for shape in range(2):
    np.save(INPUT / f"points/{shape}.npy", random.normal(size=(70, 3)))
build(INPUT / "points", sets / "points", prep.Points())


def row(data):
    return {
        "codes": np.frombuffer(data, np.uint8).reshape(1, -1),
        "size": len(data),
        "text": data.decode(),
        "raw": data,
    }


build(
    write(INPUT / "custom", {f"{'ab'[n % 2]}/{n}.txt": "x" * n for n in range(1, 15)}),
    sets / "custom",
    prep.Custom(row),
)

states = {}
for name, make in LOADERS.items():
    with make(sets, rank=0, world_size=2, workers=0) as loader:
        list(loader), list(islice(loader, 2))
        states[name] = {"state": loader.state_dict(), "batches": resume(sets, name, loader.state_dict())}
blocks = re.compile(r"(<!-- not run: [^>]*-->\n)?```(python|sh)\n(.*?)```", re.DOTALL)
pages = {
    page: blocks.findall((ROOT / page).read_text())
    for page in ["README.md", *(f"docs/{p.name}" for p in sorted(ROOT.glob("docs/*.md")))]
}
snippets = {page: [block[1:] for block in found if not block[0]] for page, found in pages.items()}
recorded = {"sets": {name: read_set(sets / name) for name in SETS}, "states": states, "snippets": snippets}
(HERE / "recorded.json").write_text(json.dumps(recorded) + "\n")
