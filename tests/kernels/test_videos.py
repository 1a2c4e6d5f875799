"""Clips, against what was written and against FFmpeg's own filters."""

import io
import tarfile
import zipfile
from contextlib import suppress

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from robot_data import frames, level, video
from support import build, by_name, noise, python, write
from test_episodes import reasons

import prep
from prep.ops import video as video_file
from prep.sources import by_range

pytestmark = pytest.mark.slow

CLIPS = {f"{label}/{e}.mp4": video(frames(e, 20, (32, 48))) for e, label in enumerate(["jump", "jump", "run", "run"])}
CORNER = np.pad(np.full((16, 16, 3), 255, np.uint8), ((0, 16), (0, 32), (0, 0)))


def frames_at(data, fps):
    return (frame.pixels() for frame in video_file.frames_at(data, fps))


def levels(pictures):
    return np.array([own[4, 4, 1] for own in pictures], int)


def archive(kind, files):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") if kind == "zip" else tarfile.open(fileobj=file, mode="w") as own:
        for name, data in files.items():
            if kind == "zip":
                own.writestr(name, data)
            else:
                (member := tarfile.TarInfo(name)).size = len(data)
                own.addfile(member, io.BytesIO(data))
    return {f"clips.{kind}": file.getvalue()}


@pytest.mark.parametrize("large", [0, 1 << 20])
@pytest.mark.parametrize("kind", ["folders", "table", "tar", "zip"])
def test_clips_with_their_classes_at_a_rate(tmp_path, out, kind, large, either_way, monkeypatch):
    monkeypatch.setattr(by_range, "_LARGE", large)
    table = "video,label\n" + "".join(f"{name[-5:]},{name[:-6]}\n" for name in CLIPS)
    flat = {name[-5:]: data for name, data in CLIPS.items()} | {"labels.csv": table}
    files = {"folders": CLIPS, "table": flat}.get(kind) or archive(kind, CLIPS)
    data = prep.Dataset(build(write(tmp_path / "in", files), out, prep.Videos(fps=4, width=24, height=16)))
    assert sorted((row["key"][-5], row["label"]) for row in by_name(out)) == [(name[-5], [name[:-6]]) for name in CLIPS]
    for row in data:
        expected = [level(int(row["key"][-5]), int(step * 2.5)) for step in range(8)]
        assert row["frames"].shape == (8, 16, 24, 3) and np.abs(levels(row["frames"]) - expected).max() <= 2
    (batch,) = data.batches(99, sample=prep.Windows(4, shift=2))
    assert batch["frames"].shape == (12, 4, 16, 24, 3) and sorted(batch["label"]) == [0] * 6 + [1] * 6


@pytest.mark.parametrize("container", ["mp4", "matroska", "mpegts", "avi"])
@pytest.mark.parametrize("fps", [24, 30])
def test_at_its_own_rate_a_clip_gives_each_frame_once(container, fps):
    found = levels(frames_at(video(frames(0, 31, (32, 48)), fps, container=container), fps))
    assert len(found) == 31 and np.abs(found - levels(frames(0, 31, (32, 48)))).max() <= 2


