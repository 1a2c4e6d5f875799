"""Which rows of a published data set an update keeps. Only keys and passthrough columns are read."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import batched

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash
from numpy.typing import NDArray

from prep.errors import PrepError
from prep.fields import FIRST_STEP, KEY, AnyField
from prep.format.manifest import Shard
from prep.format.shard import FIRST_ROW, Receipt, Rejected
from prep.prepare.commit.output import Published
from prep.records import Accepts
from prep.sources.boxes.annotations import BAD_BOXES
from prep.sources.parts import parts_of
from prep.sources.passthrough import as_json
from prep.sources.pattern import Mask, in_pieces
from prep.sources.samples import Samples
from prep.sources.tables.names import hashes

Hashes = NDArray[np.uint64]

_OF_THE_LAYOUT = ("missing", "no label", BAD_BOXES)
"""The reasons for which a sample is rejected without being read, and which may pass though its file stays the same."""
_ODD = np.uint64(0x9E3779B97F4A7C15)
_TEXT = pa.large_string()


@dataclass(frozen=True)
class Cut:
    """A shard that loses some of its rows or rejects."""

    receipt: Receipt
    kept: bytes
    """A bit for each row."""
    rows: int
    rejects: list[Rejected]


@dataclass
class Kept:
    """What stays of one data set."""

    whole: list[Receipt] = field(default_factory=list)
    cut: list[Cut] = field(default_factory=list)
    dropped: int = 0
    """Rows that go, with those that come again from a changed input."""
    removed: int = 0
    """Rows whose input is gone."""
    intact: bool = True
    further_rows: int = 0
    """Of the shards that are cut, those that stay and are not the first of their sample."""

    @property
    def converted(self) -> int:
        """The samples that gave its rows."""
        return self.rows - self.further_rows - sum(own.account.further_rows for own in self.whole)

    @property
    def rows(self) -> int:
        return sum(own.shard.rows for own in self.whole) + sum(own.rows for own in self.cut)

    @property
    def rejects(self) -> list[Rejected]:
        return [*(r for own in self.whole for r in own.account.rejects), *(r for own in self.cut for r in own.rejects)]

    def add(self, receipt: Receipt, rows: Mask, rejects: list[Rejected], further: Mask | bool = False) -> None:
        self.dropped += len(rows) - (count := int(rows.sum()))
        if count == len(rows) and len(rejects) == len(receipt.account.rejects):
            self.whole.append(receipt)
            return
        self.intact, self.further_rows = False, self.further_rows + int((rows & further).sum())
        if count or rejects:
            self.cut.append(Cut(receipt, np.packbits(rows).tobytes(), count, rejects))


def _read_each[T](
    published: Published, receipts: Sequence[Receipt], columns: list[str], use: Callable[[pa.Table], T]
) -> Iterator[tuple[T, Mask]]:
    """For each shard in order, what `use` makes of its keys and these columns, and its further rows."""

    def read(shard: Shard) -> tuple[T, Mask]:
        try:
            with published.folder.open(shard.name) as file:
                table = pq.ParquetFile(file, pre_buffer=False).read([*columns, KEY.name], use_threads=False)
                return use(table), _further(published, shard, table)
        except (pa.ArrowException, OSError) as error:
            raise PrepError(
                f"{published.folder.uri}/{shard.name} is damaged ({str(error).strip()}). "
                "Delete it, and run the update again, which converts its rows anew."
            ) from None

    with ThreadPoolExecutor(32 if published.folder.remote else 2) as pool:
        for some in batched(receipts, 128, strict=False):
            yield from pool.map(read, (receipt.shard for receipt in some))


def _in_files(keys: pa.ChunkedArray, files: pa.Array, most_marks: int) -> Mask:
    """Whether each key is `file#member` for one of the files, whose names have up to so many `#` themselves."""
    found = np.zeros(len(keys), bool)
    for marks in range(1, most_marks + 2) if len(files) else ():
        starts = pc.list_slice(pc.split_pattern(keys.cast(_TEXT), "#", max_splits=marks), 0, marks)
        distinct = pc.binary_join(starts, pa.scalar("#", _TEXT)).dictionary_encode().combine_chunks()
        found |= pc.is_in(distinct.dictionary, files).take(distinct.indices).to_numpy(zero_copy_only=False)
    return found


def _further(published: Published, shard: Shard, table: pa.Table) -> Mask:
    """Which rows are not the first of their sample. `table` has their keys."""
    if published.manifest.recipe.get("yields"):
        return np.asarray(~pc.ends_with(table[KEY.name], FIRST_ROW).to_numpy())
    return np.asarray(shard.counts.get(FIRST_STEP.name) or np.zeros(shard.rows), bool)


def sift_by_file(published: Published, receipts: Sequence[Receipt], removed: pa.Array, changed: pa.Array) -> Kept:
    """Without all that came from these packed files."""
    if not len(stale := pa.concat_arrays([removed, changed])):
        return Kept(list(receipts))
    kept, marks = Kept(), pc.max(pc.count_substring(stale, "#")).as_py()

    def sift(table: pa.Table) -> tuple[Mask, int]:
        keys = table[KEY.name]
        return ~_in_files(keys, stale, marks), int(_in_files(keys, removed, marks).sum())

    for receipt, ((rows, gone), further) in zip(receipts, _read_each(published, receipts, [], sift), strict=True):
        rejects = receipt.account.rejects
        going = (
            _in_files(pa.chunked_array([[reject.key for reject in rejects]], _TEXT), stale, marks) if rejects else ()
        )
        kept.add(receipt, rows, [reject for reject, goes in zip(rejects, going, strict=True) if not goes], further)
        kept.removed += gone
    return kept


def _identities(keys: Hashes, columns: Sequence[AnyField], values: Mapping[str, pa.ChunkedArray]) -> Hashes:
    """A hash of each row's key and of its values in these columns, as they are stored."""
    mixed = keys.copy()
    for column in columns:
        kind = column.to_arrow([]).type
        stored = [column.as_bytes(pa.concat_arrays([own.cast(kind)])) for own in in_pieces(values[column.name])]
        if column.fixed_bytes == 8:
            own = np.frombuffer(b"".join(part.buffers()[1][: 8 * len(part)] for part in stored), np.uint64)
        else:
            own = hashes(pa.chunked_array(stored, pa.binary()))
        mixed = (mixed ^ mixed >> np.uint64(29)) * _ODD + own
    return mixed


