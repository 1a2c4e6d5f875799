"""An image, with whatever lies in it, to its row: decode, fit, encode, and count what the report shows."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

import numpy as np

from prep.errors import DoesNotFit, Reject, Unusable
from prep.fields.boxes import have_area, moved
from prep.kernels import Row
from prep.kernels.images import Images, too_dark
from prep.kernels.stored_images import StoredImages
from prep.ops.decode import DARK, Decoded, decode, upright_boxes
from prep.ops.decode_ids import another_size, decode_ids
from prep.ops.jpeg import Pixels, decode_jpeg, encode_jpeg, encode_tiled_jpeg
from prep.ops.jpeg_metadata import strip_metadata
from prep.ops.placement import Placement, Size, place, shrunk
from prep.records import RELATIVE, UNSTATED, Picture, Scene, SourceBoxes

_ONE_LARGE_IMAGE = threading.Lock()
"""One image may take all the memory that a CPU has, so the threads of a process take turns with the large ones."""


class ImageRows:
    """One thread uses it."""

    def __init__(self, kernel: StoredImages, figures: Counter[str]) -> None:
        self._kernel, self._asked, self._figures = kernel, (asked := kernel.asked), figures
        self._image, self._mask, self._channels = kernel.image(), kernel.mask(), asked.channels
        side = max(asked.width or 0, asked.height or 0, asked.shortest or asked.longest or 0)
        self._at_least = side if asked.draft and asked.fit != "crop" and not asked.halves else 0
        self._has_turn = False

    def convert(self, record: Picture | Scene, measure: bool) -> Row:
        try:
            if isinstance(record, Scene) or self._kernel.roles.masks:
                return self._scene(record if isinstance(record, Scene) else Scene([record]), measure)
            first = self._decoded(record)
            if self._asked.halves:
                return self._halves(first, measure)
            source = first.upright_size
            stored = self._stored(record, first, self._size_for(source), measure)
            return (stored, *source) if self._kernel.source_size else (stored,)
        finally:
            if self._has_turn:
                self._has_turn = False
                _ONE_LARGE_IMAGE.release()

    def _take_turn(self) -> None:
        self._has_turn = self._has_turn or _ONE_LARGE_IMAGE.acquire()

    def _decoded(self, data: Picture) -> Decoded:
        asked = self._asked
        image = decode(data, self._channels, asked.background, self._at_least, self._take_turn, asked.bits or 16)
        check_bright(image, asked)
        self._figures[_described(image.form, image.size, image.turn != 1)] += 1
        return image

    def _size_for(self, source: Size) -> Size:
        kernel, asked = self._kernel, self._asked
        if asked.width and kernel.size:
            return kernel.size
        size = shrunk(source, asked.longest, asked.shortest)
        if not kernel.size and (problem := kernel.too_large(size)):
            raise Unusable(f"an image of {problem}")
        if kernel.size and size != kernel.size:
            found = f"is {size[1]}x{size[0]}, but the first image is {kernel.size[1]}x{kernel.size[0]}."
            if kernel.open_size:
                raise DoesNotFit(found)
            varied = kernel.source_size and asked.dtype == "uint8" and asked.fit == "stretch"
            remedy = " With --overwrite alone, each keeps its own." * varied
            raise Unusable(f"it {found} To bring them all to one size, pass --width, --height and --overwrite.{remedy}")
        return size

    def _stored(self, data: Any, image: Decoded, size: Size, measure: bool) -> Any:
        asked, pixels = self._asked, image.pixels
        if not pixels.flags.c_contiguous:
            pixels = _fitting().packed(pixels)
        fits = pixels.shape[:2] == size
        if not fits:
            pixels = _fitting().fit(pixels, place(pixels.shape[:2], size, asked.fit), asked.filter, asked.border)
        jpeg = None
        if asked.encoding == "jpeg" and self._kernel.size:
            jpeg = (fits and image.faithful and strip_metadata(data)) or encode_jpeg(pixels, asked.quality)
        elif asked.encoding == "jpeg":
            jpeg = encode_tiled_jpeg(pixels, asked.quality)
        if measure:
            _measure(self._figures, pixels, jpeg)
        return self._image.encode(jpeg or pixels)

    def _halves(self, whole: Decoded, measure: bool) -> Row:
        height, width = whole.upright_size
        if width % 2:
            raise Reject("odd width", f"{width}x{height} has no two halves")
        size = self._size_for(source := (height, width // 2))
        halves = (whole._replace(pixels=own, faithful=False) for own in np.hsplit(whole.pixels, 2))
        return *(self._stored(None, half, size, measure) for half in halves), *source

    def _scene(self, scene: Scene, measure: bool) -> Row:
        first, roles = self._decoded(scene.images[0]), self._kernel.roles
        if len(scene.masks) < len(roles.masks):
            raise Reject(f"no {roles.masks[-1]}")
        if len(scene.masks) > len(roles.masks):
            raise Unusable("it has a mask, and the first files of its split have none. Leave those out with --exclude.")
        size = self._size_for(source := first.upright_size)
        row, placement = [self._stored(scene.images[0], first, size, measure)], place(source, size, self._asked.fit)
        for name, data in zip(roles.images[1:], scene.images[1:], strict=True):
            with _naming(name):
                if (image := self._decoded(data)).upright_size != source:
                    raise another_size(image.upright_size, first)
            row.append(self._stored(data, image, size, False))
        for name, data in zip(roles.masks, scene.masks, strict=True):
            with _naming(name):
                ids = decode_ids(data, first)
            if measure:
                self._figures.update(
                    f"ids/{name}/{own}" for own in np.unique(ids.astype(np.uint16).clip(max=256)).tolist()
                )
            self._figures.update(
                [f"jpeg_masks/{name}"] * (not isinstance(data, np.ndarray) and data[:2] == b"\xff\xd8")
            )
            if source != size:
                border = self._asked.mask_border
                if ids.itemsize > 1 or border > 255:  # In its 16-bit mode, Pillow picks other pixels.
                    ids = ids.astype(np.int32)
                ids = _fitting().fit(ids[..., None], placement, "nearest", border)[..., 0]
            row.append(self._mask.encode(ids))
        if scene.boxes is not None:
            row.append(self._boxes(scene.boxes, first, placement))
        return *row, *source

    def _boxes(self, boxes: SourceBoxes, image: Decoded, placement: Placement) -> list[list[float]]:
        """Coordinates are those of the upright image, unless the size that is stated with them shows otherwise."""
        (corners, stated), source = boxes, image.upright_size
        if stated == RELATIVE:
            corners = corners * (source[::-1] * 2)
        elif stated not in (UNSTATED, source):
            if image.turn < 5 or stated[::-1] != source:
                with _naming("boxes"):
                    raise another_size(stated, image)
            corners = upright_boxes(corners, image.turn, source)
        inside = moved(corners, (1, 1), (0, 0), source)
        stored = moved(inside, placement.scale, placement.shift, placement.size)
        self._figures["empty_boxes"] += int((~have_area(stored.astype(np.float32))).sum())
        return list(stored.tolist())


def check_bright(image: Decoded, asked: Images) -> Decoded:
    if image.brightest and image.brightest < DARK and asked.bits is None:
        raise Unusable(*too_dark(image.brightest, " --overwrite"))
    return image


@contextmanager
def _naming(column: str) -> Iterator[None]:
    """A reject says which of the sample's files is at fault."""
    try:
        yield
    except Reject as reject:
        raise Reject(f"{column} {reject.reason}", reject.detail) from None


