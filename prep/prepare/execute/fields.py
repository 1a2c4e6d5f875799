"""Giving samples that have been read the fields that the user's code asks for."""

from typing import Any

import pyarrow as pa

from prep.fields import KEY, LABEL
from prep.kernels.user.calls import Named
from prep.records import Accepts, Content, Value
from prep.sources.cells import as_python
from prep.sources.samples import Samples
from prep.sources.source import Sample


class SampleFields:
    def __init__(self, samples: Samples, asked: tuple[str, ...]) -> None:
        asks_for, self._sizes = Accepts(Content.FILE, fields=asked).asks_for, samples.sizes.to_pylist()
        stored = {name: own for name, own in samples.passthrough.items() if name != LABEL.name and asks_for(name)}
        self._columns = {name: _values(own) for name, own in {**samples.fields, **stored}.items()}
        self._key, self._label = asks_for(KEY.name), asks_for(LABEL.name)

    def named(self, sample: Sample) -> Named:
        row, key, value, label = sample
        fields = {name: values[row] for name, values in self._columns.items()}
        if self._key:
            fields[KEY.name] = key
        if self._label and label is not None:
            fields[LABEL.name] = label
        if isinstance(value, Value):
            value, fields = value.main, fields | dict(value.fields)
        return Named(key, bytes(value) if isinstance(value, memoryview) else value, fields, self._sizes[row])


def _values(column: pa.ChunkedArray) -> list[Any]:
    return list(map(as_python, column)) if pa.types.is_nested(column.type) else list(column.to_pylist())