def test_a_variable_rate_shows_each_frame_until_the_next():
    times = [500, 540, 1400, 1450, 1480, 2500, 2600]
    found = levels(frames_at(video(frames(0, 7, (32, 48)), times=times, container="matroska"), 5))
    expected = [level(0, np.searchsorted(times, 500 + 200 * step, "right") - 1) for step in range(11)]
    assert len(found) == 11 and np.abs(found - expected).max() <= 2


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_rotation_tags_are_applied(degrees, mirrored):
    (found,) = frames_at(video([CORNER], setup=lambda own: own.set_display_rotation(degrees, hflip=mirrored)), 10)
    expected = np.rot90(CORNER, degrees // 90)[:, :: -1 if mirrored else 1]
    assert np.array_equal(found > 128, expected > 128)


def test_full_and_limited_range_give_the_same_greys():
    greys = np.repeat(np.array([0, 10, 128, 245, 255], np.uint8), 16)[None, :, None].repeat(16, 0).repeat(3, 2)
    for pixels in ("yuv420p", "yuvj420p", "yuv420p10le"):
        (found,) = frames_at(video([greys], pixels=pixels), 10)
        assert np.abs(found.astype(int) - greys)[:, 8::16].max() <= 3, pixels


@pytest.mark.parametrize("size", [(96, 64), (48, 32), (71, 51)])
@pytest.mark.parametrize("kind", ["yuv420p", "yuvj420p", "yuv444p", "yuv420p10le", "bt709", "turned"])
def test_a_stored_jpeg_has_the_colours_that_were_filmed(tmp_path, out, kind, size):
    colours = np.array([[[200, 30, 40], [20, 180, 60]], [[250, 250, 250], [10, 10, 200]]], np.uint8)
    filmed, setup = colours.repeat(32, 0).repeat(48, 1), None
    if kind == "turned":
        filmed, setup = np.rot90(filmed, -1).copy(), lambda own: own.set_display_rotation(90)
    data = video([filmed], pixels=kind if "yuv" in kind else "yuv420p", setup=setup, bt709=kind == "bt709")
    build(write(tmp_path / "in", {"a.mp4": data}), out, prep.Videos(width=size[0], height=size[1]))
    (stored,) = prep.Dataset(out)[0]["frames"]
    assert (
        np.abs(stored[size[1] // 6 :: size[1] * 2 // 3, size[0] // 6 :: size[0] * 2 // 3] - colours.astype(int)).max()
        <= 6
    )


def streamable(container, tmp_path):
    """With its index at the front, so that the start of the file still plays."""
    path, options = tmp_path / "whole", {"movflags": "faststart"} if container == "mp4" else {}
    data = video([noise(32, 48, 3, seed=step) for step in range(40)])
    with av.open(io.BytesIO(data)) as source, av.open(str(path), "w", container, options=options) as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in source.demux():
            if packet.dts is not None:
                packet.stream = stream
                output.mux(packet)
    return path.read_bytes()


@pytest.mark.parametrize("container", ["mp4", "matroska"])
def test_a_clip_that_is_cut_off_anywhere_is_a_reject(container, tmp_path):
    data = streamable(container, tmp_path)
    assert len(list(frames_at(data, 10))) == 40
    with av.open(io.BytesIO(data)) as file:
        between_frames = [packet.pos for packet in file.demux() if packet.size][1:-4]
    for end in [*between_frames, *range(0, len(data) * 9 // 10, 2999)]:
        with pytest.raises(prep.Reject):
            list(frames_at(data[:end], 10))


@settings(max_examples=150)
@given(st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 255)), min_size=1, max_size=4))
def test_any_damage_gives_frames_or_a_reject(changes):
    data = bytearray(CLIPS["run/2.mp4"])
    for at, value in changes:
        data[at % len(data)] = value
    with suppress(prep.Reject):
        assert all(own.dtype == np.uint8 and own.ndim == 3 for own in frames_at(bytes(data), 2))


def test_bad_clips_are_rejects_and_a_playlist_is_not_followed(tmp_path, out):
    playlist = "ffconcat version 1.0\nfile 2.mp4\n"
    bad = {"jump/a.mp4": b"", "jump/b.mkv": b"no video", "run/c.mp4": CLIPS["run/2.mp4"][:-99], "run/d.mp4": playlist}
    flags = ["--input", write(tmp_path / "in", CLIPS | bad), "--output", out, "--max-rejects", 1, "--engine", "pool"]
    assert "with 20 to 20 in a clip" in python("-m", "prep", "videos", *flags)
    assert reasons(out).keys() == bad.keys() and prep.Dataset(out).column("fps").tolist() == [10] * 4


def test_clips_of_several_sizes_need_one(tmp_path, out):
    source = write(tmp_path / "in", CLIPS | {"run/9.mp4": video(frames(0, 3, (16, 16)))})
    with pytest.raises(prep.PrepError, match="pass --width, --height"):
        build(source, out, prep.Videos())


def test_real_clips(real, tmp_path):
    counts = {"av1_video.mkv": 125, "nasa_13013.mp4": 390, "nasa_13013_rotated.mp4": 17}
    for path in sorted((real / "video").iterdir()):
        rows = list(prep.Dataset(build(path, tmp_path / path.stem, prep.Videos(encoding="raw"))))
        with av.open(str(path)) as file:
            theirs = list(file.decode(file.streams.best("video")))
        assert sum(row["steps"] for row in rows) == counts.get(path.name, len(theirs)), path.name
        first = theirs[0].to_ndarray(format="rgb24")
        if "non_zero" not in path.name:  # Its pixels are not square.
            assert np.array_equal(rows[0]["frames"][0], np.rot90(first, theirs[0].rotation // 90)), path.name


def test_a_tables_columns_keep_clear_of_the_clips_own(tmp_path, out, capsys):
    table = "video,label,start,fps\n" + "".join(f"{name[-5:]},{name[:-6]},7,99\n" for name in CLIPS)
    source = write(tmp_path / "in", {name[-5:]: data for name, data in CLIPS.items()} | {"labels.csv": table})
    (batch,) = prep.Dataset(build(source, out, prep.Videos())).batches(9, sample=prep.Windows(20))
    assert [batch[name][0] for name in ("start", "source_start", "fps", "source_fps")] == [0, 7, 10, 99]
    assert "does not trim it" in capsys.readouterr().err
