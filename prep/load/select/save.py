"""Writing chosen rows as a data set of their own. Values are copied, and none is decoded."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq

from prep import seeded
from prep.errors import PrepError
from prep.fields import FIRST_STEP
from prep.format import names
from prep.format.episode_rows import EpisodeRows
from prep.format.manifest import FORMAT_VERSION, Manifest, Shard, checksum, data_set_id, read_if_sound, to_json
from prep.format.row_hashes import class_sizes, find_duplicates, read_row_hashes
from prep.format.shard import Account, Receipt, account_in, describe_shard, write_shard
from prep.format.versions import Member, Version
from prep.load.read.prefetch import ShuffleWindow, fetching
from prep.load.read.stores import Stores
from prep.load.select.choices import Choice, Fixed, as_array, in_epoch, is_ascending
from prep.ops.statistics import merge
from prep.ops.stored_values import Numbers, StoredValues
from prep.storage.folder import TEMPORARY, Folder, sizes_in

_SHARD_BYTES, _MOST_ROWS = 128 << 20, 250_000


def save(stores: Stores, choice: Choice, splits: int, folder: Folder) -> None:
    """A marker stands until all is there. The same call finishes one that was stopped, or does nothing.

    `splits` is how many `split` calls led to these rows.
    """
    source, rows = stores.manifest, as_array(in_epoch(choice, stores.starts))
    if not len(rows):
        raise PrepError("There is nothing to save, since no row is chosen.")
    divided = FIRST_STEP.name in source.shards[0].counts and _check_episodes(EpisodeRows.of(source), rows)
    plan = checksum(to_json([FORMAT_VERSION, source.id, source.columns, choice.identity]))[:8]
    _check_free(folder, plan)
    if read_if_sound(folder, names.MANIFEST, Manifest) and not folder.stat(names.INCOMPLETE):
        return
    folder.put(names.INCOMPLETE, b"This data set is unfinished. Save it again.\n")
    made = _made_columns(stores)
    receipts = [
        _write(folder, names.shard(plan, number), stores, values, made)
        for number, values in enumerate(_shards(stores, rows, shuffled=not (divided or isinstance(choice, Fixed))))
    ]
    manifest = _manifest(folder, source, plan, receipts, splits)
    files = {names.CLASSES: to_json(stores.class_names), names.REJECTS: b"", names.MANIFEST: to_json(manifest)}
    for name, data in files.items():
        folder.put(names.of_plan(plan, name), data)
    folder.put(names.version(1), to_json(Version(1, "build", {"": Member(plan, manifest.id, manifest.rows)}, [], 1)))
    for name, data in files.items():
        folder.put(name, data)
    folder.delete([names.INCOMPLETE])


def _check_episodes(episodes: EpisodeRows, rows: Numbers) -> bool:
    """Whether any has several rows. Raises unless those stay together, since a row does not name the next."""
    follows = np.append(False, np.diff(rows) == 1)
    firsts, lasts = (episodes.first_rows[episodes.owners[rows] + at] - at for at in (0, 1))
    if not (((rows == firsts) | follows) & ((rows == lasts) | np.append(follows[1:], False))).all():
        raise PrepError("These rows are parts of episodes. Choose by key, which keeps an episode's rows together.")
    return bool((firsts != lasts).any())


def _check_free(folder: Folder, plan: str) -> None:
    """Raise unless it holds nothing but what this very call would write."""
    present = [name for name in sizes_in(folder) if not names.is_clutter(name) and not TEMPORARY.fullmatch(name)]
    begun = any(names.plan_of(name) == plan for name in present)
    shared = (names.INCOMPLETE, *((*names.COPIES, names.version(1)) if begun else ()))
    if others := [name for name in present if names.plan_of(name) != plan and name not in shared]:
        raise PrepError(f"{folder.uri} holds other files, such as {min(others)}. Save to a new or empty folder.")


def _made_columns(stores: Stores) -> int:
    """How many of the first columns a kernel made."""
    member = stores.members[0]
    count = member.reader.read_footer(lambda file: account_in(pq.ParquetFile(file))).content_columns
    return sum(place < count for place in member.places[: -2 if stores.mixed else None])


def _shards(stores: Stores, rows: Numbers, shuffled: bool) -> Iterator[dict[str, StoredValues]]:
    """Each one's values, which last until the next. If `shuffled`, each has its share of every stored data set."""
    owners = stores.starts.searchsorted(rows, "right") - 1
    usual = np.array([own.reader.manifest.bytes / own.reader.manifest.rows for own in stores.members])
    count = min(len(rows), max(round(usual[owners].sum() / _SHARD_BYTES), -(-len(rows) // _MOST_ROWS)))
    lanes = [rows[owners == at] for at in range(len(stores.members))] if shuffled else [rows]
    in_groups, wanted = shuffled or is_ascending(rows), Fixed(rows).support
    alone = stores.reads(wanted)[1]
    with fetching(stores) as pool:
        for number, each in enumerate(zip(*(np.array_split(own, count) for own in lanes), strict=True)):
            own = np.concatenate(each)
            own = own[seeded.permutation(len(own), "save", number)] if shuffled else own
            if len(own) and in_groups:
                groups = np.unique(stores.group_starts.searchsorted(own, "right") - 1).tolist()
                window = ShuffleWindow(stores, groups, pool, wanted, alone)
                yield stores.values_at([window.locate(own)], own)
            elif len(own):
                yield stores.scattered(own)


def _write(folder: Folder, name: str, stores: Stores, values: dict[str, StoredValues], made: int) -> Receipt:
    columns = stores.manifest.columns
    encoded = {column.name: list(map(column.from_stored, values[column.name].views())) for column in columns}
    sizes = np.sum([values[column.name].sizes + column.prefix_bytes for column in columns], 0)
    statistics = {n: own for column in columns for n, own in column.statistics(encoded[column.name]).items()}
    account = Account([], {}, 0, statistics, made)
    data = write_shard(name, columns, sizes, lambda rows: [c.to_arrow(encoded[c.name][rows]) for c in columns], account)
    receipt, index = describe_shard(name, data, columns)
    folder.put(name, data)
    folder.put(names.index(name), index)
    return receipt


def _manifest(folder: Folder, source: Manifest, plan: str, receipts: list[Receipt], splits: int) -> Manifest:
    """The statistics of an episode's fields stay the source's, so that both normalise alike."""
    shards: list[Shard] = [receipt.shard for receipt in receipts]
    hashes = read_row_hashes(folder, shards, len(source.columns))
    duplicates, sizes = find_duplicates(hashes), sorted(class_sizes(hashes)[1].tolist())
    each = [receipt.account.statistics for receipt in receipts]
    return replace(
        source,
        format_version=FORMAT_VERSION,
        id=data_set_id(source.columns, [shard.checksum for shard in shards]),
        recipe=source.recipe | {"saved": {"from": source.id, "splits": splits}},
        samples=len(hashes),
        rows=len(hashes),
        rejects={},
        further_rows=0,
        passed_over=0,
        input_bytes=sum(shard.size for shard in shards),
        figures={},
        statistics=source.statistics | {name: merge([own[name] for own in each]) for name in each[0]},
        duplicates=duplicates.extra_rows,
        conflicts=int(duplicates.conflicting.sum()),
        class_sizes=(sizes[0], sizes[len(sizes) // 2], sizes[-1]) if sizes else None,
        shards=shards,
        plan=plan,
        split="",
    )
