"""Rows that are chosen at training time, and TensorFlow. Faces, shuffled, in batches of 256."""

import json
import os
import sys
import time
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice, repeat
from typing import Any

import numpy as np

import prep
from benchmarks.harness import GLINT, PYTHON, Bench, Row, memory, ratio, run, with_frameworks
from benchmarks.inputs import face_folders, prepared_faces
from benchmarks.loading import COUNT, full_size_faces
from benchmarks.peers.timing import rate

GROUPS = prep.Groups(classes=64, each=4)
_CHOICES = {
    "plain": "",
    "mix": "A mix of three",
    "weights": "A mix of three with the weights 3, 2 and 1",
    "half": "A 50% subset",
    "balanced": "`balanced()`",
}


def _own(function: str, *arguments: object) -> Any:
    return run(PYTHON, "-m", "benchmarks.choosing", function, *arguments).said


def _chosen(name: str, whole: str, *thirds: str) -> float:
    import torch

    data = prep.Dataset(whole)
    if name in ("mix", "weights"):
        data = prep.mix(thirds, [3, 2, 1] if name == "weights" else None)
    data = data.split(0.5)[0] if name == "half" else data.balanced() if name == "balanced" else data
    loader = prep.Loader(data, 256, dtype=torch.uint8)
    return rate(lambda: (len(batch["label"]) for batch in loader))


def choices(bench: Bench) -> Iterator[Row]:
    """The sets of the mix are the plain one's faces, by thirds of its identities. So its labels are renumbered."""
    count = bench.count(COUNT)
    identities = sorted(face_folders(bench, count).iterdir())
    for encoding in ("jpeg", "raw"):
        whole, thirds = prepared_faces(bench, count, encoding), []
        for third in range(3):
            (source := bench.fresh("third")).mkdir()
            for folder in identities[third::3]:
                folder.copy_into(source)
            thirds.append(bench.fresh(f"third-{third}"))
            run(*GLINT, "--input", source, "--encoding", encoding, "--output", thirds[-1])
        rates = bench.race({name: partial(_own, "_chosen", name, whole, *thirds) for name in _CHOICES})
        for name, measure in islice(_CHOICES.items(), 1, None):
            yield ratio(rates, f"{measure}, `{encoding}`, against the plain loader", name, "plain", 0.9)
    for folder in (source, whole, *thirds):
        bench.fresh(folder.name)


def _groups(uri: str) -> float:
    loader = prep.Loader(uri, 256, sample=GROUPS, flip=True)
    return rate(lambda: (len(batch["label"]) for batch in loader))


def _groups_of_files(root: str) -> float:
    """The loader that prep replaces, with a sampler that draws classes and then their rows."""
    import torch

    from benchmarks.readers import OnTheFly

    files, random = OnTheFly(root), np.random.default_rng(0)
    labels = np.array([label for _, label in files.samples])
    rows = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    drawn = [
        [row for at in random.choice(len(rows), GROUPS.classes, False) for row in random.choice(rows[at], GROUPS.each)]
        for _ in range(len(labels) // 256)
    ]
    options = {"num_workers": len(os.sched_getaffinity(0)), "persistent_workers": True}
    loader = torch.utils.data.DataLoader(files, batch_sampler=drawn, multiprocessing_context="fork", **options)
    batches = chain.from_iterable(repeat(loader))
    return rate(lambda: (len(labels) for _, labels in islice(batches, 16)))


def groups(bench: Bench) -> Iterator[Row]:
    count = bench.count(COUNT)
    folders, data = face_folders(bench, count), prepared_faces(bench, count, "jpeg")
    rates = bench.race({"prep": partial(_own, "_groups", data), "files": partial(_own, "_groups_of_files", folders)})
    measure = "Batches of 64 classes with 4 rows each, flipped and normalised, against a `DataLoader` with a sampler"
    yield ratio(rates, f"{measure} that resizes the files", "prep", "files", 5)


def _selecting(uri: str) -> dict[str, float]:
    start = time.perf_counter()
    data = prep.Dataset(uri)
    half = data.select(data.column("label") % 2 == 0)
    said = {"seconds": time.perf_counter() - start, "memory": memory("self", "VmHWM"), "rows": len(data)}
    batches = half.batches(256, shuffle=True)
    list(islice(batches, 3))
    return said | {"first": time.perf_counter() - start, "state": len(json.dumps(batches.state_dict()))}


def full_size(bench: Bench) -> Iterator[Row]:
    said = _own("_selecting", full_size_faces(bench))
    measure = f'Opening {said["rows"]:,} rows, `column("label")`, and selecting half of them by it'
    yield Row(measure, said["seconds"], " s", f"the third batch has come after {said['first']:.1f} s", at_most=3)
    yield Row("The whole process's peak memory for that", said["memory"] / 1e9, " GB", at_most=0.5)
    yield Row("The state of a loader over that selection", said["state"], " bytes", at_most=1000)


def tensorflow(bench: Bench) -> Iterator[Row]:
    count = bench.count(COUNT)
    folders, data = face_folders(bench, count), prepared_faces(bench, count, "jpeg")
    script, records = "peers/tf_faces.py", bench.fresh("tf-records")
    with_frameworks(script, "write", data, folders, records)
    inputs = {"prep": data, "stored": records / "stored", "originals": records / "originals"}
    rates = bench.race({way: partial(with_frameworks, script, way, inputs[way]) for way in inputs})
    bench.fresh(records.name)
    measure = "`to_tf()` with crop and flip, normalised, against tuned `tf.data` on TFRecords of the same stored JPEGs"
    yield ratio(rates, measure, "prep", "stored", 2)
    yield ratio(rates, "The same, against `tf.data` that also resizes the original faces", "prep", "originals", 2)


MEASUREMENTS = [choices, groups, full_size, tensorflow]

if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
