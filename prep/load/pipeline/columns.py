"""Which columns go into a batch."""

from collections.abc import Sequence

from prep.errors import PrepError
from prep.fields import KEY, Field
from prep.format.manifest import Manifest


def choose_columns(stored: Sequence[Field], names: Sequence[str] | None, key: bool) -> list[Field]:
    """The named ones, or by default all that can be tensors; and the key, if it is asked for."""
    known = {column.name: column for column in stored}
    if names is None:
        names = [column.name for column in stored if column.dtype]
    names = [names] if isinstance(names, str) else names
    if unknown := [name for name in names if name not in known]:
        raise PrepError(f"This data set has no column {unknown[0]!r}. It has {', '.join(known)}.")
    if not names and not key:
        raise PrepError(f"No column is chosen. Pass some of {', '.join(known)} as columns.")
    return [known[name] for name in dict.fromkeys([*names, KEY.name] if key else names)]


def common_shape(manifest: Manifest, column: Field) -> tuple[int, ...] | None:
    """The one shape of all a column's values, if they are known to have one."""
    if -1 not in column.shape:
        return column.shape
    sides = manifest.statistics.get(f"{column.name}.shape")
    return tuple(map(int, sides.min)) if sides and sides.min == sides.max else None
