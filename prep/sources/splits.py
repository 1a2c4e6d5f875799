"""Telling train from test, by the names of folders and files."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError
from prep.sources.input import Input
from prep.sources.natural import in_natural_order
from prep.sources.samples import Samples
from prep.sources.source import ScanResult

_WORD = r"(?:train(?:ing|val)?|val(?:id|idation)?|test(?:ing)?|dev|eval|t10k)"
_FOLDER = re.compile(rf"(?i:(?:[a-z0-9]+[-_ ])*{_WORD})(?:[A-Z]|\d+|[-_ ](?i:[a-z]|\d+|set|data|images?|imgs))?")
_PLAIN = re.compile(rf"(?i:{_WORD})(?:[A-Z]|\d+|[-_ ](?i:[a-z]|\d+|set|data|images?|imgs))?")
_IN_FILE = re.compile(rf"(?<![A-Za-z])(?i:{_WORD})[AB]?(?![A-Za-z])")


def split_folders(names: set[str]) -> set[str]:
    """Those of some sibling folders that are named as splits.

    A name with a prefix, such as seg_train, counts only beside another with that prefix: bullet_train is a class.
    """
    prefixes = {name: _IN_FILE.split(name)[0].lower() for name in names if _FOLDER.fullmatch(name)}
    shared = Counter(prefixes.values())
    return {name for name, prefix in prefixes.items() if _PLAIN.fullmatch(name) or shared[prefix] > 1}


def by_split_column(result: ScanResult) -> dict[str, ScanResult]:
    """A table whose `split` column says train or test is several data sets."""
    for column, values in result.samples.passthrough.items():
        if values.type == pa.large_string() and column.lower() in ("split", "set", "subset", "partition"):
            names = set(values.unique().to_pylist())
            if len(names) > 1 and split_folders(names) == names:
                return {
                    name: replace(result, samples=result.samples.filter(pc.equal(values, name)))
                    for name in sorted(names)
                }
    return {"": result}


def each_split(input: Input, files: pa.Table, scan: Callable[[pa.Table], ScanResult]) -> dict[str, ScanResult]:
    splits = {name: scan(own) for name, own in split_files(input, files).items()}
    return by_split_column(splits[""]) if "" in splits and input.splits != () else splits


def split_files(input: Input, files: pa.Table) -> dict[str, pa.Table]:
    """Container files by split, in natural order. One split name alone makes no split."""
    files = in_natural_order(files)
    paths = files["file"].to_pylist()
    splits = [_split_of(path, input.splits) for path in paths]
    if input.splits == () or set(splits) == {""} or (len(set(splits)) == 1 and not input.splits):
        return {"": files}
    if "" in splits and input.splits is None:
        example = next(path for path, split in zip(paths, splits, strict=True) if split)
        raise PrepError(
            f"In {input.uri}, {example} is named as part of a split, but {paths[splits.index('')]} is not. "
            "Give one file as --input, name the splits to build with --splits, or pass --splits alone to join all."
        )
    return {name: files.filter(pa.array([split == name for split in splits])) for name in sorted(set(splits) - {""})}


def split_by_name(input: Input, samples: Samples, paths: pa.ChunkedArray) -> dict[str, Samples]:
    """As `split_files`, for samples with these paths. They keep their order."""
    rows = split_files(input, pa.table({"file": paths, "row": np.arange(len(samples))}))
    return {split: samples.take(np.sort(own["row"])) for split, own in rows.items()}


def _split_of(path: str, asked: tuple[str, ...] | None) -> str:
    *folders, file = path.split("/")
    for name in asked or ():
        if name in folders or re.search(rf"(?<![A-Za-z]){re.escape(name)}(?![A-Za-z])", file):
            return name
    words = [folder for folder in folders if _PLAIN.fullmatch(folder)] or _IN_FILE.findall(file)
    name = words[0] if words else ""
    return "test" if name.lower() == "t10k" else name