def _numbered(identities: Hashes) -> Hashes:
    """With repeats made distinct, so that a sample that is listed twice keeps two rows."""
    order = np.argsort(identities, kind="stable")
    ordered, ranks = identities[order], np.empty(len(order), np.uint64)
    ranks[order] = np.arange(len(order)) - ordered.searchsorted(ordered)
    return identities + ranks * _ODD


def _among(values: Hashes, others: Hashes) -> Mask:
    found: Mask = pc.is_in(values, pa.array(others)).to_numpy(zero_copy_only=False)
    return found


def sift_by_sample(
    published: Published, receipts: Sequence[Receipt], samples: Samples, unchanged: Mask
) -> tuple[Kept, Mask]:
    """What stays, and which samples need converting. `unchanged` are those whose files are as they were."""
    columns = [column for column in published.manifest.columns if column.name in samples.passthrough]

    def hashed(table: pa.Table) -> tuple[Hashes, Hashes]:
        keys = hashes(table[KEY.name])
        return keys, _identities(keys, columns, dict(zip(table.column_names, table.columns, strict=True)))

    each = list(_read_each(published, receipts, [column.name for column in columns], hashed))
    old_keys, old = (np.concatenate([np.empty(0, np.uint64), *(own[i] for own, _ in each)]) for i in range(2))
    further = np.concatenate([np.empty(0, bool), *(own for _, own in each)])
    keys, problems = hashes(samples.keys.cast(_TEXT)), samples.rejects()
    usable = unchanged.copy()
    usable[list(problems)] = False
    old, new = _numbered(old[~further]), _numbered(_identities(keys, columns, samples.passthrough)[usable])
    owners, whole = (
        np.cumsum(~further),
        np.append(False, _among(old, new)),
    )  # Episodes' further rows follow their first.
    if published.manifest.further_rows and len(receipts) < len(published.manifest.shards):
        ends = np.cumsum([own.shard.rows for own in receipts])  # One that ends a shard may go on in a lost one.
        whole[owners[ends[ends > 0] - 1]] = False
    staying, fresh = whole[owners], np.ones(len(samples), bool)
    fresh[usable] = ~_among(new, old[whole[1:]])

    # A reject stands for a sample of its key that has no row, and is as it was.
    open_rows = np.flatnonzero(fresh & unchanged)
    waiting: dict[tuple[str, str], list[int]] = {}
    for row, key in zip(open_rows.tolist(), samples.take(open_rows).keys.to_pylist(), strict=True):
        waiting.setdefault((key, problems[row].reason if row in problems else ""), []).append(row)

    def stands(reject: Rejected) -> bool:
        rows = waiting.get((reject.key, reject.reason))
        if rows := rows or (None if reject.reason in _OF_THE_LAYOUT else waiting.get((reject.key, ""))):
            fresh[rows.pop()] = False
            return True
        return False

    kept, first = Kept(removed=int((~_among(old_keys[~staying], keys)).sum())), 0
    for receipt in receipts:
        rows = slice(first, first := first + receipt.shard.rows)
        kept.add(receipt, staying[rows], list(filter(stands, receipt.account.rejects)), further[rows])
    return kept, fresh


