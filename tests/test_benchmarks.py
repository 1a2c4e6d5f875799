"""That the benchmarks compare what they say they do. Nothing here is timed."""

import sys

import pytest
import torch
from support import ROOT, build

import prep

sys.path.append(str(ROOT))
from benchmarks import chart, harness, readers


def test_resizing_on_the_fly_gives_what_the_loader_gives(faces, out):
    build(faces, out, width=96, height=112, mean=0.5, std=128 / 255)
    (batch,) = prep.Loader(out, 240, flip=True, key=True)
    ours, peer, mirrored = dict(zip(batch["key"], batch["image"], strict=True)), readers.OnTheFly(str(faces)), 0
    for i, (path, _) in enumerate(peer.samples):
        theirs, own = peer[i][0], ours[path.removeprefix(f"{faces}/")]
        mirrored += not torch.equal(theirs, own)
        assert theirs.dtype == own.dtype and (torch.equal(theirs, own) or torch.equal(theirs.flip(-1), own))
    assert 0 < mirrored < 240


def test_a_pool_workers_memory_is_seen():
    child = "import time; held = b'x' * 200_000_000; time.sleep(1)"
    parent = "import subprocess, sys; subprocess.run([sys.executable, '-c', sys.argv[1]])"
    peak = harness.run(sys.executable, "-c", parent, child, watch=True).peak
    assert peak["pool"] > 200e6 and not peak["ray"]


def test_a_panel_puts_the_strongest_peer_first_and_refuses_rows_of_other_races():
    def page(**own):
        rows = (
            harness.ratio({"own": rate, "peer": 1000 * len(name)}, f"Against {name}", "own", "peer", None)
            for name, rate in own.items()
        )
        return "\n".join(map(str, rows))

    peers = {"A": "Against one", "B": "Against three"}
    assert list(chart.bars(page(one=4000, three=4000), peers).items()) == [("prep", 4000), ("B", 5000), ("A", 3000)]
    with pytest.raises(ValueError, match="not of one race"):
        chart.bars(page(one=4000, three=9000), peers)
