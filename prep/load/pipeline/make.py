"""Making a batch: the one routine under `Loader`, `Dataset.batches` and `prep.decoder`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep import seeded
from prep.errors import PrepError
from prep.fields import Field, Image
from prep.fields.boxes import check_box_counts
from prep.fields.deferred import Columns, Deferred, ImageFormat, holds_images
from prep.load.pipeline.spatial import Spatial
from prep.load.pipeline.transform import Seeds, Transforms, generators_kept
from prep.load.pipeline.workers import Workers, work
from prep.ops.normalise import check_normalising
from prep.ops.stored_values import Allocate

PerChannel = float | Sequence[float]


@dataclass(frozen=True)
class Pipeline:
    """Decode, crop and flip, transform, and then normalise and collate."""

    image_format: ImageFormat
    spatial: Spatial = Spatial()  # noqa: RUF009
    transforms: Transforms | None = None

    @classmethod
    def checked(
        cls,
        fields: Sequence[Field],
        *,
        planar: bool,
        normalised: bool,
        on_device: bool = False,
        spatial: Spatial,
        mean: PerChannel | None,
        std: PerChannel | None,
        transforms: Transforms | None = None,
    ) -> Pipeline:
        """From a reader's options. Raises for any that these fields can't meet, or that would do nothing."""
        images = [field for field in fields if isinstance(field, Image)]
        given = {"mean": mean, "std": std}
        if not images and (idle := [name for name, value in given.items() if value is not None]):
            raise PrepError(f"{idle[0]} is for images, and these batches have none.")
        if not normalised and (mean is not None or std is not None):
            raise PrepError("mean and std are for normalised images, and these are uint8. Pass a float dtype.")
        floats = [image for image in images if not image.holds_pixels]
        if floats and not normalised:
            raise PrepError(f"The images are stored as normalised {floats[0].dtype}, so they can't be given as uint8.")
        numbers = per_channel("mean", mean, images), per_channel("std", std, images)
        from_pixels = any(numbers) or bool(floats and spatial.crop and not spatial.crop.is_plain)
        return cls(
            ImageFormat(planar or bool(floats), normalised, on_device, *numbers, from_pixels), spatial, transforms
        )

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
        arrays, and the `Rendered`, `Narrow` and `Tiled` that a reader's device resolves.
        """
        columns = self.spatial.apply(columns, samples, seed)
        seeds = seeded.draws(samples, *seed, "transform") if self.transforms else None
        columns = self._per_sample(columns, seeds, allocate, workers)
        if (
            self.transforms
            and (self.image_format.mean or self.image_format.std)
            and not any(map(holds_images, columns.values()))
        ):
            raise PrepError("mean and std are for images, and the transform gives none. Images must stay uint8.")
        if self.transforms:
            check_box_counts(columns)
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


def per_channel(name: str, given: PerChannel | None, images: Sequence[Image]) -> tuple[float, ...] | None:
    if given is None:
        return None
    try:
        numbers = tuple(np.asarray(given, np.float64).ravel().tolist())
    except TypeError, ValueError:
        raise PrepError(f"{name} can't be {given!r}. Give a number, or one for each channel.") from None
    for image in images:
        check_normalising(name, numbers, len(image.mean))
    return numbers
