"""Reading a picture together with its other images, its masks and its boxes, from any source of pictures."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from prep.errors import Reject
from prep.records import Content, Scene, SourceBoxes
from prep.sources.parts import read_parts
from prep.sources.ranges import MAX_SAMPLE_BYTES
from prep.sources.samples import Samples
from prep.sources.source import Sample, Source
from prep.storage.folder import Folder

IMAGE_PART, MASK_PART = "image", "mask"
"""The roles of a scene's parts. Those of one role are in the order of their columns."""


def read_records(source: Source, folder: Folder, samples: Samples) -> Iterator[Sample]:
    """As `source.read`, but a picture that comes with more is a `Scene`."""
    if samples.parts is None or Content.PICTURE not in source.holds:
        records = source.read(folder, samples)
    else:
        records = read_parts(source.read, _scene, MAX_SAMPLE_BYTES, folder, samples)
    return records if samples.boxes is None else _with_boxes(records, samples.boxes.to_pylist())


def _scene(parts: list[tuple[str, Any]]) -> Scene:
    """Its bytes are its own, so that it can be handed to another process."""
    parts = [(role, bytes(data) if isinstance(data, memoryview) else data) for role, data in parts]
    return Scene(*([data for role, data in parts if role == own] for own in (IMAGE_PART, MASK_PART)))  # type: ignore[arg-type]


def _with_boxes(samples: Iterator[Sample], boxes: list[dict[str, Any]]) -> Iterator[Sample]:
    for sample in samples:
        if isinstance(data := sample.data, Reject):
            yield sample
            continue
        own, scene = boxes[sample.row], data if isinstance(data, Scene) else _scene([(IMAGE_PART, data)])
        found = SourceBoxes(np.array(own["corners"]).reshape(-1, 4), (own["height"], own["width"]))
        yield sample._replace(data=replace(scene, boxes=found))
