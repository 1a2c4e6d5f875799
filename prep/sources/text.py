"""Reading a text file that a person may have saved."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, TextIO

from prep.errors import PrepError
from prep.sources.input import Input

_HEAD_BYTES = 1 << 20


@contextmanager
def decoded(file: BinaryIO, place: str, input: Input) -> Iterator[TextIO]:
    """The file's text, with any line ending. Its `encoding` is the stated one, or else the one that fits its start."""
    if encoding := input.layout.text_encoding:
        input.choices.use(text_encoding=encoding)
    else:
        from bs4.dammit import EncodingDetector, UnicodeDammit

        head = file.read(_HEAD_BYTES)
        whole_lines = head.rpartition(b"\n")[0] if len(head) == _HEAD_BYTES else head
        likely = ["utf-8", EncodingDetector.find_declared_encoding(head) or "utf-8", "cp1252"]  # XML may name its own.
        encoding = UnicodeDammit(whole_lines or b" ", user_encodings=likely).original_encoding or "utf-8"
        encoding = encoding.removesuffix("le").removesuffix("be")  # Without a byte order, Python drops the mark.
        file.seek(0)
    try:
        with io.TextIOWrapper(file, "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding) as text:
            yield text
    except UnicodeError:
        raise PrepError(f"{place} is not {encoding} text. Name its encoding with --text-encoding.") from None


@contextmanager
def open_text(input: Input, name: str) -> Iterator[TextIO]:
    with decoded(input.folder.open(name), f"{input.folder.uri}/{name}", input) as text:
        yield text
