"""The name of every file in a data set."""

import re

from prep.storage.folder import TEMPORARY

INCOMPLETE = "INCOMPLETE-rerun-the-job.parquet"
SWAPPING = "swapping-versions-rerun-the-job.parquet"
"""It sorts after the shards, and `INCOMPLETE` before them, so a listing in pages that overlaps a swap meets one."""
CHOOSE_A_SPLIT = "CHOOSE-A-SPLIT.parquet"
STATE = "_prep"
PLAN = f"{STATE}/plan.json"
MANIFEST = f"{STATE}/manifest.json"
CLASSES = f"{STATE}/classes.json"
REJECTS = f"{STATE}/rejects.jsonl"
SPLITS = f"{STATE}/splits.json"
VERSIONS = f"{STATE}/versions"
WORK = f"{STATE}/work"

MARKERS = (INCOMPLETE, SWAPPING)
COPIES = (CLASSES, REJECTS, MANIFEST, PLAN)
"""Each plan has its own of these, and those of the newest version are copied here."""

_CLUTTER = re.compile(r"\.DS_Store|\._.*|Thumbs\.db|\.gitkeep|\.gitignore|lost\+found")
_ROW_HASH_BYTES = 16
_ID = "[0-9a-f]{8}"
_SHARD = rf"(part-\d{{5,}}-{_ID})"
_OF_A_SHARD = re.compile(rf"{_SHARD}\.parquet|{STATE}/(?:receipts/{_SHARD}\.json|(?:index|shards)/{_SHARD}\.bin)")
_OF_A_PLAN = re.compile(rf"{STATE}/(?:plan/[a-z]+-\d{{5,}}-({_ID})\.bin|(?:plan|builds)/({_ID})/[a-z]+\.jsonl?)")


def shard(plan: str, number: int) -> str:
    return f"part-{number:05}-{plan}.parquet"


def shard_number(shard: str) -> int:
    return int(shard.split("-")[1])


def receipt(shard: str) -> str:
    return f"{STATE}/receipts/{shard.removesuffix('.parquet')}.json"


def index(shard: str) -> str:
    return f"{STATE}/index/{shard.removesuffix('.parquet')}.bin"


def hidden(shard: str) -> str:
    """Where a shard is before its version is the newest, and after. No search for Parquet files finds it."""
    return f"{STATE}/shards/{shard.removesuffix('.parquet')}.bin"


def of_plan(plan: str, copy: str) -> str:
    """A plan's own file, for one of `COPIES`."""
    return f"{STATE}/{'plan' if copy == PLAN else 'builds'}/{plan}/{copy.removeprefix(f'{STATE}/')}"


def plan_part(plan: str, content: str, number: int) -> str:
    return f"{STATE}/plan/{content}-{number:05}-{plan}.bin"


def version(number: int) -> str:
    return f"{VERSIONS}/{number:05}.json"


def shard_of(name: str) -> str | None:
    """The shard that a file is, or describes."""
    found = _OF_A_SHARD.fullmatch(name)
    return f"{found[found.lastindex or 0]}.parquet" if found else None


def plan_of(name: str) -> str | None:
    """The plan that a file belongs to, if it is a file of which each plan has its own."""
    found = _OF_A_SHARD.fullmatch(name) or _OF_A_PLAN.fullmatch(name)
    return found[found.lastindex or 0][-8:] if found else None


def is_ours(name: str) -> bool:
    """Whether `prep` writes files of this name, and may remove them."""
    return bool(name in MARKERS or name in COPIES or plan_of(name) or TEMPORARY.fullmatch(name))


def is_clutter(name: str) -> bool:
    """Whether this is, or lies in, something that systems and tools leave in any folder."""
    return bool(_CLUTTER.fullmatch(name.partition("/")[0]))


def passes_for_data(name: str) -> bool:
    """Whether a Parquet reader, or a person, could take this file for a shard."""
    return not name.startswith(("_", ".")) and (name.startswith("part-") or name.lower().endswith(".parquet"))


def index_row_bytes(columns: int) -> int:
    return 4 * (2 * columns + 1)


def index_bytes(rows: int, columns: int) -> int:
    """An index file has an entry for each row and then the rows' hashes, before any checksums of pages."""
    return rows * (index_row_bytes(columns) + _ROW_HASH_BYTES)
