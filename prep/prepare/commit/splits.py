"""An output that is a folder of data sets, one for each split."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from prep.errors import PrepError
from prep.format import names
from prep.format.agreement import SplitSchema, disagreement, shared_columns
from prep.format.manifest import Manifest, read_json, read_splits, to_json
from prep.prepare.commit.output import check_ours, clear, mark_incomplete
from prep.prepare.plan.plan import Plan
from prep.prepare.progress import say
from prep.sources.detect.splits import split_folders
from prep.storage import FIRST_CONTACT, open_folder
from prep.storage.folder import Folder


def split_folder(root: Folder, split: str) -> Folder:
    return open_folder(f"{root.uri}/{split}") if split else root


@dataclass(frozen=True)
class Arrangement:
    """What `root` holds, and what it is to hold. The split "" stands for one data set in `root` itself."""

    root: Folder
    saved: set[str]
    built: set[str]
    """By this job."""
    kept: set[str]
    """Those that other jobs built, and that stay."""

    @classmethod
    def of(cls, root: Folder, splits: Collection[str], keep_others: bool) -> Arrangement:
        saved = {split for split in read_splits(root) if split in splits or split_folder(root, split).peek()}
        if root.stat(names.PLAN) or root.stat(names.INCOMPLETE):
            saved.add("")
        return cls(root, saved, set(splits), saved - {"", *splits} if keep_others else set())

    @property
    def replaced(self) -> set[str]:
        return (self.saved | self.built) - self.kept

    def check(self, overwrite: bool, adding: bool) -> None:
        """With `adding`, new splits may join those that are there."""
        wanted = self.built | self.kept
        if self.saved and self.saved != wanted and not overwrite and (not adding or "" in self.saved):
            raise PrepError(
                f"{self.root.uri} holds {_named(self.saved)}, but the input now has {_named(wanted)}. "
                "Choose another output, or pass --overwrite."
            )
        for split in self.built - {""}:
            check_ours(split_folder(self.root, split))

    def apply(self) -> None:
        root, wanted = self.root, self.built | self.kept
        for split in sorted(self.saved - wanted):
            clear(split_folder(root, split))
            split_folder(root, split).delete([names.INCOMPLETE])
        if "" in wanted:
            if root.stat(names.CHOOSE_A_SPLIT) or root.stat(names.SPLITS):
                mark_incomplete(root)
                root.delete([names.SPLITS, names.CHOOSE_A_SPLIT])
        elif set(read_splits(root)) != wanted or not root.stat(names.CHOOSE_A_SPLIT):
            root.put(names.CHOOSE_A_SPLIT, b"Each folder here is a data set. Read one of them, not this folder.\n")
            root.put(names.SPLITS, to_json(sorted(wanted)))

    def siblings(self) -> list[Folder]:
        """The splits that stay beside this job's. The output may itself be one split of its parent folder."""
        parent, _, name = self.root.uri.rpartition("/")
        if "" in self.built and split_folders({name}):
            with suppress(PrepError):  # The job may have no right to read there.
                if splits := read_splits(open_folder(parent or "/", FIRST_CONTACT)):
                    return [open_folder(f"{parent}/{split}") for split in splits if split != name]
        return [split_folder(self.root, split) for split in sorted(self.kept)]


def check_siblings(siblings: Sequence[Folder], schemas: Sequence[SplitSchema]) -> int:
    """Raise unless splits with these schemas agree with those that stay. Gives the most classes in any of those."""
    most, sizes = 0, {}
    for folder in siblings:
        if manifest := read_json(folder, names.MANIFEST, Manifest):
            other, most = SplitSchema.of(folder.uri, folder, manifest), max(most, manifest.num_classes)
        elif plan := read_json(folder, names.PLAN, Plan):
            other = SplitSchema(folder.uri, plan.columns, plan.recipe, plan.classes)
        else:
            continue
        for own in schemas:
            if finding := disagreement(own, other):
                reuse = f" If that list has every class, pass --classes-from {folder.uri}." * ("class list" in finding)
                raise PrepError(
                    f"The splits would not agree: {finding}. Nothing was changed.{reuse} "
                    "To rebuild all the splits, give the whole input, leave out --splits, and pass --overwrite."
                )
            for ours, theirs in shared_columns(own, other):
                if (size := theirs.facts().get("size")) != ours.facts().get("size"):
                    sizes[folder.uri] = f"{size}, and this job stores {ours.facts()['size']}"
    for uri, words in sizes.items():
        say(f"The splits differ in size: {uri} stays at {words}.")
    return most


def _named(splits: set[str]) -> str:
    return "one data set" if "" in splits else f"the splits {', '.join(sorted(splits))}"