@cache
def _fitting() -> Any:
    """Images that already fit never load Numba, which takes longer than all of MNIST."""
    return import_module("prep.ops.fit")


@lru_cache(maxsize=1024)
def _described(form: str, size: tuple[int, int], rotated: bool) -> str:
    """Sizes go by the power of two that the longer side reaches, so that there are few figures however many images."""
    return f"source/{form}/{1 << max(size).bit_length() - 1}/{'rotated' if rotated else 'upright'}"


def _measure(figures: Counter[str], pixels: Pixels, jpeg: bytes | None) -> None:
    planes = pixels.reshape(-1, pixels.shape[2])[:: 1 if pixels.size < 1 << 14 else 7].T.astype(np.float64, order="C")
    figures["measured_images"] += 1
    figures["measured_pixels"] += planes.shape[1]
    for channel, plane in enumerate(planes):
        figures[f"sum/{channel}"] += int(plane.sum())
        figures[f"sum_of_squares/{channel}"] += int(np.einsum("i,i", plane, plane))
    if jpeg is not None:
        errors = np.subtract(decode_jpeg(jpeg, len(planes)), pixels, dtype=np.int16).ravel()
        figures["compared_values"] += pixels.size
        figures["squared_error"] += int(np.einsum("i,i", errors, errors, dtype=np.int64))
