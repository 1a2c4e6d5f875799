"""Making a batch: the one routine under `Loader`, `Dataset.batches` and `prep.decoder`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep import seeded
from prep.errors import PrepError
from prep.fields import Field, Image
from prep.fields.deferred import Columns, Deferred, ImageFormat, is_spatial
from prep.load.pipeline.transform import Seeds, Transforms, generators_kept
from prep.load.pipeline.workers import Workers, work
from prep.ops.geometry import Geometry
from prep.ops.normalise import check_normalising
from prep.ops.stored_values import Allocate

Crop = int | Mapping[str, int]
PerChannel = float | Sequence[float]


@dataclass(frozen=True)
class Pipeline:
    """Decode, crop and flip, transform, and then normalise and collate."""

    image_format: ImageFormat
    flip: bool = False
    crop: tuple[int, int] | None = None
    """Height and width."""
    transforms: Transforms | None = None

    @classmethod
    def checked(
        cls,
        fields: Sequence[Field],
        *,
        planar: bool,
        normalised: bool,
        on_device: bool = False,
        flip: bool,
        crop: Crop | None,
        mean: PerChannel | None,
        std: PerChannel | None,
        transforms: Transforms | None = None,
    ) -> Pipeline:
        """From a reader's options. Raises for any that these fields can't meet, or that would do nothing."""
        images = [field for field in fields if isinstance(field, Image)]
        if flip not in (True, False):
            raise PrepError(f"flip can't be {flip!r}. Give True or False: each image is mirrored half of the time.")
        given = {"flip": flip or None, "crop": crop, "mean": mean, "std": std}
        if not images and (idle := [name for name, value in given.items() if value is not None]):
            raise PrepError(f"{idle[0]} is for images, and these batches have none.")
        if not normalised and (mean is not None or std is not None):
            raise PrepError("mean and std are for normalised images, and these are uint8. Pass a float dtype.")
        floats = [image for image in images if not image.holds_pixels]
        if floats and not normalised:
            raise PrepError(f"The images are stored as normalised {floats[0].dtype}, so they can't be given as uint8.")
        numbers = _per_channel("mean", mean, images), _per_channel("std", std, images)
        format = ImageFormat(planar or bool(floats), normalised, on_device, *numbers)
        return cls(format, bool(flip), None if crop is None else _crop_size(crop, images), transforms)

    def make(
        self,
        columns: Columns,
        samples: NDArray[np.integer],
        seed: tuple[int | str, ...],
        allocate: Allocate,
        workers: Workers | None = None,
        finish: Callable[[Columns], Columns] = dict,
    ) -> dict[str, Any]:
        """A batch from the columns that a sampler has gathered. `finish` is the sampler's step after the transform.

        Random draws depend on `seed` and on each sample's number in `samples`. The batch's entries are lists,
        arrays, and the `Rendered` and `Tiled` that a reader's device resolves.
        """
        if self.flip or self.crop:
            draw = partial(Geometry.draw, samples, seed, self.crop, self.flip)
            columns = {name: v.with_geometry(draw) if isinstance(v, Deferred) else v for name, v in columns.items()}
        seeds = seeded.draws(samples, *seed, "transform") if self.transforms else None
        columns = self._per_sample(columns, seeds, allocate, workers)
        if (
            self.transforms
            and (self.image_format.mean or self.image_format.std)
            and not any(map(is_spatial, columns.values()))
        ):
            raise PrepError("mean and std are for images, and the transform gives none. Images must stay uint8.")
        batch: dict[str, Any] = {}
        for name, values in finish(columns).items():
            batch |= (
                values.collate(name, self.image_format, allocate) if isinstance(values, Deferred) else {name: values}
            )
        return batch

    def _per_sample(
        self, columns: Columns, seeds: Seeds | None, allocate: Allocate, workers: Workers | None
    ) -> Columns:
        if self.transforms:
            if workers:
                return workers.work(columns, seeds)
            with generators_kept():
                return work(columns, self.transforms, seeds, allocate)
        if compressed := {name: values for name, values in columns.items() if getattr(values, "compressed", False)}:
            return columns | (workers.work(compressed, None) if workers else work(compressed, None, None, allocate))
        return columns


def _crop_size(crop: Crop, images: Sequence[Image]) -> tuple[int, int]:
    sides = crop if isinstance(crop, Mapping) else {"width": crop, "height": crop}
    if set(sides) != {"width", "height"} or any(
        np.asarray(s).dtype.kind not in "iu" or np.ndim(s) for s in sides.values()
    ):
        raise PrepError(f"crop can't be {crop!r}. Give one side, as in 224, or dict(width=96, height=112).")
    for height, width in (image.image_size for image in images):
        if not (0 < sides["height"] <= height and 0 < sides["width"] <= width):
            raise PrepError(f"A crop of {sides['width']}x{sides['height']} does not fit in images of {width}x{height}.")
    return int(sides["height"]), int(sides["width"])


def _per_channel(name: str, given: PerChannel | None, images: Sequence[Image]) -> tuple[float, ...] | None:
    if given is None:
        return None
    try:
        numbers = tuple(np.asarray(given, np.float64).ravel().tolist())
    except TypeError, ValueError:
        raise PrepError(f"{name} can't be {given!r}. Give a number, or one for each channel.") from None
    for image in images:
        check_normalising(name, numbers, len(image.mean))
    return numbers
