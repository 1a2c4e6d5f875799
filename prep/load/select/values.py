"""One column's values as an array, and the hashes by which rows are found, split and compared."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from prep.errors import PrepError
from prep.fields import LABEL, Field, Text
from prep.load.read.stores import Stores
from prep.load.select.choices import Items
from prep.ops.stored_values import Numbers, StoredValues

Hashes = NDArray[np.uint64]

_NO_PART_OF_THE_CONTENT = ("layout", "seed", "order", "shard_rows", "class_order", "mean", "std", "mask_border")


def find_column(stores: Stores, name: object) -> Field:
    columns = {column.name: column for column in stores.manifest.columns}
    if not isinstance(name, str) or name not in columns:
        raise PrepError(f"This data set has no column {name!r}. It has {', '.join(columns)}.")
    return columns[name]


def column_values(stores: Stores, column: Field, rows: Items) -> NDArray[Any]:
    """Arrays whose sides may vary, and bytes, come as objects."""
    if column == LABEL:
        return stores.hashes("label", rows)

    def decoded(values: StoredValues) -> NDArray[Any]:
        if column.fixed_bytes:
            return values.read(column.dtype, column.shape)
        each = list(map(column.decode, values.views()))
        if isinstance(column, Text):
            return np.array(each, np.dtypes.StringDType())
        return np.stack(each) if column.shape and -1 not in column.shape else np.fromiter(each, object, len(each))

    return stores.column(column, rows, decoded)


def class_labels(stores: Stores, rows: Items, purpose: str) -> Numbers:
    """Raises unless each of the rows has one class."""
    if LABEL not in stores.manifest.columns:
        raise PrepError(f"{purpose} needs one class for each row, and {stores.uri} has no such label.")
    if (labels := stores.hashes("label", rows)).min(initial=0) < 0:
        raise PrepError(
            f"{purpose} needs a class for each row, and {(labels < 0).sum():,} have none. "
            'Leave them out with data.select(data.column("label") >= 0).'
        )
    return labels


def hashed(values: Sequence[Any]) -> Hashes:
    """Of text or bytes."""
    return np.fromiter(map(xxhash.xxh3_64_intdigest, values), np.uint64, len(values))


def value_hashes(stores: Stores, column: Field, rows: Items) -> Hashes:
    """A class goes by its name, which neither an update nor a mix changes."""
    if column != LABEL:
        return stores.column(column, rows, lambda values: hashed(values.views())).astype(np.uint64, copy=False)
    labels, places = np.unique(stores.hashes("label", rows), return_inverse=True)
    names = stores.class_names
    return hashed([(names[own] if names and own >= 0 else str(own)).encode() for own in labels.tolist()])[places]


def check_comparable(each: Sequence[Stores]) -> None:
    """Raise unless equal sources would have given equal rows in all. Otherwise no repeat could be found."""
    readers = [member.reader for stores in each for member in stores.members]
    forms = [
        {n: v for n, v in own.manifest.recipe.items() if n not in (*_NO_PART_OF_THE_CONTENT, "saved")}
        | {"columns": [str(c) for c in own.manifest.columns[:1]]}
        for own in readers
    ]
    for reader, form in zip(readers, forms, strict=True):
        if odd := [name for name in sorted(form | forms[0]) if form.get(name) != forms[0].get(name)]:
            raise PrepError(
                f"{readers[0].folder.uri} has {odd[0]}={forms[0].get(odd[0])}, and {reader.folder.uri} has "
                f"{form.get(odd[0])}, so one sample would differ between them. Build them with the same settings."
            )
