"""Which columns go into a batch."""

from collections.abc import Sequence
from types import EllipsisType

from prep.errors import PrepError
from prep.fields import KEY, Field, Image
from prep.format.manifest import Manifest
from prep.load.pipeline.spatial import GEOMETRY

Names = Sequence[str | EllipsisType]
"""Of columns. `...` stands for those that a batch has by default."""


def choose_columns(
    stored: Sequence[Field], names: Names | None, key: bool, texts: Sequence[str] = ()
) -> tuple[list[Field], bool]:
    """The named ones, or else the usual ones, and the key if it is asked for. Then whether the affine map is."""
    known = {column.name: column for column in stored}
    given = [...] if names is None else [names] if isinstance(names, str) else names
    usual = [column.name for column in stored if column.in_batches or column.name in texts]
    asked = [name for own in given for name in (usual if own is ... else [own])]
    affine = GEOMETRY in asked and GEOMETRY not in known and any(isinstance(column, Image) for column in stored)
    asked = [name for name in asked if not (affine and name == GEOMETRY)]
    if unknown := [name for name in asked if name not in known]:
        raise PrepError(f"This data set has no column {unknown[0]!r}. It has {', '.join(known)}.")
    if not (asked or key or affine):
        raise PrepError(f"No column is chosen. Pass some of {', '.join(known)} as columns.")
    return [known[name] for name in dict.fromkeys([*asked, KEY.name] if key else asked)], affine


def common_shape(manifest: Manifest, column: Field) -> tuple[int, ...] | None:
    """The one shape of all a column's values, if they are known to have one."""
    if -1 not in column.shape:
        return column.shape
    sides = manifest.statistics.get(f"{column.name}.shape")
    return tuple(map(int, sides.min)) if sides and sides.min == sides.max else None
