"""Making inputs in many layouts, and running the command on them as a user would."""

import io
import json
import shlex
import tarfile
import zipfile
from itertools import count
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import swatch, write

import prep
from prep.cli.flags import parse

PICTURE = swatch(90)


def pictures(paths):
    return dict.fromkeys(paths, PICTURE)


def lines(*rows):
    return "".join(f"{row}\n" for row in rows)


def json_lines(rows):
    return lines(*map(json.dumps, rows))


def _pairs(members):
    pairs = members.items() if isinstance(members, dict) else members
    return [(name, data.encode() if isinstance(data, str) else data) for name, data in pairs]


def as_tar(members, compression=""):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as archive:
        for name, data in _pairs(members):
            header = tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return buffer.getvalue()


def as_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in _pairs(members):
            archive.writestr(name, data)
    return buffer.getvalue()


def as_parquet(classes=None, **columns):
    """With an image for each row, unless `image` is given. `classes` is Hugging Face's names, by column."""
    rows = len(next(own for own in columns.values() if own is not None))
    columns = {"image": [{"bytes": PICTURE, "path": f"{i}.png"} for i in range(rows)]} | columns
    features = {column: {"_type": "ClassLabel", "names": names} for column, names in (classes or {}).items()}
    table = pa.table({name: own for name, own in columns.items() if own is not None})
    buffer = io.BytesIO()
    pq.write_table(table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})}), buffer)
    return buffer.getvalue()


class Output:
    """What a job wrote, read with pyarrow."""

    def __init__(self, folder, messages):
        self.folder, self.messages = Path(folder), "\n".join(messages)
        homes = sorted(path.parent.parent for path in self.folder.glob("**/_prep/manifest.json"))
        self.homes = {"" if home == self.folder else home.name: home for home in homes}
        self.flags = next(line for line in self.messages.splitlines() if line.startswith("  flags")).split(None, 1)[1]

    def rows(self, split=""):
        return sorted(pq.read_table(self.homes[split]).to_pylist(), key=lambda row: row["key"])

    def column(self, name, split=""):
        return [row[name] for row in self.rows(split)]

    def labels(self, split=""):
        """For each row in order of key, its class's name if there are names, a set if it has several, or None."""
        names = json.loads((self.homes[split] / "_prep/classes.json").read_text())

        def named(label):
            if isinstance(label, list):
                return set(map(named, label))
            return names[label] if names and label is not None and label >= 0 else label

        return [named(row.get("label")) for row in self.rows(split)]

    def by_key(self, split=""):
        return dict(zip(self.column("key", split), self.labels(split), strict=True))

    @property
    def splits(self):
        return {split: self.labels(split) for split in self.homes}


class Command:
    """`prep images` or `prep points` on these files."""

    def __init__(self, folder, files, inputs=("",), kernel=None):
        self.input = write(Path(folder, "in"), files)
        self._inputs, self._kernel = [str(self.input / name) for name in inputs], kernel or prep.Images()
        self._outputs = (Path(folder, f"out-{number}") for number in count())

    def run(self, flags=""):
        self.output = next(self._outputs)
        arguments = ["--input", *self._inputs, "--output", str(self.output), "--engine", "local"]
        job = parse(prep.Job(kernel=self._kernel), [*arguments, *shlex.split(flags, comments=True)], prog="prep")
        return Output(self.output, prep.run(job, quiet=True).messages)

    def advice(self, flags="", saying=""):
        """The lines of flags that the job stops with."""
        with pytest.raises(prep.PrepError, match=saying or None) as stop:
            self.run(flags)
        assert not self.output.exists() or not list(self.output.rglob("*.parquet"))
        return [line for line in str(stop.value).splitlines() if line.startswith("--")]

    def advised(self, start, flags="", saying=""):
        """The job stops, and is run again with the line that begins so."""
        offered = self.advice(flags, saying)
        chosen = [line for line in offered if line.startswith(start)]
        assert chosen and all("  # " in line for line in offered), offered
        return self.run(f"{flags} {chosen[0]}")
