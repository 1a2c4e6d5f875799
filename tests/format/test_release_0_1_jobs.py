"""A job that 0.1.0 finished has nothing left to do."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
from support import ROOT, encoded, noise, write

import prep
from prep.storage.local import LocalFolder

JOBS = {
    "raw": (prep.Images(width=14, height=16, mean=(0.4, 0.5, 0.6), std=0.25), 16),
    "frames": (prep.Episodes(), None),
    "points": (prep.Points(), None),
}


@pytest.mark.parametrize("name", JOBS)
def test_running_it_again_changes_nothing(name, tmp_path, out, monkeypatch):
    """The input is made anew from the plan's listing, since no copy would keep the files' versions."""
    shutil.copytree(ROOT / "tests/release_0_1/sets" / name, out)
    (inputs,) = json.loads((out / "_prep/plan.json").read_text())["input_parts"]
    listing = pa.ipc.open_stream((out / inputs).read_bytes()).read_all().sort_by("file")
    source = write(tmp_path / "in", dict.fromkeys(listing["file"].to_pylist(), encoded(noise(16, 14, 3))))
    for path in source.rglob("*.npz"):
        np.savez(path, obs=np.ones((3, 3)))
    real = LocalFolder.listing
    monkeypatch.setattr(LocalFolder, "listing", lambda f, under="": listing if f.uri == str(source) else real(f, under))
    monkeypatch.setattr(
        LocalFolder, "read_spans", lambda f, spans: enumerate(f.read(span.name) if span.name else b"" for span in spans)
    )
    kernel, shard_rows = JOBS[name]
    result = prep.run(prep.Job(input=source, output=out, kernel=kernel, shard_rows=shard_rows, engine="local"))
    assert result.built == 0 and "nothing to do" in result.messages[-1]
