"""Taking everything but the pixels out of a JPEG file, without decoding it."""

import re

from prep.storage.folder import Bytes

_START, _END = b"\xff\xd8", b"\xff\xd9"
_APP0, _APP14, _SCAN = 0xE0, 0xEE, 0xDA
_CODING = frozenset([*range(0xC0, 0xD0), *range(0xDA, 0xDE)])
"""The markers of frame headers, tables, restart intervals and scans."""

_JFIF = b"\xff\xe0\x00\x10JFIF\x00\x01\x01\x00\x00\x01\x00\x01\x00\x00"
_ADOBE = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00"
_END_OF_SCAN = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]").search
"""Within a scan, FF is followed only by 00, a restart marker or padding."""


def strip_metadata(data: Bytes) -> bytes | None:
    """The first image's tables and scans, which decode to the same pixels. None if the file is laid out oddly.

    JFIF and Adobe segments tell a decoder the colour space, so each is replaced by one that says only that.
    """
    kept: list[Bytes] = [_START]
    at, size = 2, len(data)
    while at + 1 < size and data[at] == 0xFF:
        marker = data[at + 1]
        if marker == 0xD9:
            kept.append(_END)
            return b"".join(kept)
        if marker == 0xFF:  # Padding.
            at += 1
            continue
        if marker < 0xC0 or 0xD0 <= marker <= 0xD8 or at + 4 > size:
            break
        end = at + 2 + (data[at + 2] << 8 | data[at + 3])
        if end > size or end < at + 4:
            break
        if marker == _SCAN:
            if not (found := _END_OF_SCAN(data, end)):
                break
            end = found.start()
            while data[end - 1] == 0xFF and end > found.pos:  # Padding.
                end -= 1
        if marker in _CODING:
            kept.append(data[at:end])
        elif marker == _APP0 and end - at >= len(_JFIF) and data[at + 4 : at + 9] == b"JFIF\0":
            kept.append(_JFIF)
        elif marker == _APP14 and end - at > len(_ADOBE) and data[at + 4 : at + 9] == b"Adobe":
            kept += _ADOBE, data[at + len(_ADOBE) : at + len(_ADOBE) + 1]
        at = end
    return None
