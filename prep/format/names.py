"""The name of every file in a data set."""

import re

from prep.storage.folder import TEMPORARY

INCOMPLETE = "INCOMPLETE-rerun-the-job.parquet"
CHOOSE_A_SPLIT = "CHOOSE-A-SPLIT.parquet"
STATE = "_prep"
PLAN = f"{STATE}/plan.json"
MANIFEST = f"{STATE}/manifest.json"
CLASSES = f"{STATE}/classes.json"
REJECTS = f"{STATE}/rejects.jsonl"
SPLITS = f"{STATE}/splits.json"

_CLUTTER = re.compile(r"\.DS_Store|\._.*|Thumbs\.db|\.gitkeep|\.gitignore|lost\+found")
_ROW_HASH_BYTES = 16
_SHARD = r"part-\d{5,}-[0-9a-f]{8}"
_OF_A_PLAN = re.compile(
    rf"{_SHARD}\.parquet|{STATE}/(receipts/{_SHARD}\.json|index/{_SHARD}\.bin|plan/[a-z]+-\d{{5,}}-[0-9a-f]{{8}}\.bin)"
)


def shard(plan: str, number: int) -> str:
    return f"part-{number:05}-{plan}.parquet"


def receipt(shard: str) -> str:
    return f"{STATE}/receipts/{shard.removesuffix('.parquet')}.json"


def index(shard: str) -> str:
    return f"{STATE}/index/{shard.removesuffix('.parquet')}.bin"


def plan_part(plan: str, content: str, number: int) -> str:
    return f"{STATE}/plan/{content}-{number:05}-{plan}.bin"


def plan_of(name: str) -> str | None:
    """The plan that a file belongs to, if it is a file of which each plan has its own."""
    return name.rpartition(".")[0][-8:] if _OF_A_PLAN.fullmatch(name) else None


def is_ours(name: str) -> bool:
    """Whether `prep` writes files of this name."""
    return bool(name in (INCOMPLETE, PLAN, MANIFEST, CLASSES, REJECTS) or plan_of(name) or TEMPORARY.fullmatch(name))


def is_clutter(name: str) -> bool:
    """Whether this is, or lies in, something that systems and tools leave in any folder."""
    return bool(_CLUTTER.fullmatch(name.partition("/")[0]))


def passes_for_data(name: str) -> bool:
    """Whether a Parquet reader, or a person, could take this file for a shard."""
    return not name.startswith(("_", ".")) and (name.startswith("part-") or name.lower().endswith(".parquet"))


def index_row_bytes(columns: int) -> int:
    return 4 * (2 * columns + 1)


def index_bytes(rows: int, columns: int) -> int:
    """The size of an index file: an entry for each row, and then the rows' hashes."""
    return rows * (index_row_bytes(columns) + _ROW_HASH_BYTES)
