"""What else a disk may hold: pipes, sockets, folders that can't be read, and very deep trees."""

import os
import resource
import socket
import subprocess
import tempfile
from contextlib import chdir, contextmanager
from pathlib import Path

import pytest
from support import build, by_key, swatch, write

import prep
from prep.storage import open_folder

pytestmark = pytest.mark.timeout(60)
IMAGES = {"a/1.png": swatch(1), "b/2.png": swatch(2)}
LABELS = {"a/1.png": 0, "b/2.png": 1}


def test_pipes_sockets_and_devices_are_passed_over(tmp_path, out):
    source, names = write(tmp_path / "in", IMAGES), ["a/3.png", "x.tar", "x.zip", "list.txt", "train.rec", "x.parquet"]
    out.mkdir()
    for path in [*(source / name for name in names), out / "pipe"]:
        os.mkfifo(path)
    (source / "b/null.png").symlink_to(os.devnull)
    with chdir(source), socket.socket(socket.AF_UNIX) as own:
        own.bind("labels.csv")
    assert prep.Dataset(build(source, out, max_rejects=0)).manifest.passed_over == len(names) + 2
    for name in ("x.tar", "labels.csv", "b/null.png"):
        with pytest.raises(prep.PrepError, match="is a pipe, a socket or a device"):
            build(source / name, tmp_path / "other")
    with pytest.raises(prep.PrepError, match="not a regular file"):
        open_folder(source).read("x.tar")


@contextmanager
def not_root():
    """Root can read anything."""
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder)
    finally:
        os.seteuid(user)


@pytest.mark.parametrize("mode", [0o000, 0o444])
def test_only_lost_and_found_may_be_unreadable(tmp_path, mode):
    build(write(tmp_path / "in", IMAGES), tmp_path / "out")  # Imports what the other user may not be able to read.
    with not_root() as folder:
        write(folder, {"in/lost+found/3.png": swatch(3), "out/lost+found/#12": b""})
        for name in ("in", "out"):
            (folder / name / "lost+found").chmod(mode)
        source = write(folder / "in", IMAGES)
        assert len(prep.Dataset(build(source, folder / "out"))) == 2
        (source / "b").chmod(mode)
        with pytest.raises(prep.PrepError, match=r"Can't list .*/in/b.*Make it readable"):
            build(source, folder / "again")


def test_a_readable_lost_and_found_is_no_class(tmp_path, out):
    assert by_key(build(write(tmp_path / "in", IMAGES | {"lost+found/#1/3.png": swatch(3)}), out)) == LABELS


@pytest.mark.slow
def test_a_tree_past_the_limits_on_recursion_open_files_and_paths(tmp_path, out):
    def dig(top, name):
        with chdir(top):
            for _ in range(1500):
                os.mkdir("deep")
                os.chdir("deep")
            Path(name).write_bytes(swatch(3))

    source, limits = write(tmp_path / "in", IMAGES), resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        dig(source / "b", "3.png")
        resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 200, limits[1]))
        assert by_key(build(source, out)) == LABELS | {f"b/{'deep/' * 1500}3.png": 1}
        dig(out, "notes.txt")
        assert len(prep.Dataset(build(source, out, width=4, height=4, overwrite=True))) == 3
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        subprocess.run(["rm", "-rf", source, out], check=True)  # shutil.rmtree recurses.
