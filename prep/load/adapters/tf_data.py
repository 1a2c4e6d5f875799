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

    def element(batch: Batch) -> Any:
        def picked(names: Names) -> Any:
            return batch[names] if isinstance(names, str) else {name: batch[name] for name in names or batch}

        weights = [batch["valid"]] if "valid" in batch else []
        return picked(x) if y is None else (picked(x), picked(y), *weights)

    def elements() -> Iterator[Any]:
        """A pass that begins within an epoch goes on into the next, so that all have one length."""
        left = steps
        while left:
            for batch in reader:
                if not (left := left - 1):
                    reader.load_state_dict(reader.state_dict())
                yield element({n: np.array(v, object) if isinstance(v, list) else v for n, v in batch.items()})
                if not left:
                    return

    data = tf.data.Dataset.from_generator(elements, output_signature=element({n: spec(n, v) for n, v in first.items()}))
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False  # The reader works ahead itself, and knows its place.
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return data.apply(tf.data.experimental.assert_cardinality(steps)).with_options(options)
