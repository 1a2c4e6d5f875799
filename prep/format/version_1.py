"""Format version 1, which 0.1.0 wrote. Nothing else knows of it.

Its shards and indexes read as they are. Its JSON files are brought up to date in memory, and are never rewritten.
"""

import struct
from typing import Any


def upgrade(document: dict[str, Any]) -> dict[str, Any]:
    """A manifest or a plan of version 1, as one of version 2 would say the same."""
    for column in document["columns"]:
        column["type"] = _type_of(column, document["recipe"]["kind"])
    recipe = document["recipe"]
    recipe["layout"] = {name: value for name in ("image_column", "label_column") if (value := recipe.pop(name, None))}
    if "content" in document:  # A plan. Its lists of samples can no longer be read, or compared with a new scan.
        return document | {"content": "", "input": "", "asked": None}
    for shard in document["shards"]:
        shard["groups"] = b"".join(map(_packed, shard["groups"]))
    return document | {"plan": document["shards"][0]["name"].removesuffix(".parquet")[-8:], "split": None}


def _packed(group: dict[str, Any]) -> bytes:
    checksums = int(group["checksum"], 16), int(group["index_checksum"], 16)
    return struct.pack("<5Q", group["rows"], group["offset"], group["size"], *checksums)


def _type_of(column: dict[str, Any], kind: str) -> str:
    if column["mean"]:
        return "frames" if -1 in column["shape"] else "image"
    if (column["name"], column["encoding"], column["dtype"]) == ("label", "number", "int64"):
        return "class_label"
    if column["name"] == kind == "points":
        return "point_cloud"
    return {"number": "number", "text": "text", "bytes": "binary"}.get(column["encoding"], "array")
