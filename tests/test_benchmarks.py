"""That the benchmarks compare what they say they do. Nothing here is timed."""

import io
import sys

import numpy as np
import pytest
import torch
from PIL import Image, JpegImagePlugin
from support import ROOT, build

import prep

sys.path.append(str(ROOT))
from benchmarks import chart, estimates, harness, made, photo_sets, readers


def test_resizing_on_the_fly_gives_what_the_loader_gives(faces, out):
    build(faces, out, width=96, height=112, mean=0.5, std=128 / 255)
    (batch,) = prep.Loader(out, 240, flip=True, key=True)
    ours, peer, mirrored = dict(zip(batch["key"], batch["image"], strict=True)), readers.OnTheFly(str(faces)), 0
    for i, (path, _) in enumerate(peer.samples):
        theirs, own = peer[i][0], ours[path.removeprefix(f"{faces}/")]
        mirrored += not torch.equal(theirs, own)
        assert theirs.dtype == own.dtype and (torch.equal(theirs, own) or torch.equal(theirs.flip(-1), own))
    assert 0 < mirrored < 240


def test_the_cost_of_the_reports_figures_is_measured_on_the_real_kernel(tmp_path):
    (row,) = estimates.figures(harness.Bench(tmp_path, 1, 1))
    assert np.isfinite(row.value) and "Glint kernel" in row.measure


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


def test_a_photos_variants_are_distinct_and_keep_its_size_and_compression(tmp_path):
    ((_, data),) = made.photos(1, 200, 150)
    Image.open(io.BytesIO(data)).save(path := tmp_path / "a.jpg", quality=96, subsampling="4:4:4")
    photo, files = Image.open(path), list(photo_sets.variants(path, 50))
    assert len(set(files)) == 50
    for file in files:
        image = Image.open(io.BytesIO(file))
        assert (image.size, image.quantization) == (photo.size, photo.quantization)
        assert JpegImagePlugin.get_sampling(image) == JpegImagePlugin.get_sampling(photo)
        assert len(file) == pytest.approx(path.stat().st_size, rel=0.05)


def test_a_large_photo_is_no_more_work_than_two_usual_ones(tmp_path):
    for number, side in enumerate((64, 64, 64, 640)):
        Image.new("RGB", (side, side)).save(tmp_path / f"{number}.JPEG")
    Image.new("L", (32, 32)).save(tmp_path / "grey.jpg")
    sides = [Image.open(io.BytesIO(data)).width for _, data in photo_sets.multiplied(tmp_path, 302)]
    assert (len(sides), sides.count(64), sides.count(640)) == (302, 300, 2)


def test_made_up_masks_have_as_many_edges_as_real_ones():
    edges = [np.count_nonzero(np.diff(photo_sets.mask(640, 480, seed))) / 480 for seed in range(20)]
    assert 5 < np.mean(edges) < 7


def test_a_peer_that_is_not_installed_is_unavailable_but_one_that_fails_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("PEERS_PYTHON", sys.executable)
    (script := tmp_path / "peer.py").write_text("import no_such_peer")
    with pytest.raises(harness.Unavailable, match="lack no_such_peer"):
        harness.peer(str(script))
    script.write_text("1 / 0")
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        harness.peer(str(script))
