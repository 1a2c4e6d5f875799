"""Shuffled faces as TensorFlow's tensors, with a random crop of 88 and a flip, normalised. Prints images a second.

Arguments: prep and a data set; or stored or originals, and the TFRecords that write made of a data set and of folders.
"""

import sys
from collections.abc import Iterable
from itertools import batched, islice
from pathlib import Path

import pyarrow.parquet as pq
import tensorflow as tf
from source import samples
from timing import rate

import prep

BATCH, CROP, HEIGHT, WIDTH = 256, 88, 112, 96
AUTO = tf.data.AUTOTUNE


def write(folder: Path, rows: Iterable[tuple[bytes, int]]) -> None:
    folder.mkdir(parents=True)
    for number, own in enumerate(batched(rows, 4000, strict=False)):
        with tf.io.TFRecordWriter(f"{folder}/{number}") as writer:
            for image, label in own:
                example = tf.train.Example()
                example.features.feature["image"].bytes_list.value.append(image)
                example.features.feature["label"].int64_list.value.append(label)
                writer.write(example.SerializeToString())


def pipeline(folder: str, resizing: bool, by_batch: bool) -> tf.data.Dataset:
    """Records are parsed by the batch, and kept in memory. Pixels stay uint8 until the batch is normalised."""
    schema = {"image": tf.io.FixedLenFeature([], tf.string), "label": tf.io.FixedLenFeature([], tf.int64)}
    records = tf.data.TFRecordDataset(list(map(str, Path(folder).iterdir()))).batch(BATCH)
    rows = records.map(lambda own: tf.io.parse_example(own, schema)).unbatch().cache()

    def decode(row: dict) -> tuple[tf.Tensor, tf.Tensor]:
        corner = tf.cast(tf.random.uniform([2]) * [HEIGHT - CROP + 1, WIDTH - CROP + 1], tf.int32)
        if resizing:
            image = tf.image.resize(tf.io.decode_jpeg(row["image"], 3), [HEIGHT, WIDTH], antialias=True)
            image = tf.slice(image, tf.concat([corner, [0]], 0), [CROP, CROP, 3])
        else:
            image = tf.io.decode_and_crop_jpeg(row["image"], tf.concat([corner, [CROP, CROP]], 0), 3)
        image = tf.ensure_shape(image, [CROP, CROP, 3])
        return image if by_batch else tf.image.random_flip_left_right(image), row["label"]

    def finish(images: tf.Tensor, labels: tf.Tensor) -> dict:
        if by_batch:
            images = tf.where(tf.random.uniform([BATCH, 1, 1, 1]) < 0.5, tf.reverse(images, [2]), images)
        return {"image": (tf.cast(images, tf.float32) - 127.5) * (1 / 128), "label": labels}

    batches = rows.shuffle(16_000).repeat().map(decode, AUTO, deterministic=False).batch(BATCH, drop_remainder=True)
    return batches.map(finish, AUTO, deterministic=False).prefetch(AUTO)


def steady(data: tf.data.Dataset, steps: int) -> float:
    batches = iter(data)
    return rate(lambda: (len(batch["label"]) for batch in islice(batches, steps)))


way, place, *rest = sys.argv[1:]
if way == "write":
    table = pq.read_table(place, columns=["image", "label"])
    write(Path(rest[1], "stored"), zip(*table.to_pydict().values(), strict=True))
    write(Path(rest[1], "originals"), ((Path(path).read_bytes(), label) for path, label in samples(rest[0])))
    print("null")
elif way == "prep":
    data = prep.Dataset(place).batches(BATCH, shuffle=True, crop=CROP, flip=True, dtype="float32").to_tf()
    print(rate(lambda: (len(batch["label"]) for batch in data)))
else:
    print(max(steady(pipeline(place, way == "originals", by_batch), 100) for by_batch in (False, True)))
