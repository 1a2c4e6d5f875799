"""TensorFlow and JAX, in processes where torch can't be imported."""

import json

import pytest
from scenes import coco
from support import SMALL, WITHOUT_TORCH, build, python, write

START = f"""{WITHOUT_TORCH}
import json
import numpy as np
import prep
data = prep.Dataset(sys.argv[1])
"""


@pytest.fixture(scope="module")
def data(faces, tmp_path_factory):
    return build(faces, tmp_path_factory.mktemp("faces"), encoding="jpeg", **SMALL)


def run(script, *arguments):
    said = python("-c", START + script, *arguments, env={"TF_CPP_MIN_LOG_LEVEL": "3"})
    return said, json.loads(said.strip().splitlines()[-1])


FITTING = """
import keras, tensorflow as tf

def reader():
    return data.select(slice(50)).batches(8, shuffle=True, flip=True, crop=16, dtype="float32", workers=1)

def model():
    keras.utils.set_random_seed(0)
    made = keras.Sequential([keras.Input((16, 16, 3)), keras.layers.Flatten(), keras.layers.Dense(12)])
    made.compile(keras.optimizers.SGD(0.01), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return made

class Saving(keras.callbacks.Callback):
    def on_train_batch_end(self, step, logs=None):
        saved.append((batches.state_dict(), self.model.get_weights()))

batches, saved, whole = reader(), [], model()
pairs = batches.to_tf("image", "label")
whole.fit(pairs, epochs=3, verbose=0, callbacks=[Saving()], shuffle=False)
same = []
for steps in (1, 7, 10):
    for by_state in (True, False):
        again, resumed = reader(), model()
        resumed.set_weights(saved[steps - 1][1])
        again.load_state_dict(saved[steps - 1][0]) if by_state else again.set_epoch(*divmod(steps, len(again)))
        rest = again.to_tf("image", "label")
        resumed.fit(rest.repeat(), steps_per_epoch=21 - steps, verbose=0, shuffle=False)
        same.append(all(map(np.array_equal, resumed.get_weights(), whole.get_weights())))
padded = data.select(slice(13)).batches(4, crop=prep.CenterCrop(16), dtype="float32", pad=True)
whole.evaluate(triples := padded.to_tf("image", "label"), verbose=0)
shapes = [own.shape.as_list() for own in (*pairs.element_spec, *triples.element_spec)]
print(json.dumps([len(pairs), len(saved), same, shapes]))
"""


def test_keras_fits_and_resumes_at_the_step_that_was_trained(data):
    said, (length, steps, same, shapes) = run(FITTING, data)
    assert (length, steps, same) == (7, 21, [True] * 6) and "ran out of data" not in said
    assert shapes == [[None, 16, 16, 3], [None], [4, 16, 16, 3], [4], [4]]


ELEMENTS = """
ours, plain = (data.batches(3, shuffle=True, flip=True, key=True) for _ in range(2))
dicts = ours.to_tf()
for _ in range(2):
    for tensors, arrays in zip(dicts, plain, strict=True):
        assert [own.decode() for own in tensors.pop("key").numpy()] == arrays.pop("key")
        assert all(np.array_equal(tensors[name], arrays[name]) for name in arrays)
pairs = prep.Unpaired(sys.argv[2], prep.Dataset(sys.argv[2]).select([0, 1]), 1, crop=16, flip=True).to_tf()
shapes = {name: dicts.element_spec[name].shape.as_list() for name in ("image", "boxes", "box_labels")}
print(json.dumps([shapes, len(pairs), [own["B"].shape.as_list() for own in pairs.take(3)]]))
"""


def test_to_tf_gives_the_very_batches_with_free_sides_left_open(data, tmp_path, out):
    _, (shapes, length, taken) = run(ELEMENTS, build(write(tmp_path / "in", coco(range(8))), out), data)
    assert shapes == {"image": [None, None, None, 3], "boxes": [None, None, 4], "box_labels": [None, None]}
    assert (length, taken) == (240, [[1, 16, 16, 3]] * 3)


JAX = """
import jax, jax.numpy as jnp
traces = []

@jax.jit
def step(weights, batch):
    traces.append(1)
    loss = lambda own: (batch["valid"] * (batch["image"].mean((1, 2)) @ own - batch["label"]) ** 2).sum()
    return weights - 0.01 * jax.grad(loss)(weights)

def train(weights, state=None):
    saved, batches = [], data.select(slice(50)).batches(8, shuffle=True, flip=True, dtype="float32", pad=True)
    if state:
        batches.load_state_dict(state)
    while batches.epoch < 2:
        for batch in batches:
            saved.append((weights := step(weights, batch), batches.state_dict()))
    return saved

whole = train(jnp.zeros(3))
verdict = prep.doctor(lambda batch: step(whole[0][0], batch), data, batch_sizes=[8], seconds=0.1, pad=True).verdict
print(json.dumps([len(whole), len(traces), bool((train(*whole[9])[-1][0] == whole[-1][0]).all()), verdict]))
"""


def test_jax_compiles_once_and_resumes(data):
    _, (steps, traces, same, verdict) = run(JAX, data)
    assert (steps, traces, same) == (14, 1, True)
    assert "JAX can't use one" in verdict or "bound by" in verdict


DOCTOR = """
Without.names.add("jax")
import tensorflow as tf
from prep.cli.main import main
gpu = bool(tf.config.list_physical_devices("GPU"))
step = tf.function(lambda batch: tf.reduce_sum(batch["image"] ** 2))
verdicts = [
    prep.doctor(step, data, batch_sizes=[8], seconds=0.1).verdict,
    prep.doctor(step, data.batches(8, dtype="float32").to_tf(), seconds=0.1, expect_gpu=False).finding,
]
tf.config.list_physical_devices = lambda kind: ["a stand-in"]
tf.config.experimental.get_device_details = lambda device: {"device_name": device}
verdicts.append(prep.doctor(lambda batch: float(step(batch)), data, batch_sizes=[8], seconds=0.1).verdict)
try:
    main(["doctor"])
except SystemExit as stop:  # This machine may have other things to fix.
    assert stop.code == 1
print(json.dumps([gpu, *verdicts]))
"""


def test_the_doctor_asks_tensorflow(data):
    said, (gpu, plain, on_purpose, unseen) = run(DOCTOR, data)
    assert gpu or "TensorFlow can't use one" in plain
    assert on_purpose.startswith("bound by") and "can't tell whether the step runs on a GPU" in unseen
    assert "ok   GPU       TensorFlow sees a stand-in" in said and "torch" not in said
