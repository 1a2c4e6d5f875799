"""Inputs and prepared data sets that several suites share."""

from pathlib import Path

from benchmarks.harness import GLINT, Bench, run
from prep.tools.made_faces import faces, write_folders, write_recordio


def face_folders(bench: Bench, count: int) -> Path:
    return bench.made(f"faces-{count}", lambda folder: write_folders(folder, faces(count)))


def face_records(bench: Bench, count: int) -> Path:
    """The same faces as `face_folders` gives. If those exist they are read, which is quicker than drawing them."""
    paths = sorted((bench.data / f"faces-{count}").glob("*/*"), key=lambda path: int(path.stem))
    read = ((int(path.parent.name.removeprefix("id_")), path.read_bytes()) for path in paths)
    return bench.made(f"records-{count}", lambda folder: write_recordio(folder, read if paths else faces(count)))


def prepared_faces(bench: Bench, count: int, encoding: str) -> Path:
    source = face_records(bench, count)
    flags = ["--input", source, "--encoding", encoding, "--engine", "local"]
    return bench.made(f"prepared-{encoding}-{count}", lambda folder: run(*GLINT, *flags, "--output", folder))


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
