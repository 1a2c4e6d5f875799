"""What many tests do. Outputs are read back with pyarrow and Pillow, not with prep."""

import dataclasses
import io
import json
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from PIL import Image

import prep

ROOT = Path(__file__).parent.parent
GLINT = ROOT / "jobs" / "preprocess_glint.py"
SMALL = {"width": 24, "height": 32, "shard_rows": 30}


def build(input, output, kernel=None, **settings):
    """Run a job in this process, and give its output. Settings go to the job or the image kernel by name."""
    of_job = {field.name for field in dataclasses.fields(prep.Job)}
    kernel = kernel or prep.Images(**{name: value for name, value in settings.items() if name not in of_job})
    settings = {"engine": "local"} | {name: value for name, value in settings.items() if name in of_job}
    prep.run(prep.Job(input=input, output=output, kernel=kernel, **settings))
    return output


def rows(output):
    return pq.read_table(output).to_pylist()


def by_key(output, column="label"):
    return {row["key"]: row[column] for row in rows(output)}


def by_name(output):
    """The rows in the order of their keys, with the names of their classes as labels."""
    classes = json.loads(Path(output, "_prep/classes.json").read_text())
    found = sorted(rows(output), key=lambda row: row["key"])
    for row in found if classes else ():
        if "label" in row:
            row["label"] = sorted(classes[n] for n in np.ravel(row["label"]).astype(int) if n >= 0)
    return found


def stored(output):
    """Every file that must be the same from run to run. The plan is left out: it holds the inputs' times."""
    paths = (path for path in Path(output).rglob("*") if path.is_file() and "_prep/plan" not in str(path))
    return {str(path.relative_to(output)): path.read_bytes() for path in paths}


def shards(output):
    return sorted(Path(output).glob("part-*.parquet"))


def encoded(pixels, format="PNG", **options):
    buffer = io.BytesIO()
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(buffer, format, **options)
    return buffer.getvalue()


def swatch(level, size=(8, 8)):
    """A PNG whose every value is `level`."""
    return encoded(Image.new("RGB", size, (level,) * 3))


def opened(data):
    return Image.open(io.BytesIO(data))


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def write(folder, files):
    for name, data in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data.encode() if isinstance(data, str) else data)
    return Path(folder)


def start(*arguments, env=None, **options):
    """Python, with its two outputs merged."""
    command = [sys.executable, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, env=os.environ | (env or {}), **pipes | options)


def start_in_terminal(*arguments, **options):
    """In a process group of its own, so that `os.killpg` with SIGINT is Ctrl+C."""
    hearing = partial(signal.signal, signal.SIGINT, signal.default_int_handler)
    return start(*arguments, preexec_fn=hearing, process_group=0, **options)


def finish(process, code=0):
    try:
        output = process.communicate(timeout=240)[0]
    finally:
        process.kill()
    assert process.returncode == code, output
    return output


def python(*arguments, code=0, **options):
    return finish(start(*arguments, **options), code)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


WITHOUT_TORCH = """
import sys
from importlib.machinery import PathFinder

class Without(PathFinder):
    names = {"torch"}

    @classmethod
    def find_spec(cls, name, *rest):
        return None if name in cls.names else super().find_spec(name, *rest)

sys.meta_path[sys.meta_path.index(PathFinder)] = Without
"""
"""The start of a script in which torch is not installed."""
