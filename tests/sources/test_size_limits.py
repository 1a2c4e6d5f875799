"""Small files that expand are refused from their headers, and what is under the limits fits in memory."""

import gzip
import io
import struct
import sys
import threading
import zipfile
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image
from support import build, encoded, noise, python, rows, shards, swatch, write
from test_containers import idx, table, zipped
from test_episodes import npz, reasons
from test_points import npy, ply, text
from tf_writer import tfrecord

import prep
from prep.kernels import image_rows
from prep.ops import decode

linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs RLIMIT_AS")
CAPPED = """
import resource, runpy
resource.setrlimit(resource.RLIMIT_AS, (3_500_000 * 1024,) * 2)
runpy.run_module("prep", run_name="__main__")
"""


def capped(kind, source, out, *flags):
    """The command line under `ulimit -v 3500000`. Libraries reserve memory for each thread, so those are few."""
    arguments = kind, "--input", source, "--output", out, "--engine", "local", *flags
    python("-c", CAPPED, *arguments, env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"})
    return prep.Dataset(out)


def blank_png(side):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    head, lines = struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0), bytes(side * (1 + -(-side // 8)))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", head) + chunk(b"IDAT", zlib.compress(lines)) + chunk(b"IEND", b"")


@linux
@pytest.mark.slow
def test_484_megapixels_are_a_reject_and_phone_photographs_work(tmp_path, out):
    exif = Image.Exif()
    exif[0x0112] = 6
    photo = encoded(Image.new("RGB", (16320, 12240), (9, 9, 9)), "JPEG", exif=exif)
    source = write(tmp_path / "in", {"0.png": blank_png(22000), "1.jpg": photo, "2.jpg": photo, "3.png": swatch(9)})
    data = capped("images", source, out, "--width", "32", "--height", "32", "--shard-rows", "1")
    assert data.manifest.rejects == {"too many pixels": 1} and all((row["image"] == 9).all() for row in data)


@linux
@pytest.mark.slow
def test_an_npz_that_holds_1300_mb_is_a_reject(tmp_path, out):
    file = io.BytesIO()
    with (
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("obs.npy", "w") as to,
    ):
        np.lib.format.write_array_header_1_0(to, {"descr": "<f4", "fortran_order": False, "shape": (1300, 250_000)})
        to.writelines([bytes(1_000_000)] * 1300)
    files = {"0.npz": file.getvalue()} | {f"{i}.npz": npz({"obs": np.ones((3, 2))}) for i in (1, 2, 3)}
    assert capped("episodes", write(tmp_path / "in", files), out).manifest.rejects == {"too large": 1}


@pytest.mark.parametrize(
    ("format", "options", "cost"),
    [
        ("JPEG", {"progressive": True}, 6),
        ("JPEG", {"progressive": True, "subsampling": 0}, 9),
        ("TIFF", {}, 8),
        ("TIFF", {"compression": "tiff_lzw"}, 12),
        *((format, {}, decode.PIXEL_BYTES[format]) for format in ("PNG", "GIF", "WEBP", "AVIF", "JPEG2000")),
    ],
)
def test_an_images_limit_depends_on_its_format_and_its_file(format, options, cost, monkeypatch):
    data = encoded(noise(16, 16, 3), format, **options)
    monkeypatch.setattr(decode, "LARGE_PIXELS", 0)
    monkeypatch.setattr(decode, "MAX_MEMORY", len(data) + 256 * cost)
    assert decode.decode(data, 3, 0).pixels.shape == (16, 16, 3)
    with pytest.raises(prep.Reject, match="too many pixels"):
        decode.decode(data + b"\0", 3, 0)


def test_threads_take_turns_with_large_images_even_after_a_reject(monkeypatch):
    inside, fit = threading.Lock(), image_rows._fitting().fit

    def alone(*arguments):
        assert inside.acquire(blocking=False)
        threading.Event().wait(0.01)
        inside.release()
        return fit(*arguments)

    def work(_):
        convert = prep.Images(width=4, height=4, color="rgb").resolve(iter(())).converter(Counter())
        with pytest.raises(prep.Reject):
            convert(swatch(1)[:45], False)
        convert(swatch(1), False)

    monkeypatch.setattr(decode, "LARGE_PIXELS", 0)
    monkeypatch.setattr("prep.ops.fit.fit", alone)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))


def test_a_row_that_no_worker_could_hold_is_refused_or_cut(tmp_path, out, monkeypatch):
    with pytest.raises(prep.PrepError, match="16384x16384 takes 805,306,368 bytes"):
        build(write(tmp_path / "in", {"0.png": swatch(1)}), out, width=16384, height=16384)
    assert not prep.Images(width=16384, height=16384, color="grey").resolve(iter(())).threaded
    monkeypatch.setattr("prep.kernels.stored_episodes.MAX_ROW_BYTES", 99)
    build(write(tmp_path / "play", {"0.npz": npz({"obs": np.ones(25)})}), tmp_path / "cut", prep.Episodes())
    assert [(row["first_step"], row["steps"]) for row in rows(tmp_path / "cut")] == [(0, 24), (24, 1)]


def test_shards_are_sized_by_what_episodes_unpack_to(tmp_path, out):
    data = npz({"obs": np.zeros((4, 1 << 19), np.float32)})
    assert len(shards(build(write(tmp_path / "in", {f"{i}.npz": data for i in range(3)}), out, prep.Episodes()))) == 3


def test_large_episodes_are_read_alone_and_measured_in_parts(tmp_path, out, monkeypatch):
    obs = noise(2, 50, 3).astype(np.float32)
    monkeypatch.setattr("prep.sources.parts._READ_ALONE", 0)
    monkeypatch.setattr("prep.kernels.stored_episodes._MEASURED_AT_ONCE", 20)
    data = prep.Dataset(
        build(write(tmp_path / "in", {f"{i}.npz": npz({"obs": obs[i]}) for i in (0, 1)}), out, prep.Episodes())
    )
    assert np.array_equal([row["obs"] for row in data], obs) and np.allclose(
        data.statistics["obs"].std, obs.std((0, 1))
    )


@pytest.mark.parametrize("limit", [("MAX_POINTS", 5), ("MAX_NUMBERS", 15)])
def test_clouds_with_too_many_points_are_rejects(tmp_path, out, limit, monkeypatch):
    for module in ("point_limits", "point_text"):
        monkeypatch.setattr(f"prep.sources.formats.{module}.{limit[0]}", limit[1])
    files = {"ok.xyz": text(np.eye(5, 3)) + "\n\n# end\n", "a.xyz": text(np.eye(6, 3)), "b.npy": npy(np.eye(6, 3))}
    build(write(tmp_path / "in", files | {"c.ply": ply(np.eye(6, 3), "ascii")}), out, prep.Points(), max_rejects=1)
    assert len(rows(out)) == 1 and all(reason.startswith("too many points") for reason in reasons(out).values())


LARGE = swatch(1).ljust(5000, b"\0")


@pytest.mark.parametrize(
    ("name", "data", "limit"),
    [
        ("a.zip", zipped({"0.png": swatch(1), "1.png": LARGE}), "formats.zip.MAX_UNPACKED_BYTES"),
        ("a.parquet", table({"image": [swatch(1), LARGE]}), "formats.parquet.MAX_RECORD_BYTES"),
        ("a.parquet", table({"image": [swatch(1), LARGE * 9]}, row_group_size=1), "formats.parquet.MAX_RECORD_BYTES"),
    ],
    ids=["zip", "cell", "group"],
)
def test_a_member_that_is_too_large_is_a_reject(tmp_path, out, name, data, limit, monkeypatch):
    monkeypatch.setattr(f"prep.sources.{limit}", 4000)
    assert prep.Dataset(build(write(tmp_path / "in", {name: data}), out, max_rejects=1)).manifest.rejects == {
        "too large": 1
    }


@pytest.mark.parametrize(
    ("name", "data", "limit"),
    [
        ("a.tfrecord", tfrecord([{"image": LARGE}]), "formats.tf_example.MAX_RECORD_BYTES"),
        ("a.bin", LARGE, "presets.verification.MAX_UNPACKED_BYTES"),
        ("a-idx3-ubyte.gz", gzip.compress(idx(noise(5000, 1, 1))), "formats.idx.MAX_IMAGES"),
    ],
    ids=["tfrecord", "bin", "idx"],
)
def test_a_container_past_its_limit_is_named(tmp_path, out, name, data, limit, monkeypatch):
    monkeypatch.setattr(f"prep.sources.{limit}", 4000)
    with pytest.raises(prep.PrepError, match=f"{name} .* 4,000"):
        build(write(tmp_path / "in", {name: data}), out)
