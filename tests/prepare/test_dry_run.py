import re
from collections import Counter

import numpy as np
import pytest
from robot_data import frames, video
from support import encoded, noise, shards, swatch, write
from test_containers import in_folders, tar
from test_custom import measure
from test_episodes import play
from test_points import npy, sphere

import prep
from prep.prepare.estimate import estimate


def uneven_photos(folder, images):
    sides = np.random.default_rng(0).integers(20, 120, 300)
    return write(
        folder,
        {f"{i % 3}/{i}.jpg": encoded(noise(s, s, 3, seed=i), "JPEG") if i % 10 else b"" for i, s in enumerate(sides)},
    )


KINDS = {
    "photos": (uneven_photos, prep.Images(width=64, height=64, encoding="jpeg")),
    "stream": (lambda folder, images: write(folder, {"a.tgz": tar(in_folders(images), "w:gz")}), prep.Images()),
    "episodes": (lambda folder, _: play(folder), prep.Episodes()),
    "points": (
        lambda folder, _: write(folder, {f"{i}.npy": npy(sphere(50 * i + 9)[0]) for i in range(150)}),
        prep.Points(),
    ),
    "custom": (lambda folder, _: write(folder, {f"{i}.txt": "x" * i for i in range(1, 400)}), prep.Custom(measure)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_dry_run_writes_nothing_and_foresees_the_size(images, tmp_path, out, kind, monkeypatch):
    monkeypatch.setattr(estimate, "_MOST_SAMPLES", 100)
    monkeypatch.setattr("prep.prepare.estimate.dry_run._SECONDS", 600)
    make, kernel = KINDS[kind]
    settings = {
        "input": make(tmp_path / "in", images),
        "output": out,
        "kernel": kernel,
        "max_rejects": 0.5,
        "shard_rows": 100,
    }
    (guess,) = prep.run(prep.Job(dry_run=True, **settings)).estimates.values()
    assert not out.exists()
    (real,) = prep.run(prep.Job(engine="local", **settings)).manifests.values()
    assert (guess.samples, guess.shards, guess.classes) == (real.samples, len(shards(out)), real.num_classes)
    assert guess.bytes == pytest.approx(real.bytes, rel=0.1)
    assert sum(guess.rejects.values()) / guess.tried == pytest.approx(1 - real.rows / real.samples, abs=0.05)


def test_it_compares_encodings_and_prices_s3_requests(faces, s3, proxy, capsys):
    kernel, prices = (
        prep.Images(width=96, height=112, encoding="jpeg", quality=50),
        prep.Prices(thousand_gets=100, thousand_puts=0, cpu_hour=0),
    )
    job = prep.Job(input=s3.upload(faces, "in"), output=f"{s3.uri}/out", kernel=kernel, dry_run=True, prices=prices)
    (guess,) = prep.run(job).estimates.values()
    raw, *jpegs = guess.encodings
    assert [e.name for e in jpegs] == ["jpeg 50", "jpeg 75", "jpeg 90", "jpeg 95"] and raw.bytes == pytest.approx(
        240 * 96 * 112 * 3, rel=0.01
    )
    assert sorted(jpegs, key=lambda e: e.bytes) == sorted(jpegs, key=lambda e: e.psnr) == jpegs
    assert re.search(r"242 GETs.*\ncost +\$24\.20", capsys.readouterr().out)
    assert {method for method, _, _ in proxy.log} <= {"GET", "HEAD"}


def test_it_needs_no_output_and_covers_each_split(tmp_path):
    source = write(tmp_path, {"train/a.png": swatch(1), "test/b.png": b""})
    job = prep.Job(input=source, kernel=prep.Images(width=4, height=4), dry_run=True)
    assert [guess.rejects for guess in prep.run(job).estimates.values()] == [{"empty": 1}, {}]


def test_an_archive_on_s3_is_priced_as_it_is_then_read_and_merged(images, tmp_path, s3, proxy, capsys):
    source = s3.upload(write(tmp_path / "in", {"a.tar": tar(in_folders(images))}), "in")
    job = {"input": source, "output": f"{s3.uri}/out", "kernel": prep.Images(), "shard_rows": 20, "engine": "local"}
    prep.run(prep.Job(dry_run=True, **job))
    gets, puts = map(int, re.search(r"(\d+) GETs and (\d+) PUTs", capsys.readouterr().out).groups())
    proxy.log.clear()
    prep.run(prep.Job(**job))
    made = Counter(method for method, path, _ in proxy.log if "?" not in path)
    assert (gets, puts) == pytest.approx((made["GET"], made["PUT"]), 0.25)


@pytest.mark.parametrize(("bad", "warning"), [(8, "every sample that was tried"), (4, "--max-rejects 0.01"), (1, None)])
def test_it_warns_of_rejects_that_would_stop_the_job(tmp_path, bad, warning, monkeypatch):
    monkeypatch.setattr("prep.prepare.estimate.dry_run._SECONDS", 600)
    source = write(tmp_path, {f"{i}.png": swatch(i) * (i >= bad) for i in range(8)})
    said = "\n".join(prep.run(prep.Job(input=source, kernel=prep.Images(width=4, height=4), dry_run=True)).messages)
    assert re.search(f"warning +The job would stop: .*{warning}", said) if warning else "warning" not in said


@pytest.mark.parametrize(("part_bytes", "shard_rows"), [(1 << 20, None), (20_000, None), (20_000, 2)])
def test_the_shards_of_long_clips_are_counted_by_their_rows(tmp_path, out, part_bytes, shard_rows, monkeypatch):
    monkeypatch.setattr("prep.kernels.stored_episodes.PART_BYTES", part_bytes)
    monkeypatch.setattr("prep.prepare.plan.assign_shards._LEAST_BYTES", 1)
    source = write(tmp_path / "in", {f"{e}.mp4": video(frames(e, 12, (32, 48))) for e in range(3)})
    job = {"input": source, "output": out, "kernel": prep.Videos(encoding="raw"), "shard_rows": shard_rows}
    (guess,) = prep.run(prep.Job(dry_run=True, **job)).estimates.values()
    prep.run(prep.Job(engine="local", **job))
    assert guess.shards == len(shards(out))
