"""Listing a bucket in parallel, by cutting the keys into ranges as they are discovered."""

import os
import string
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.compute as pc

from prep.storage.folder import PAGE
from prep.storage.retry import first_done

_ALPHABETS = (string.digits, string.ascii_uppercase, string.ascii_lowercase)
_END = chr(0x10FFFF)


def list_in_parallel(page_after: Callable[[str], pa.RecordBatch], threads: int = 32) -> list[pa.RecordBatch]:
    """Every page, in order. `page_after(key)` gives the next `PAGE` rows, by their `file`, after that key.

    A range is cut only while a thread is idle, since each cut costs one more request.
    """
    pages: dict[str, pa.RecordBatch] = {}
    pool = ThreadPoolExecutor(threads)
    try:
        running = {pool.submit(page_after, ""): ("", _END)}
        while running:
            for future in first_done(running):
                after, upto = running.pop(future)
                page = pages[after] = future.result()
                if not page.num_rows:
                    continue
                # Not the last row: a folder marker is listed without its slash, and so may seem out of order.
                first, last = page["file"][0].as_py(), pc.max(page["file"]).as_py()
                if last > upto:
                    pages[after] = page.filter(pc.less_equal(page["file"], upto))
                elif page.num_rows >= PAGE and last < upto:
                    cuts = _cut(first, last, upto) if len(running) + 1 < threads else []
                    for bounds in zip([last, *cuts], [*cuts, upto], strict=True):
                        running[pool.submit(page_after, bounds[0])] = bounds
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # After an error or Ctrl+C, others may be retrying.
    return [pages[after] for after in sorted(pages)]


def _cut(first: str, last: str, upto: str) -> list[str]:
    """A key about midway between `last` and `upto`, if more than a page seems to lie between them."""
    for depth in range(len(os.path.commonprefix([first, last]))):
        alphabet = next((letters for letters in _ALPHABETS if last[depth] in letters), "")
        keys = [key for letter in alphabet if last < (key := last[:depth] + letter) < upto]
        if keys:
            return [keys[len(keys) // 2]]
    return []
