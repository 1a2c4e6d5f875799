"""An output that is a folder of data sets, one for each split."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from prep.errors import PrepError
from prep.format import names
from prep.format.agreement import SplitSchema, disagreement, shared_columns
from prep.format.manifest import read_json, read_splits
from prep.format.versions import find_newest
from prep.prepare.commit.output import Output, check_ours, clear, split_folder
from prep.prepare.commit.swap import name_splits
from prep.prepare.plan.plan import Plan
from prep.prepare.progress import say
from prep.sources.detect.splits import split_folders
from prep.storage import FIRST_CONTACT, open_folder
from prep.storage.folder import Folder


@dataclass(frozen=True)
class Arrangement:
    """What the output holds, and what it is to hold. The split "" stands for one data set in its root."""

    output: Output
    saved: set[str]
    built: set[str]
    """By this job."""
    kept: set[str]
    """Those that other jobs built, and that stay."""

    @classmethod
    def of(cls, output: Output, splits: Collection[str], keep_others: bool) -> Arrangement:
        root, built = output.root, set(map(output.name, splits))
        if output.within and any(splits):
            raise PrepError(
                f"{root.uri}/{output.within} is one split of {root.uri}, but the input has {_named(set(splits))}. "
                "Choose another output."
            )
        saved = {split for split in read_splits(root) if split in built or split_folder(root, split).peek()}
        saved.update(output.finished, [""] * (not saved and bool(root.stat(names.PLAN) or root.stat(names.INCOMPLETE))))
        return cls(output, saved, built, saved - {"", *built} if keep_others or output.within else set())

    @property
    def replaced(self) -> set[str]:
        return (self.saved | self.built) - self.kept

    @property
    def replaces_published(self) -> bool:
        return not self.replaced.isdisjoint(self.output.finished)

    def check(self, replacing: bool, adding: bool) -> None:
        """With `adding`, new splits may join those that are there."""
        wanted = self.built | self.kept
        if self.saved and self.saved != wanted and not replacing and (not adding or "" in self.saved):
            remedy = "--overwrite" if "" in self.saved | wanted else "--update or --overwrite"
            raise PrepError(
                f"{self.output.root.uri} holds {_named(self.saved)}, but the input now has {_named(wanted)}. "
                f"Choose another output, or pass {remedy}."
            )
        for split in self.built - {""}:
            check_ours(split_folder(self.output.root, split))

    def apply(self, in_place: bool) -> None:
        """Remove the unfinished data sets that are not wanted. Published ones stay until they are replaced."""
        root, wanted = self.output.root, self.built | self.kept
        for split in sorted(self.saved - wanted - self.output.finished):
            clear(split_folder(root, split))
            split_folder(root, split).delete([names.INCOMPLETE])
        if in_place:
            name_splits(root, wanted)

    def siblings(self) -> list[Folder]:
        """The splits that stay beside this job's. The output may itself be a new split in its parent folder."""
        root = self.output.root
        parent, _, name = root.uri.rpartition("/")
        if "" in self.built and split_folders({name}):
            with suppress(PrepError):  # The job may have no right to read there.
                if splits := read_splits(open_folder(parent or "/", FIRST_CONTACT)):
                    return [open_folder(f"{parent}/{split}") for split in splits if split != name]
        return [split_folder(root, split) for split in sorted(self.kept)]


def check_siblings(siblings: Sequence[Folder], schemas: Sequence[SplitSchema]) -> int:
    """Raise unless splits with these schemas agree with those that stay. Gives the most classes in any of those."""
    most, sizes = 0, {}
    for folder in siblings:
        if found := find_newest(folder):
            manifest = found.manifest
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
                    "To rebuild all the splits, give the whole input, leave out --splits, "
                    "and pass --update or --overwrite."
                )
            for ours, theirs in shared_columns(own, other):
                if (size := theirs.facts().get("size")) != ours.facts().get("size"):
                    sizes[folder.uri] = f"{size}, and this job stores {ours.facts()['size']}"
    for uri, words in sizes.items():
        say(f"The splits differ in size: {uri} stays at {words}.")
    return most


def _named(splits: set[str]) -> str:
    return "one data set" if "" in splits else f"the splits {', '.join(sorted(splits))}"
