import base64
import json
import os
import re
import shutil
import subprocess
from unittest import mock

import numpy as np
import pytest
import simplejpeg
from PIL import Image
from scenes import coco, scene, segmented
from support import SMALL, build, encoded, noise, opened, swatch, write
from test_cli import fails, inspected
from test_dry_run import KINDS
from test_episodes import frame, npz

import prep
from prep.cli.main import main

TRAP = "<img src=x onerror=document.title='ran'>&amp;"


def report(output, to):
    main(["report", str(output), "--to", str(to)])
    return to.read_text()


@pytest.fixture(scope="module")
def messy(tmp_path_factory):
    exif = Image.Exif()
    exif[0x0112] = 6
    files = {
        f"train/{TRAP}/{TRAP}.png": swatch(10), "train/cat/same.png": swatch(10), "train/cat/leaked.png": swatch(20),
        "train/cat/turned.jpg": encoded(Image.new("RGB", (8, 300), (90, 90, 90)), "JPEG", exif=exif),
        "train/cat/grey.png": encoded(Image.new("L", (8, 8), 30)), f"train/cat/{TRAP}.jpg": b"<script>",
        "test/cat/leaked too.bmp": swatch(20), "test/dog/own.png": swatch(40),
    }  # fmt: skip
    folder = tmp_path_factory.mktemp("messy")
    return build(write(folder / "in", files), folder / "out", width=8, height=8)


def test_inspect_gives_all_the_figures(messy, capsys):
    facts = inspected(messy, capsys)
    train = facts["splits"]["train"]
    assert train["rows_by_class"] == {TRAP: 1, "cat": 4, "dog": 0}
    assert [reject["key"] for reject in train["rejects"]] == [f"train/cat/{TRAP}.jpg"]
    images, levels = train["images"], np.array([10, 10, 20, 90, 30]) / 255
    assert (images["formats"], images["rotated"], images["converted"]) == (
        {"PNG RGB": 3, "JPEG RGB": 1, "PNG L": 1},
        1,
        1,
    )
    assert images["longer_sides"] == {"8 to 15": 4, "256 to 511": 1}
    assert np.allclose([images["mean"], images["std"]], [[levels.mean()] * 3, [levels.std()] * 3], atol=1e-3)
    (copies,) = train["duplicate_sets"]
    assert copies["labels_differ"] and {row["class"] for row in copies["rows"]} == {TRAP, "cat"}
    ((leak,),) = [leak["examples"] for leak in facts["leaks"]]
    assert [row["key"] for row in leak] == ["test/cat/leaked too.bmp", "train/cat/leaked.png"]
    main(["inspect", str(messy)])
    assert "Leak: 1 of the samples in test can be found in train" in capsys.readouterr().out


def test_in_a_browser_names_stay_text_and_every_picture_loads(messy, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    page = report(messy, tmp_path / "report.html")
    probe = """<script>onload = () => document.body.textContent = JSON.stringify({title: document.title,
        text: document.body.innerText, widths: [...document.images].map(i => i.naturalWidth),
        spills: document.documentElement.scrollWidth > innerWidth,
        }).replace(/[<>&]/g, c => "\\\\u00" + c.charCodeAt().toString(16))</script>"""
    # Without its content policy, so that it is the escaping that is tested.
    write(tmp_path, {"probed.html": re.sub("<meta http-equiv[^>]*>", "", page) + probe})
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom"
    flags += " --no-sandbox" * (os.geteuid() == 0)
    command = [browser, *flags.split(), f"--user-data-dir={tmp_path}/profile", f"file://{tmp_path}/probed.html"]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    seen = json.loads(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1])
    assert (
        seen["title"] == str(messy) and not seen["spills"] and len(seen["widths"]) >= 7 + 2 * 6 and all(seen["widths"])
    )
    for words in (
        f"train/cat/{TRAP}.jpg",
        "Leak: 1 in both test and train",
        "labels differ",
        "1 were rotated",
        "prep.Loader(",
    ):
        assert words in seen["text"]
    assert not re.search(r'(src|href)="(?!data:)', page)


@pytest.mark.parametrize("kind", ["stream", "episodes", "points", "custom"])
def test_every_kind_has_pictures(images, tmp_path, out, kind):
    make, kernel = KINDS[kind]
    assert report(build(make(tmp_path / "in", images), out, kernel), tmp_path / "r.html").count("data:image/") >= 6


