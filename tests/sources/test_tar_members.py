"""Sparse members and links give what unpacking the archive would."""

import gzip
import io
import subprocess
import tarfile
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import build, by_key, encoded, noise, rows, swatch, write
from test_containers import idx, tar

import prep
from prep.sources.formats import tar_headers
from prep.sources.formats import zip as zip_source

HARD, SOFT = tarfile.LNKTYPE, tarfile.SYMTYPE


def listed(data):
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        return archive.getmembers()


def members(*entries):
    """Each entry is a name and bytes, or a name, a kind of link and its target. Joined archives are one archive."""
    return b"".join(tar(dict([entry])) if len(entry) == 2 else tar({}, links=[entry]) for entry in entries)


@pytest.mark.parametrize(
    "flags", [["--format=gnu"], *(["--format=pax", f"--sparse-version={v}"] for v in (0.0, 0.1, 1.0))]
)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_sparse_members_give_their_pixels(tmp_path, out, flags, pack):
    if b"GNU" not in subprocess.check_output(["tar", "--version"]):
        pytest.skip("it needs GNU tar")
    pixels, name = noise(640, 256, 3), "n" * 120 + ".bmp"
    pixels[np.arange(640) % 64 < 48] = 0
    data, folder = encoded(pixels, "BMP"), write(tmp_path / "files", {"z.bmp": encoded(pixels[::-1], "BMP")})
    with open(folder / name, "wb") as file:
        for at in range(0, len(data), 4096):
            if any(data[at : at + 4096]):
                file.seek(at)
                file.write(data[at : at + 4096])
        file.truncate(len(data))
    packed = subprocess.check_output(["tar", "-cS", *flags, "-f", "-", name, "z.bmp"], cwd=folder)
    if not listed(packed)[0].issparse():
        pytest.skip("this file system has no holes")
    build(write(tmp_path / "in", {"a.tar": pack(packed)}), out)
    assert by_key(out, "image") == {f"a.tar#{name}": pixels.tobytes(), "a.tar#z.bmp": pixels[::-1].tobytes()}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_linked_images_and_sidecars_are_their_targets(tmp_path, out, pack):
    data = members(
        ("blobs/x", b"blob"), ("blobs/y", swatch(9)), ("via", SOFT, "blobs"),
        ("0.png", swatch(1)), ("0.txt", b"old"), ("0.cls", b"3"),
        ("1.png", HARD, "0.png"), ("1.txt", HARD, "0.txt"), ("1.cls", HARD, "./0.cls"),
        ("2.png", SOFT, "3.png"), ("2.txt", SOFT, "3.txt"), ("2.cls", SOFT, "1.cls"),
        ("3.png", SOFT, "0.png"), ("3.txt", SOFT, "0.txt"), ("3.cls", SOFT, "2.cls"),
        ("4.png", SOFT, "via/y"), ("4.txt", HARD, "blobs/x"), ("4.cls", SOFT, "0.cls"),
        ("0.png", swatch(2)), ("0.txt", b"new"), ("4.cls", b"5"),
        ("5.png", SOFT, "5.png"), ("5.cls", b"0"),
    )  # fmt: skip
    build(write(tmp_path / "in", {"a.tar": pack(data)}), out)
    assert sorted((row["key"][6], row["image"][0], row["txt"], row["label"]) for row in rows(out)) == [
        ("0", 1, "old", 3),
        ("0", 2, "new", 3),
        ("1", 1, "old", 3),
        ("2", 2, "new", 3),
        ("3", 2, "new", 3),
        ("4", 9, "blob", 5),
    ]
    assert prep.Dataset(out).manifest.rejects == {"broken link": 1}


def test_a_caption_that_leads_out_of_the_archive_is_not_taken_for_empty(tmp_path, out):
    with pytest.raises(prep.PrepError, match=r"0\.txt in .* a link"):
        build(write(tmp_path / "in", {"a.tar": members(("0.png", swatch(1)), ("0.txt", SOFT, "/gone"))}), out)


def test_headers_are_tarfiles_and_every_cut_is_noticed():
    data = tar({f"{i}" * 60 * (i + 1): b"x" * size for i, size in enumerate([0, 1, 512, 513])})
    expected = listed(data)
    found = [(member.name, member.offset) for member in tar_headers.headers(io.BytesIO(data))]
    assert found == [(member.name, member.offset_data) for member in expected]
    for end in range(0, expected[-1].offset_data + 1536, 128):
        with pytest.raises(tarfile.TarError):
            list(tar_headers.headers(io.BytesIO(data[:end])))


@pytest.mark.parametrize("zip64", [False, True])
@pytest.mark.parametrize("streamed", [False, True])
def test_the_last_zip_member_ends_where_the_directory_begins(zip64, streamed):
    class Pipe(io.BytesIO):
        def seek(self, *_):
            raise OSError

    file = Pipe() if streamed else io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive, archive.open("a.png", "w", force_zip64=zip64) as member:
        member.write(b"PK\1\2" * 9)
    data = file.getvalue()
    assert zip_source._end_of_last(io.BytesIO(data), archive.infolist()[0], len(data)) == data.rindex(b"PK\1\2")


def test_idx_sets_in_folders_with_like_names_are_all_read(tmp_path, out):
    files = {}
    for label, folder in enumerate(["digits-ubyte", "fashion-ubyte", "set", "SET"]):
        files[f"{folder}/images-idx3-ubyte"] = idx(noise(1, 3, 3))
        files[f"{folder}/labels-idx1-ubyte"] = idx(np.array([label], np.uint8))
    assert sorted(by_key(build(write(tmp_path / "in", files), out, allow="joined-files")).values()) == [0, 1, 2, 3]


@given(
    st.lists(
        st.tuples(
            st.text("ab/é.", min_size=1, max_size=140), st.integers(0, 1100), st.sampled_from("0005"), st.booleans()
        ),
        max_size=8,
    ),
    st.sampled_from([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT, tarfile.USTAR_FORMAT]),
    st.none() | st.tuples(st.floats(0, 1, exclude_max=True), st.integers(1, 255)),
)
def test_headers_are_those_that_tarfile_reads_and_a_damaged_one_is_never_taken(members, form, damage):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=form) as archive:
        for name, size, kind, fraction in members:
            member = tarfile.TarInfo(name)
            member.type, member.size, member.mtime = kind.encode(), size * (kind == "0"), 1 + fraction / 2
            with suppress(ValueError):  # The oldest format has no room for a long name.
                archive.addfile(member, io.BytesIO(b"x" * size))
    data = bytearray(buffer.getvalue())
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        expected = [(own.name, own.offset_data, own.size) for own in archive if own.isreg()]

    def files():
        return [(own.name, own.offset, own.size) for own in tar_headers.headers(io.BytesIO(data)) if own.kind == "file"]

    assert files() == expected
    if damage and expected:
        data[expected[0][1] - 512 + int(damage[0] * 148)] ^= damage[1]
        with pytest.raises(tarfile.TarError):
            files()