def sift_by_key(
    published: Published, receipts: Sequence[Receipt], samples: Samples, unchanged: Mask, lost: bool
) -> tuple[Kept, Mask]:
    """As `sift_by_sample`, for rows that the user's code made of fields, which the rows themselves may not show.

    `unchanged` samples have the same fields as before too. `lost` says that some shards are gone.
    """
    yields, keys = published.manifest.recipe.get("yields"), hashes(samples.keys.cast(_TEXT))

    def hashed(table: pa.Table) -> Hashes:
        own = table[KEY.name].cast(_TEXT)
        return hashes(pc.replace_substring_regex(own, r"#\d+$", "") if yields else own)

    each = list(_read_each(published, receipts, [], hashed))
    rejected = [hashes(pa.chunked_array([[own.key for own in r.account.rejects]], _TEXT)) for r in receipts]
    if lost:  # A sample's rows may have been in several shards.
        present, counts = np.unique(np.concatenate([*(own for own, _ in each), *rejected]), return_counts=True)
        distinct, places, wanted = np.unique(keys, return_inverse=True, return_counts=True)
        whole = np.isin(distinct + wanted.astype(np.uint64) * _ODD, present + counts.astype(np.uint64) * _ODD)
        unchanged = unchanged & whole[places] & (not yields)
    unchanged = unchanged & ~_among(keys, keys[~unchanged])
    old = np.concatenate([*(own for own, _ in each), *rejected])
    staying, first = _among(old, keys[unchanged]), 0
    standing = iter(staying[(rows := sum(receipt.shard.rows for receipt in receipts)) :].tolist())
    kept = Kept(removed=int((~_among(old[:rows], keys)).sum()))
    for receipt, (own, further) in zip(receipts, each, strict=True):
        rejects = [reject for reject in receipt.account.rejects if next(standing)]
        kept.add(receipt, staying[first : (first := first + len(own))], rejects, further)
    return kept, ~unchanged


def _field_hashes(samples: Samples) -> Hashes:
    """Of each sample's key, columns and problem. Those with one key have one hash, since their rows look alike."""
    keys = mixed = hashes(samples.keys.cast(_TEXT))
    for name, values in sorted({**samples.passthrough, **samples.fields, "": samples.problems}.items()):
        if values is not None and values.null_count < len(values):
            own = hashes(as_json(values).cast(_TEXT).fill_null("")) ^ np.uint64(xxhash.xxh3_64_intdigest(name.encode()))
            mixed = mixed + (own ^ own >> np.uint64(29)) * (keys | np.uint64(1)) * values.is_valid().to_numpy()
    _, places = np.unique(keys, return_inverse=True)
    np.add.at(sums := np.zeros(len(keys), np.uint64), places, mixed)
    return sums[places]


def part_hashes(samples: Samples, accepts: Accepts) -> Hashes | None:
    """A hash of what else than its file each sample is made of: its parts, its boxes, and any fields for user code."""
    if samples.parts is None and samples.boxes is None and not accepts.fields:
        return None
    total = _field_hashes(samples) if accepts.fields else np.zeros(len(samples), np.uint64)
    if samples.parts is not None:
        parts = parts_of(samples)
        total += _sums(hashes(parts.keys.cast(_TEXT)) * _ODD + parts.sizes.to_numpy().astype(np.uint64), samples.parts)
    if samples.boxes is not None:
        corners, height, width = samples.boxes.flatten()
        total += _sums(pc.list_flatten(corners).to_numpy().view(np.uint64) * _ODD, corners)
        total += (
            hashes(samples.keys.cast(_TEXT)) + (height.to_numpy() << 32 ^ width.to_numpy()).view(np.uint64)
        ) * _ODD
    return total


def _sums(items: Hashes, lists: pa.ChunkedArray) -> Hashes:
    """For each list, from a hash of each of their items."""
    ends = np.append(0, pc.list_value_length(lists).to_numpy()).cumsum()
    return np.diff(np.append(np.uint64(0), (items ^ items >> np.uint64(29)).cumsum())[ends])
