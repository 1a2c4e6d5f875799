"""A JPEG that is stored without re-encoding keeps its pixels, and nothing else."""

import re
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support import build, encoded, noise, opened, rows, write
from test_episodes import fields, npz

import prep
from prep.ops.jpeg_metadata import strip_metadata

SECRET = b"SECRET"


def segment(marker, content):
    return struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content


def photo():
    exif, image = Image.Exif(), Image.fromarray(noise(16, 24, 3))
    exif[0x013B] = SECRET.decode()
    tags = {"exif": exif, "comment": SECRET, "xmp": SECRET, "icc_profile": SECRET}
    return encoded(image, "MPO", save_all=True, append_images=[image.rotate(90)], **tags) + SECRET


def test_images_and_frames_are_stored_with_pixels_only(tmp_path):
    (row,) = rows(build(write(tmp_path / "in", {"a.jpg": photo()}), tmp_path / "a", encoding="jpeg"))
    files = {"obs_act_etc/0/data.npz": npz(fields(0, 1)), "states_and_ims/0/ims/0.jpg": photo()}
    (episode,) = rows(build(write(tmp_path / "play", files), tmp_path / "b", prep.Episodes()))
    assert row["image"] == episode["frames"][16:] == encoded(noise(16, 24, 3), "JPEG")
    assert np.array_equal(opened(row["image"]), opened(photo()))


extras = st.tuples(st.integers(0, 99), st.sampled_from([0xFE, *range(0xE0, 0xF0)]), st.binary(max_size=9))


@settings(max_examples=300)
@given(
    st.sampled_from(["RGB", "L"]), st.booleans(), st.integers(0, 2), st.lists(extras, max_size=5), st.integers(0, 2),
    st.binary(max_size=9),
)  # fmt: skip
def test_whatever_lies_between_segments_and_scans_is_removed(mode, progressive, restart, added, padding, tail):
    image = Image.fromarray(noise(24, 40, 3)).convert(mode)
    plain = encoded(image, "JPEG", progressive=progressive, restart_marker_blocks=restart)
    pieces = re.split(rb"(?=\xff[\xc0\xc2\xc4\xd9\xda\xdb\xdd])", plain)
    for at, marker, content in added:
        pieces[at % (len(pieces) - 1)] += b"\xff" * padding + segment(marker, SECRET + b"\xff\xd9\xff\xda" + content)
    assert strip_metadata(memoryview(b"".join(pieces) + tail + plain)) == plain


@pytest.mark.parametrize("jfif", [False, True])
@pytest.mark.parametrize("transform", [None, 0, 1])
@pytest.mark.parametrize("keep_rgb", [False, True])
def test_what_decides_the_colours_is_kept(jfif, transform, keep_rgb):
    plain = encoded(noise(16, 16, 3), "JPEG", keep_rgb=keep_rgb)
    head = segment(0xE0, b"JFIF\0\1\2\1\0\x48\0\x48\2\1" + SECRET) if jfif else b""
    if transform is not None:
        head += segment(0xEE, b"Adobe\0\x64\0\0\0\0" + bytes([transform]) + SECRET)
    data = plain[:2] + head + plain[plain.index(b"\xff\xdb") :]
    stripped = strip_metadata(data)
    assert SECRET not in stripped and np.array_equal(opened(stripped), opened(data))


@settings(max_examples=500)
@given(
    st.lists(st.tuples(st.integers(2, 999), st.sampled_from([0, 1, 2, 0xD0, 0xD9, 0xDA, 0xFF]))), st.integers(0, 3000)
)
def test_damage_never_crashes_the_parser(edits, end):
    data = bytearray(photo())
    for at, value in edits:
        data[at] = value
    stripped = strip_metadata(bytes(data[:end]))
    assert stripped is None or strip_metadata(stripped) == stripped
