"""A decoded video frame, to the pixels that a player shows or straight to a JPEG file."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from prep.extras import import_extra
from prep.ops.jpeg import Pixels
from prep.ops.placement import Size

_FULL_RANGE = 2
_JPEGS_COLOURS = (2, 5, 6)
"""FFmpeg's numbers for BT.601, and for a frame without a tag, which it takes to be that."""
_BT709 = 1
_FILTERS = {"bicubic": "BICUBIC", "bilinear": "BILINEAR", "lanczos": "LANCZOS"}
_UPRIGHT = [1, 0, 0, 1]


class Screen:
    """What the frames of one stream share."""

    def __init__(self, stream: Any) -> None:
        kind = import_extra("av").video.reformatter.VideoReformatter
        self.to_rgb, self.to_planes, self.aspect = kind(), kind(), stream.sample_aspect_ratio or 1
        self.matrix: list[int] = []
        """a, b, c and d of the first frame's tag, which takes (x, y) to (a x + c y, b x + d y)."""

    def show(self, frame: Any) -> VideoFrame:
        if not self.matrix:
            tag = frame.side_data.get("DISPLAYMATRIX")
            a, b, c, d = _UPRIGHT if tag is None else np.frombuffer(tag, np.int32)[[0, 1, 3, 4]].tolist()
            self.matrix = np.sign([0, b, c, 0] if abs(b) > abs(a) else [a, 0, 0, d]).tolist()
        return VideoFrame(frame, self)


@dataclass(frozen=True)
class VideoFrame:
    frame: Any
    screen: Screen

    @property
    def _width(self) -> int:
        """In square pixels, before it is turned."""
        return int(
            self.frame.width
            if self.screen.aspect == 1
            else np.clip(round(self.frame.width * self.screen.aspect), 1, 1 << 15)
        )

    @property
    def size(self) -> Size:
        return (self._width, self.frame.height) if self.screen.matrix[1] else (self.frame.height, self._width)

    @property
    def _full_range(self) -> bool:
        return bool(self.frame.color_range == _FULL_RANGE or self.frame.format.name.startswith("yuvj"))

    def _upright(self, pixels: Pixels) -> Pixels:
        a, b, c, d = self.screen.matrix
        if b:
            pixels, a, d = pixels.swapaxes(0, 1), c, b
        return pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]

    def pixels(self) -> Pixels:
        """Upright RGB, which may be a strided view."""
        rgb = self.screen.to_rgb.reformat(
            self.frame,
            width=self._width,
            format="rgb24",
            interpolation="BILINEAR" if self.screen.aspect == 1 else "BICUBIC",
            src_color_range="JPEG" if self._full_range else None,
            threads=1,
        )
        return self._upright(rgb.to_ndarray())

    def jpeg(self, size: Size, filter: str, quality: int) -> bytes | None:
        """Resized and encoded as planes of brightness and colour, which both formats have. That saves half the work.

        None for a frame or settings that must go through `pixels`.
        """
        from prep.ops.full_range import to_full_range

        frame, full = self.frame, self._full_range
        usual = frame.format.name.startswith("yuv") and frame.colorspace in (*_JPEGS_COLOURS, _BT709)
        if not usual or filter not in _FILTERS or size[0] % 2 or size[1] % 2:
            return None
        height, width = size[::-1] if self.screen.matrix[1] else size
        if (frame.height, frame.width, frame.format.name) != (height, width, "yuv420p") or frame.colorspace == _BT709:
            colours = {"dst_colorspace": "ITU601"} if frame.colorspace == _BT709 else {}
            ranges = {"src_color_range": "JPEG" if full else "MPEG", "dst_color_range": "JPEG"}
            frame = self.screen.to_planes.reformat(
                frame, width, height, "yuv420p", interpolation=_FILTERS[filter], threads=1, **colours, **ranges
            )
            full = True
        planes = [plane_of(own, "u1") for own in frame.planes]
        planes = planes if full else [to_full_range(own, at > 0) for at, own in enumerate(planes)]
        if self.screen.matrix != _UPRIGHT:
            planes = [np.ascontiguousarray(self._upright(own)) for own in planes]
        return bytes(simplejpeg.encode_jpeg_yuv_planes(*planes, quality, False))


def plane_of(plane: Any, dtype: str) -> NDArray[Any]:
    """A view of one of a frame's planes, without the padding of its rows."""
    return np.frombuffer(plane, dtype).reshape(plane.height, -1)[:, : plane.width]
