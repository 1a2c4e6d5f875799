"""From the positions, masks and keys that users give to stored rows."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.errors import PrepError
from prep.fields import KEY
from prep.load.read.stores import Stores
from prep.load.select.choices import Flags, Items, as_array, runs
from prep.load.select.values import hashed, value_hashes
from prep.ops.stored_values import Numbers
from prep.words import some


def as_selection(rows: Any) -> slice | NDArray[Any]:
    """From a slice, an array, a tensor, or anything that can be iterated."""
    if isinstance(rows, slice):
        return rows
    if isinstance(rows, set | frozenset):
        rows = sorted(rows)
    given = np.asarray(
        rows if hasattr(rows, "__array__") or not isinstance(rows, Iterable) or isinstance(rows, str) else list(rows)
    )
    if given.ndim != 1 or (given.size and given.dtype.kind not in "biuUTO"):
        raise PrepError(f"select can't take {rows!r:.60}. Give a list of positions or of keys, or a mask.")
    return given if given.size else np.empty(0, np.int64)


def rows_at(rows: Items, given: slice | NDArray[Any]) -> Items:
    """`rows` has the stored row at each position. Negative positions count from the end."""
    if isinstance(given, slice):
        return own if isinstance(own := rows[given], range) and own.step == 1 and len(own) else np.array(own, np.int64)
    if given.dtype == bool:
        if len(given) != len(rows):
            raise PrepError(f"The mask has {len(given):,} entries, and the data set {len(rows):,} rows.")
        places = np.flatnonzero(given)
    else:
        if len(given) == len(rows) > 2 and 0 <= given.min() <= given.max() <= 1:
            raise PrepError(
                "These look like a flag for each row, and would be taken as positions. Pass a mask, as in flags == 1."
            )
        if len(given) and not -len(rows) <= int(given.min()) <= int(given.max()) < len(rows):
            odd = given.max() if given.max() >= len(rows) else given.min()
            raise PrepError(f"The data set has {len(rows):,} rows, so there is no row {odd:,}.")
        places = given.astype(np.int64) % max(1, len(rows))
    return np.add(places, rows.start, out=places) if isinstance(rows, range) else rows[places]


def rows_with_keys(stores: Stores, among: Items, keys: NDArray[Any]) -> Numbers:
    """In the order of the keys. One that several rows have gives them all."""
    if odd := [key for key in keys.tolist() if not isinstance(key, str)]:
        raise PrepError(f"select takes positions or keys, and {odd[0]!r:.60} is among keys.")
    hashes, wanted = value_hashes(stores, KEY, among), hashed([key.encode() for key in keys.tolist()])
    order = np.argsort(hashes, kind="stable")
    starts, stops = (hashes[order].searchsorted(wanted, side) for side in ("left", "right"))
    if len(lacking := keys[starts == stops]):
        like = f" Its keys are like {KEY.decode(stores.row(int(among[0]))[-1])!r}." if len(among) else ""
        raise PrepError(
            f"The data set has no row with the key {some(map(repr, lacking.tolist()), len(lacking))}.{like}"
        )
    return as_array(among)[order[runs(starts, stops - starts)]]


def firsts_of_each(values: NDArray[Any]) -> Flags:
    first = np.zeros(len(values), bool)
    first[np.unique(values, return_index=True)[1]] = True
    return first
