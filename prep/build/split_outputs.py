"""An output that is a folder of data sets, one for each split."""

from collections.abc import Collection

from prep.build.output import check_ours, clear, mark_incomplete
from prep.errors import PrepError
from prep.format import names
from prep.format.manifest import read_json, to_json
from prep.storage import open_folder
from prep.storage.folder import Folder


def split_folder(root: Folder, split: str) -> Folder:
    return open_folder(f"{root.uri}/{split}") if split else root


def arrange(root: Folder, splits: Collection[str], keep_others: bool, overwrite: bool) -> None:
    """Make `root` ready for these splits, or for one data set if the only split is ""."""
    saved = set(read_json(root, names.SPLITS, list[str]) or [])
    if root.stat(names.PLAN) or root.stat(names.INCOMPLETE):
        saved.add("")
    wanted = set(splits) | (saved - {""} if keep_others else set())
    if saved and saved != wanted and not overwrite and (not keep_others or "" in saved):
        raise PrepError(
            f"{root.uri} holds {_named(saved)}, but the input now has {_named(wanted)}. "
            "Choose another output, or pass --overwrite."
        )
    for split in wanted - {""}:
        check_ours(split_folder(root, split))
    for split in sorted(saved - wanted):
        clear(split_folder(root, split))
        split_folder(root, split).delete([names.INCOMPLETE])
    if "" in wanted:
        if saved - {""}:
            mark_incomplete(root)
            root.delete([names.SPLITS, names.CHOOSE_A_SPLIT])
    elif saved != wanted or not root.stat(names.CHOOSE_A_SPLIT):
        root.put(names.CHOOSE_A_SPLIT, b"Each folder here is a data set. Read one of them, not this folder.\n")
        root.put(names.SPLITS, to_json(sorted(wanted)))


def _named(splits: set[str]) -> str:
    return "one data set" if "" in splits else f"the splits {', '.join(sorted(splits))}"