def test_an_episode_gets_a_coloured_plot_and_only_its_shown_frames_are_decoded(tmp_path, out):
    files = {f"states_and_ims/0/ims/{step}.jpg": frame(0, step) for step in range(100)}
    files["obs_act_etc/0/data.npz"] = npz({"obs": np.arange(100.0)[:, None] * [1, -1]})
    build(write(tmp_path / "in", files), out, prep.Episodes())
    with mock.patch("simplejpeg.decode_jpeg", wraps=simplejpeg.decode_jpeg) as decoding:
        page = report(out, tmp_path / "r.html")
    frames, (plot,) = (
        [opened(base64.b64decode(text)) for text in re.findall(f'data:image/{form};base64,([^"]+)', page)]
        for form in ("jpeg", "png")
    )
    assert np.allclose([np.mean(image) for image in frames], [0, 33, 66, 99], atol=1) and decoding.call_count == 4
    assert len(plot.convert("RGB").getcolors()) == 3 and plot.convert("RGB").getpixel((0, 0)) == (255, 255, 255)


def test_it_reads_a_few_rows_and_does_without_the_sources(faces, tmp_path, out, s3, proxy):
    source = shutil.copytree(faces, tmp_path / "in")
    uri = s3.upload(build(source, out, dtype="float16", **SMALL), "d")
    shutil.rmtree(source)
    assert "The sources are no longer at" in report(uri, tmp_path / "r.html")
    assert proxy.fetched() < prep.Dataset(out).manifest.bytes / 4


def test_the_page_stays_small_with_many_classes(tmp_path, out):
    lines = "".join(f"{i % 9}.png c{i % 6000}\n" for i in range(9000))
    source = write(tmp_path / "in", {f"{i}.png": encoded(noise(2, 2, 3, seed=i)) for i in range(9)} | {"l.txt": lines})
    page = report(build(source, out, allow="repeated-images"), tmp_path / "r.html")
    assert len(page) < 200_000 and "Classes by their number of rows" in page


def test_it_overwrites_only_its_own_page(messy, tmp_path):
    assert report(messy, tmp_path / "r.html") == report(messy, tmp_path / "r.html")
    assert "not a report of prep's" in fails(
        "report", messy, "--to", write(tmp_path, {"mine.html": "mine"}) / "mine.html"
    )


def test_columns_named_pair_and_fold_do_not_hide_duplicates(tmp_path, out, capsys):
    listed = "path,label,pair,fold\na.png,0,0,0\nb.png,1,0,0\n"
    build(write(tmp_path / "in", {"a.png": swatch(1), "b.png": swatch(1), "list.csv": listed}), out, layout="list")
    capsys.readouterr()
    main(["inspect", str(out), "--json"])
    assert [found["copies"] for found in json.loads(capsys.readouterr().out)["duplicate_sets"]] == [2]


def pictures_after(page, heading):
    section = page.partition(heading)[2].partition("<h3>")[0]
    return [np.asarray(opened(base64.b64decode(own)), int) for own in re.findall(r'base64,([^"]*)', section)]


def test_masks_and_boxes_are_drawn_where_they_are(tmp_path, out):
    files = coco([0], size=(96, 96)) | segmented([0], size=(96, 96)) | {"images/0.png": swatch(0, (96, 96))}
    (drawn,) = pictures_after(report(build(write(tmp_path / "in", files), out), tmp_path / "r.html"), "Stored samples")
    ((_, (x1, _, x2, y2)),) = scene(0, (96, 96))[2]
    assert drawn[4 * y2 - 8, 2 * (x1 + x2)].max() in range(90, 150)  # The mask's tint.
    assert drawn[4 * y2, 2 * (x1 + x2)].sum() > 1.3 * drawn[4 * y2 - 8, 2 * (x1 + x2)].sum()  # The box's line.
    assert drawn[-5, -5].max() < 5


def test_duplicates_and_leaks_have_their_pictures(messy, tmp_path):
    page = report(messy, tmp_path / "report.html")
    assert [own.mean() for own in pictures_after(page, "Leak: 1")[:1]] == [20]
    assert [own.mean() for own in pictures_after(page.partition("<h2>train")[2], "Exact duplicates")] == [10]


def test_a_long_key_keeps_its_end(tmp_path, out):
    build(write(tmp_path / "in", {"deep/" * 80 + "the-end.png": swatch(1)}), out, layout="flat")
    assert "<bdi>…" in (page := report(out, tmp_path / "report.html")) and "the-end.png</bdi>" in page
