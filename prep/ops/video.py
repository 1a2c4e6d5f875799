"""A video file's frames as a player shows them, decoded once by PyAV. A flawed file raises `Reject`."""

import math
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from numpy.typing import NDArray

from prep.errors import Reject
from prep.extras import import_extra
from prep.ops.decode import LARGE_PIXELS
from prep.ops.video_frame import Screen, VideoFrame, plane_of
from prep.storage.file_range import FileRange, open_range
from prep.storage.folder import Bytes

Video = FileRange | Bytes

_CONTAINERS = "mov,matroska,avi,mpeg,mpegts,mpegvideo,flv,asf,ogg,gif,ivf,mxf,h264,hevc,m4v,obu,yuv4mpegpipe"
"""FFmpeg tells a format by its content, and a playlist would make it open other files or addresses."""
_LONGEST_FRAME = 3600
"""In seconds. A longer gap is a damaged timestamp, which would otherwise fill the output with copies of one frame."""


class Timing(NamedTuple):
    fps: float
    seconds: float
    """0 if the file does not say."""


@contextmanager
def _opened(video: Video) -> Iterator[Any]:
    """The stream that a player would choose."""
    av, stream = import_extra("av"), None
    if not isinstance(video, FileRange) and not len(video):
        raise Reject("empty")
    try:
        with (
            open_range(video) as file,
            av.open(file, "r", container_options={"format_whitelist": _CONTAINERS}) as opened,
        ):
            stream = opened.streams.best("video")
            if stream is None or stream.disposition & av.stream.Disposition.attached_pic:
                raise Reject("not a video", "it has no video stream")
            if stream.codec_context is None:
                raise Reject("undecodable", "FFmpeg has no decoder for it")
            # The job has a task for each CPU. Left to itself, a decoder paints over damage and goes on.
            stream.codec_context.thread_count = 1
            stream.codec_context.options = {"err_detect": "explode", "max_pixels": str(4 * LARGE_PIXELS)}
            yield stream
    except av.FFmpegError as error:
        raise _why_not(video, str(error.strerror), stream is None) from None


def _why_not(video: Video, error: str, unopened: bool) -> Reject:
    with open_range(video) as file:
        head = file.read(64)
    if unopened and head[4:8] == b"ftyp":
        return Reject("cut off", "its index is missing or damaged, as after a broken download")
    if head.startswith(b"version https://git-lfs"):
        return Reject("not a video", "it is a Git LFS pointer. Run `git lfs pull`")
    return Reject("undecodable", error)


def timing(video: Video) -> Timing:
    """From its header."""
    with _opened(video) as stream:
        return Timing(_rate(stream), _stated_seconds(stream) or (stream.container.duration or 0) / 1e6)


def _rate(stream: Any) -> float:
    return float(stream.average_rate or stream.guessed_rate or 25)


def _stated_seconds(stream: Any) -> float:
    """The stream's own length. Matroska has it in a tag, as the time at which the stream ends."""
    if stream.duration:
        return float(stream.duration * stream.time_base)
    if not (clock := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", ""))):
        return 0
    end = sum(float(own) * unit for own, unit in zip(clock.groups(), (3600, 60, 1), strict=True))
    return end - float((stream.start_time or 0) * stream.time_base)


def _decoded(stream: Any) -> Iterator[tuple[float, float, Any]]:
    """Each frame, after the times at which it appears and at which it should go. The end of the file is checked."""
    container, usual = stream.container, 1 / _rate(stream)
    start = end = float((stream.start_time or 0) * stream.time_base)
    last_packet, form = 0.0, container.format.name
    waiting: list[int] = []  # AVI has only the order of decoding, so each frame takes the earliest time that is left.
    for packet in container.demux():
        if packet.pts is not None:
            last_packet = max(last_packet, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.stream.index != stream.index:
            continue
        if packet.is_corrupt:
            raise Reject("cut off", f"it is incomplete at {end - start:.2f} s")
        if form == "avi" and packet.dts is not None:
            waiting.append(packet.dts)
        for frame in packet.decode():
            if frame.is_corrupt:
                raise Reject("undecodable", f"the frame at {end - start:.2f} s is damaged")
            time = float(waiting.pop(0) * stream.time_base) if waiting else end if frame.time is None else frame.time
            end = time + (float(frame.duration * frame.time_base) if frame.duration and frame.time_base else usual)
            yield time, end, frame
    if form != "asf" and (stated := _stated_seconds(stream)):
        found = end - start
    else:  # The file's length is that of its longest stream, which may be the sound.
        stated, found = (container.duration or 0) / 1e6, max(end, last_packet)
    if found < stated - max(0.1, 2.5 * usual):
        raise Reject("cut off", f"it ends after {found:.2f} of its {stated:.2f} s")


def frames_at(video: Video, fps: float) -> Generator[VideoFrame]:
    """What is on the screen at 0, 1 / fps, 2 / fps and so on, counted from the first frame."""
    with _opened(video) as stream:
        # Many files have their timestamps rounded to a millisecond.
        screen, slack = Screen(stream), min(0.002, 0.25 / fps)
        origin, given, end, shown = 0.0, 0, 0.0, None

        def until(time: float) -> Iterator[VideoFrame]:
            nonlocal given
            if (count := math.ceil((time - origin - slack) * fps) - given) > 0:
                if count > 1 + _LONGEST_FRAME * fps:
                    raise Reject("undecodable", f"one frame would stay for {count / fps:,.0f} s")
                given += count
                yield from [screen.show(shown)] * count

        for time, end, frame in _decoded(stream):  # noqa: B007
            if shown is None:
                origin = time
            else:
                yield from until(time)
            shown = frame
        if shown is None:
            raise Reject("empty")
        yield from until(max(end, origin + 2 * slack))


def frames_between(video: Video, start: float, stop: float, samples: bool = False) -> Generator[Any]:
    """Every frame from one time up to another, in seconds. With `samples`, they are the first plane's own numbers."""
    with _opened(video) as stream:
        screen, half = Screen(stream), 0.5 / _rate(stream)
        if start:
            stream.container.seek(int((start + half) / stream.time_base), stream=stream)
        for time, _, frame in _decoded(stream):
            if time >= stop - half:
                return
            if time >= start - half:
                yield _first_plane(frame) if samples else screen.show(frame)


def _first_plane(frame: Any) -> NDArray[Any]:
    dtype = "u1" if frame.format.components[0].bits <= 8 else ">u2" if frame.format.is_big_endian else "<u2"
    return plane_of(frame.planes[0], dtype)
