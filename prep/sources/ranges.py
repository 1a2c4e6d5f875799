"""Reading samples that are whole files, or byte ranges of files."""

from collections.abc import Iterator

from prep.errors import Reject
from prep.sources.samples import Samples
from prep.storage.folder import Bytes, Folder, Span

MAX_SAMPLE_BYTES = 1 << 30
"""For bytes that are used as they are read. A worker has about 2 GB, and holds one sample while it reads the next."""

MAX_UNPACKED_BYTES = 512 << 20
"""For what is decompressed or parsed, and so is in memory up to three times."""

MAX_RECORD_BYTES = 128 << 20
"""For a Parquet cell or a TFRecord record, which their libraries copy several times."""

_GAP = 4096
"""Neighbours at most this far apart, as with an archive's headers between them, share a request."""

REQUEST_BYTES = 4 << 20


def too_large(size: int, limit: int = MAX_SAMPLE_BYTES) -> Reject:
    return Reject("too large", f"{size:,} bytes, where the limit is {limit:,}")


def read_ranges(folder: Folder, samples: Samples) -> Iterator[tuple[int, Bytes | Reject]]:
    """The row and bytes of each sample, in any order."""
    files, versions, sizes = (column.to_pylist() for column in (samples.files, samples.versions, samples.sizes))
    offsets = [0] * len(files) if samples.offsets is None else samples.offsets.to_pylist()
    spans: list[Span] = []
    firsts: list[int] = []
    last = Span("", 0, 0)
    for row, span in enumerate(map(Span, files, offsets, sizes, versions, strict=True)):
        joined = span.start + span.size - last.start
        if (
            last.name
            and span.name == last.name
            and 0 <= joined - span.size - last.size <= _GAP
            and joined <= REQUEST_BYTES
        ):
            last = spans[-1] = Span(span.name, last.start, joined, span.version)
        else:
            last = span if span.size <= MAX_SAMPLE_BYTES else Span("", 0, 0)
            spans.append(last)
            firsts.append(row)
    firsts.append(len(files))
    for i, data in folder.read_spans(spans):
        first, stop = firsts[i], firsts[i + 1]
        if stop - first == 1:
            yield first, data if sizes[first] <= MAX_SAMPLE_BYTES else too_large(sizes[first])
            continue
        view, base = memoryview(data), offsets[first]
        for row in range(first, stop):
            yield row, view[offsets[row] - base : offsets[row] - base + sizes[row]]
