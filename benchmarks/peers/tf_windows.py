"""Windows by `tf.gather` from tensors that are parsed once and kept in memory. Prints windows a second.

Like prep's, they are shuffled over the whole set, and have lengths from 20 to 40, a mask, zeros past the end, and a
goal. The goal is left for broadcasting, since prep's is tiled without a copy. The argument is a folder of step records.
"""

import glob
import sys
from itertools import islice

import tensorflow as tf
from timing import rate

FIELDS, LENGTH, LEAST, BATCH = ("obs", "acts", "achieved_goals"), 40, 20, 32
schema = {name: tf.io.FixedLenFeature([], tf.string) for name in FIELDS}
schema |= {name: tf.io.FixedLenFeature([], tf.int64) for name in ("sequence_id", "sequence_index")}


def parse(record: tf.Tensor) -> dict:
    step = tf.io.parse_single_example(record, schema)
    return step | {name: tf.io.parse_tensor(step[name], tf.float32) for name in FIELDS}


records = tf.data.TFRecordDataset(glob.glob(f"{sys.argv[1]}/*.tfrecords"))
(steps,) = records.map(parse).batch(1 << 20)
episodes = steps["sequence_id"]
starts = tf.cast(tf.where(episodes[: 1 - LENGTH] == episodes[LENGTH - 1 :])[:, 0], tf.int32)
# A row of zeros comes last, so that one gather also does the masking.
padded = {name: tf.pad(steps[name], [[0, 1], [0, 0]]) for name in FIELDS}


def cut(first: tf.Tensor) -> dict:
    lengths = tf.random.uniform(tf.shape(first), LEAST, LENGTH + 1, tf.int32)
    mask = tf.range(LENGTH) < lengths[..., None]
    rows = tf.where(mask, first[..., None] + tf.range(LENGTH), len(episodes))
    return {name: tf.gather(padded[name], rows) for name in FIELDS} | {
        "goal": tf.gather(padded["achieved_goals"], first + lengths - 1)[..., None, :],
        "mask": mask,
        "length": lengths,
        "episode": tf.gather(episodes, first),
        "start": tf.gather(steps["sequence_index"], first),
    }


def windows_per_second(together: int) -> float:
    """With so many batches cut by each call."""
    shape = [-1, BATCH] if together == 1 else [-1, together, BATCH]
    whole = len(starts) // (together * BATCH) * together * BATCH

    def epoch(_: tf.Tensor) -> tf.data.Dataset:
        return tf.data.Dataset.from_tensor_slices(tf.reshape(tf.random.shuffle(starts)[:whole], shape))

    data = tf.data.Dataset.counter().flat_map(epoch).map(cut, tf.data.AUTOTUNE, deterministic=False)
    batches = iter((data if together == 1 else data.unbatch()).prefetch(tf.data.AUTOTUNE))
    return rate(lambda: (len(batch["obs"]) for batch in islice(batches, 200)), 2)


print(max(map(windows_per_second, (1, 16))))
