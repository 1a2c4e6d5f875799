"""tf.data over step records: parse, window, filter, shuffle, and only then decode. Prints windows a second."""

import glob
import sys
import time

import tensorflow as tf

folder, frames = sys.argv[1], sys.argv[2] == "True"
FIELDS = ("obs", "acts", "achieved_goals")
schema = {name: tf.io.FixedLenFeature([], tf.string) for name in (*FIELDS, *["img"] * frames)}
schema["sequence_id"] = tf.io.FixedLenFeature([], tf.int64)


def parse(record: tf.Tensor) -> dict:
    step = tf.io.parse_single_example(record, schema)
    return step | {name: tf.io.parse_tensor(step[name], tf.float32) for name in FIELDS}


def decode(window: dict) -> dict:
    return (
        window | {"img": tf.map_fn(tf.io.decode_jpeg, window["img"], fn_output_signature=tf.uint8)}
        if frames
        else window
    )


windows = (
    tf.data.TFRecordDataset(glob.glob(f"{folder}/*.tfrecords"))
    .repeat()
    .map(parse, tf.data.AUTOTUNE)
    .window(40, shift=1, drop_remainder=True)
    .flat_map(lambda window: tf.data.Dataset.zip(window).batch(40))
    .filter(lambda window: window["sequence_id"][0] == window["sequence_id"][-1])
    .shuffle(2000)
    .map(decode, tf.data.AUTOTUNE)
)
batches = iter(windows.batch(32).prefetch(tf.data.AUTOTUNE))
next(batches)
start, count = time.perf_counter(), 0
while time.perf_counter() - start < 5:
    count += len(next(batches)["obs"])
print(count / (time.perf_counter() - start))
