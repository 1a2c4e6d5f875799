"""Drawing one geometry for each sample, and giving it to all the columns that lie in its image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from prep import seeded
from prep.errors import PrepError
from prep.fields import BOXES, SOURCE_SIZE, BoxValues, Field, Image, Mask, PixelMaps
from prep.fields.boxes import BoxBatch, have_area, moved
from prep.fields.deferred import Columns, Deferred
from prep.format.manifest import Manifest
from prep.load.pipeline.crops import AnyCrop, Crop, as_crop
from prep.ops.geometry import Geometry
from prep.ops.placement import place
from prep.ops.stored_values import Numbers

GEOMETRY = "geometry"
"""The name by which `columns` asks for each sample's affine map, unless a stored column has it."""


@dataclass(frozen=True)
class Spatial:
    flip: bool = False
    crop: Crop | None = None
    varied: bool = False
    """Whether the stored images' sizes vary."""
    needed: tuple[Field, ...] = ()
    """The columns that boxes and the affine map go by, if there are any. The first is an image."""
    fit: str = ""
    """How the job brought sources to the stored size, if the affine map is asked for."""
    hidden: tuple[Field, ...] = ()
    """Those that are needed, but were not asked for."""
    maps: tuple[PixelMaps, ...] = ()

    @classmethod
    def checked(
        cls, manifest: Manifest, fields: Sequence[Field], flip: bool, crop: AnyCrop | None, affine: bool
    ) -> Spatial:
        """Raises for options that these fields can't meet, or that would do nothing."""
        if flip not in (True, False):
            raise PrepError(f"flip can't be {flip!r}. Give True or False: each image is mirrored half of the time.")
        stored = [column for column in manifest.columns if isinstance(column, Image)]
        boxed, recipe = any(isinstance(field, BoxValues) for field in fields), manifest.recipe
        needed: list[Field] = [*stored[: boxed or affine], *[BOXES] * boxed]
        if affine and recipe.get("fit", "") is None:
            raise PrepError("geometry needs one --fit, and the sets of this mix were built with several.")
        if affine and SOURCE_SIZE[0] in manifest.columns:
            needed += SOURCE_SIZE
        elif affine and (recipe["kind"] != "images" or recipe["width"]):
            raise PrepError(
                "geometry needs each source's size, which this data set does not have. Only `prep images` stores it, "
                "and 0.1.0's did not."
            )
        pixels = [field for field in (*fields, *needed) if isinstance(field, Image | Mask)]
        if not pixels and (flip or crop is not None):
            raise PrepError(f"{'flip' if flip else 'crop'} is for images, and these batches have none.")
        crop = None if crop is None else as_crop(crop)
        for image in {own if isinstance(own, Image) else stored[0] for own in pixels} if crop else ():
            least = manifest.statistics[f"{image.name}.shape"].min if image.varies else image.image_size
            assert crop
            crop.check((int(least[0]), int(least[1])), len(image.mean), image.varies)
        return cls(
            bool(flip),
            crop,
            any(field.varies for field in pixels),
            tuple(needed),
            recipe["fit"] if affine else "",
            tuple(field for field in needed if field not in fields),
            tuple(field for field in fields if isinstance(field, PixelMaps)),
        )

    def shaped(self, fields: Sequence[Field]) -> list[Field]:
        """Those that go into a batch, with the shapes that take its memory."""
        return [own.cropped(self.crop.shape) if self.crop else own for own in fields if own not in self.hidden]

    def apply(self, columns: Columns, samples: NDArray[np.integer], seed: tuple[int | str, ...]) -> Columns:
        """Each sample's draws depend on the seed and on its own number alone."""
        if not (self.flip or self.crop or self.needed):
            return columns
        columns, last = dict(columns), None
        for name, values in list(columns.items()):
            if isinstance(values, Deferred) and (sizes := values.image_sizes()) is not None:
                if last is None or not np.array_equal(last[0], sizes):
                    last = sizes, self._draw(sizes, samples, seed)
                columns[name] = values.with_geometry(last[1])
                if self.needed and name == self.needed[0].name:
                    columns |= _boxes(columns, last[1])
                    columns |= {GEOMETRY: self._affine(columns, *last)} if self.fit else {}
        for column in (own for own in self.maps if own.name in columns):
            geometry = self._draw(np.broadcast_to(column.image_size, (len(samples), 2)), samples, seed)
            columns[column.name] = column.warped(columns[column.name], geometry)
        return {name: own for name, own in columns.items() if all(name != field.name for field in self.hidden)}

    def _draw(self, sizes: Numbers, samples: NDArray[np.integer], seed: tuple[int | str, ...]) -> Geometry:
        def uniform(name: str) -> NDArray[np.float64]:
            return seeded.uniform(samples, *seed, name)

        if self.crop:
            geometry = self.crop.draw(sizes, uniform)
        else:
            geometry = Geometry.padding(sizes) if self.varied else Geometry.whole(len(sizes), tuple(sizes[0].tolist()))
        return geometry.mirroring(uniform("flip") < 0.5) if self.flip else geometry

    def _affine(self, columns: Columns, sizes: Numbers, geometry: Geometry) -> NDArray[np.float32]:
        """For each sample, the 3x3 matrix that takes (x, y, 1) in its source to the same point in the batch."""
        stored = list(map(tuple, sizes.tolist()))
        sides = [columns[side.name] for side in SOURCE_SIZE if side.name in columns]
        sources = list(zip(*(np.asarray(own).tolist() for own in sides), strict=True)) or stored
        placements = [place(source, size, self.fit) for source, size in zip(sources, stored, strict=True)]
        scale, shift = geometry.affine()
        matrices = np.tile(np.eye(3, dtype=np.float32), (len(sizes), 1, 1))
        matrices[:, (0, 1), (0, 1)] = scale * [own.scale for own in placements]
        matrices[:, :2, 2] = scale * [own.shift for own in placements] + shift
        return matrices


def _boxes(columns: Columns, geometry: Geometry) -> Columns:
    """The columns of boxes, without those that the geometry leaves nothing of."""
    if not isinstance(boxes := columns.get(BOXES.name), BoxBatch):
        return {}
    scale, shift = (own[boxes.owners] for own in geometry.affine())
    values = moved(boxes.values, scale, shift, geometry.size).astype(np.float32)
    columns, kept = columns | {BOXES.name: replace(boxes, values=values)}, have_area(values)
    return {name: own.keeping(kept) for name, own in columns.items() if isinstance(own, BoxBatch)}
