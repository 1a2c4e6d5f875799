"""Images that pass through the user's transform before they are resized and stored."""

import copy
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from prep.errors import PrepError, Unusable
from prep.fields import SOURCE_SIZE, AnyField
from prep.kernels import Convert, Row
from prep.kernels.stored_images import StoredImages
from prep.kernels.user.calls import Calls, Named, Result, as_numpy
from prep.kernels.user.resolved import Probes, UserKernel
from prep.records import Roles, Scene

if TYPE_CHECKING:
    from prep.kernels.images import Images

_IS_NEW = object()


@dataclass(frozen=True, kw_only=True)
class Transformed(UserKernel):
    """`made` are the columns that the transform adds or changes. They follow those of the images."""

    images: StoredImages
    given: Images
    """The settings by which the transform's input is decoded."""

    @classmethod
    def of(cls, asked: Images, calls: Calls, first: Iterator[Named], saved: Sequence[AnyField], roles: Roles) -> Self:
        if roles.boxes or asked.halves:
            what = "boxes" if roles.boxes else "--halves"
            raise PrepError(f"A transform can't be used with {what}. Give the loader a transform instead.")
        probes = Probes.of(calls, first, partial(_decoded, asked, roles), needed=not saved)
        pictures = (_picture(result, roles.images[0]) for _, result in probes.rows)
        images = asked.resolve(pictures, saved).for_split(roles, (), False)
        after = saved[saved.index(SOURCE_SIZE[1]) + 1 :] if saved else ()
        changed = {name for own, result in probes.rows for name in _changed(own, result, roles)}
        results = [{n: v for n, v in result.items() if n in changed} for _, result in probes.rows]
        own = cls(calls, *cls.columns_of(results, after), images=images, given=asked)
        return own.widened().measured(probes).with_images(images)

    def with_images(self, images: StoredImages) -> Self:
        return replace(self, images=images)

    def for_split(self, roles: Roles | None, planned: Sequence[AnyField], final: bool) -> Self:
        return self.with_images(self.images.for_split(roles, planned, final))

    def widened(self) -> Self:
        return self.with_images(self.images.widened())

    def prepared(self, sample: Named) -> Named:
        return _decoded(self.given, self.images.roles, sample)

    def columns(self) -> tuple[AnyField, ...]:
        return *self.images.columns(), *self.made

    def seconds(self, sample_bytes: float) -> float:
        return self.seconds_each + self.images.seconds(sample_bytes)

    def converter(self, figures: Counter[str]) -> Convert[tuple[Named, Result]]:
        stored, others, roles = self.images.converter(figures), super().converter(figures), self.images.roles
        made = {column.name for column in self.made}

        def convert(given: tuple[Named, Result], measure: bool) -> Row:
            sample, result = given
            names = made & result.keys() | set(_changed(sample, result, roles))
            if late := sorted((names - made) & sample.fields.keys()):
                raise Unusable(
                    f"your transform changes {late[0]}, and did not for the first samples. Give it a new name."
                )
            images = [_picture(result, name) for name in roles.images]
            masks = [_picture(result, name, is_mask=True) for name in roles.masks]
            row = stored(images[0] if roles == Roles() else Scene(images, masks), measure)
            return *row, *others((sample, {name: result[name] for name in names}), measure)

        return convert


def _decoded(asked: Images, roles: Roles, sample: Named) -> Named:
    """With the transform's dict as its value."""
    from prep.kernels.image_rows import check_bright
    from prep.ops.decode import decode
    from prep.ops.decode_ids import decode_ids

    scene = sample.value if isinstance(sample.value, Scene) else Scene([sample.value])
    bare_grey = asked.color is None and getattr(scene.images[0], "shape", ())[2:] == (1,)
    channels = 1 if bare_grey else asked.channels
    images = [
        check_bright(decode(own, channels, asked.background, bits=asked.bits or 16), asked) for own in scene.images
    ]
    pixels = {name: np.array(own.pixels, order="C") for name, own in zip(roles.images, images, strict=False)}
    masks = {name: np.array(decode_ids(own, images[0])) for name, own in zip(roles.masks, scene.masks, strict=False)}
    return sample._replace(value=copy.deepcopy(sample.fields) | pixels | masks)


def _changed(sample: Named, result: Result, roles: Roles) -> list[str]:
    """The entries that are new, or are no longer the source's, other than the pictures."""

    def is_same(before: Any, after: Any) -> bool:
        if before is _IS_NEW:
            return False
        floats = np.asarray(before).dtype.kind == np.asarray(after := as_numpy(after)).dtype.kind == "f"
        return np.array_equal(before, after, equal_nan=floats)

    names = (name for name in result if name not in (*roles.images, *roles.masks))
    return [
        name
        for name in names
        if (before := sample.fields.get(name, _IS_NEW)) is not result[name] and not is_same(before, result[name])
    ]


def _picture(result: Result, name: str, is_mask: bool = False) -> Any:
    """As height, width and channels."""
    if name not in result:
        raise Unusable(f"your transform must return a dict with {name}, and it gave {', '.join(result)}.")
    pixels = np.asarray(as_numpy(result[name]))
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    if pixels.ndim != 3 or not pixels.size or pixels.shape[2] not in (1, 3, 4) or not (is_mask or pixels.dtype == "u1"):
        raise Unusable(
            f"your transform's {name} is {pixels.dtype} with the shape {pixels.shape}. Give height, width and "
            "channels, and for an image uint8."
        )
    return pixels
