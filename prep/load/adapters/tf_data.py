"""Batches of NumPy arrays as a `tf.data.Dataset`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from prep.errors import PrepError

Names = str | Sequence[str] | None
Batch = dict[str, Any]


class Reader(Protocol):
    def __iter__(self) -> Iterator[Batch]: ...
    def __len__(self) -> int: ...
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...


def to_tf(reader: Reader, x: Names, y: Names, full: bool, boxes: Collection[str]) -> Any:
    """`full` says that all batches have one size. `boxes` names the entries whose second side varies."""
    try:
        import tensorflow as tf
    except ModuleNotFoundError:
        raise PrepError("to_tf needs TensorFlow. Install tensorflow, or loop over the batches themselves.") from None
    if not (steps := len(reader)):
        raise PrepError("There is no batch to give. Pass a smaller batch size, or leave out drop_last.")
    state = reader.state_dict()
    first = next(iter(reader))
    reader.load_state_dict(state)
    if unknown := [
        name for own in (x, y) for name in ([own] if isinstance(own, str) else own or ()) if name not in first
    ]:
        raise PrepError(f"These batches have no {unknown[0]!r}. They have {', '.join(first)}.")
    if y is not None and x is None:
        raise PrepError("to_tf has y and no x. Name the model's inputs too, as in to_tf('image', 'label').")

    def spec(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return tf.TensorSpec([len(value) if full else None], tf.string)
        shape: list[int | None] = [value.shape[0] if full else None, *value.shape[1:]]
        if f"{name}_shape" in first:
            shape[1:] = [None] * (value.ndim - 1)
            if value.ndim == 4 and value.shape[3] in (1, 3):  # A model must know an image's channels.
                shape[3] = value.shape[3]
        elif name in boxes:
            shape[1] = None
        return tf.TensorSpec(shape, value.dtype)

    specs = {name: spec(name, value) for name, value in first.items()}
    going: Iterator[Batch] = iter(())

    def arrays(step: int) -> list[Any]:
        nonlocal going
        going = going if step else _one_length(reader, steps)
        return [np.array(own, object) if isinstance(own, list) else own for own in map(next(going).get, specs)]

    def element(step: Any) -> Any:
        """`numpy_function` lends an array's memory to its tensor, where `from_generator` would copy it."""
        tensors = tf.numpy_function(arrays, [step], [own.dtype for own in specs.values()])
        batch = {name: tf.ensure_shape(own, specs[name].shape) for name, own in zip(specs, tensors, strict=True)}

        def picked(names: Names) -> Any:
            return batch[names] if isinstance(names, str) else {name: batch[name] for name in names or batch}

        weights = [batch["valid"]] if "valid" in batch else []
        return picked(x) if y is None else (picked(x), picked(y), *weights)

    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False  # The reader works ahead itself, and knows its place.
    options.autotune.enabled = False  # Its thread would sleep for up to a minute at the end of each pass.
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return tf.data.Dataset.range(steps).map(tf.autograph.experimental.do_not_convert(element)).with_options(options)


def _one_length(reader: Reader, steps: int) -> Iterator[Batch]:
    """A pass that begins within an epoch goes on into the next, so that all have so many steps."""
    while steps:
        for batch in reader:
            if not (steps := steps - 1):  # Nothing will ask for more, so the pass is ended here.
                reader.load_state_dict(reader.state_dict())
            yield batch
            if not steps:
                return
