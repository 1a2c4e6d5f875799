"""What --images and --masks name: columns of the row, and where each one's files are."""

import os
import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import pyarrow.compute as pc

from prep.errors import PrepError
from prep.records import Content, Roles, check_names
from prep.sources.detect.masks import MASK_FOLDER
from prep.sources.input import IMAGE, Input
from prep.sources.layout import Layout
from prep.sources.pattern import Mask, Paths, escape, excluded_by
from prep.sources.samples import Samples
from prep.sources.tables.files import as_folders
from prep.sources.tables.table import plain
from prep.storage import FIRST_CONTACT, open_folder

_NAMED = re.compile(r"([A-Za-z_]\w*)=(.+)", re.DOTALL)


class Selector(NamedTuple):
    column: str
    """In the stored row."""
    where: str
    """A folder, a pattern, or a column of the input."""
    is_mask: bool

    @property
    def flag(self) -> str:
        return "--masks" if self.is_mask else "--images"


def selectors(layout: Layout) -> list[Selector]:
    """The images, and then the masks. Without `NAME=`, each is named after where it is, but a lone mask is `mask`."""

    def parsed(value: str, is_mask: bool) -> Selector:
        if found := _NAMED.fullmatch(value):
            return Selector(found[1], found[2], is_mask)
        words = re.findall(r"[^\W_]+", re.sub(IMAGE, "", posixpath.basename(value.rstrip("/*"))))
        name = "_".join(words) or ("mask" if is_mask else "image")
        lone = is_mask and len(layout.masks or ()) == 1 and "depth" not in name.lower()
        return Selector("mask" if lone else name, value, is_mask)

    if len(layout.images or ()) == 1:
        raise PrepError("--images takes two or more. To choose the files of one, use --pattern or --image-column.")
    found = [*(parsed(own, False) for own in layout.images or ()), *(parsed(own, True) for own in layout.masks or ())]
    roles = roles_of(found)
    check_names([*roles.images, *roles.masks], "Without NAME= before each value, --images or --masks")
    return found


def roles_of(chosen: Sequence[Selector]) -> Roles:
    images = tuple(own.column for own in chosen if not own.is_mask)
    return Roles(images or Roles.images, tuple(own.column for own in chosen if own.is_mask))


def selected(input: Input, where: str, samples: Samples) -> Mask:
    """As --exclude takes files. An archive counts as a folder, with its extension or without."""
    if where.startswith(("/", "..")) or "://" in where:
        where = _relative(input, where)
    found = excluded_by(where, samples.paths.full, input.root_folders)
    if samples.members is not None:
        found = found | excluded_by(where, as_folders(samples.keys), input.root_folders)
    return found & (not where.startswith("../") or bool(input.root_folders))


def _relative(input: Input, where: str) -> str:
    """A path of its own as a pattern for the input's, which begins with ../ if it lies outside."""
    if where.startswith(".."):
        return where
    return _from(input.folder.uri, where) + "/" * where.endswith("/")


def _from(home: str, uri: str) -> str:
    if ("://" in home) != ("://" in uri) or ("://" in uri and home.split("/")[:3] != uri.split("/")[:3]):
        raise PrepError(f"{uri} must be on the same disk or in the same bucket as the input, {home}.")
    return posixpath.relpath(f"/{uri.rpartition('://')[2]}", f"/{home.rpartition('://')[2]}")


def on_its_own(input: Input, where: str) -> tuple[str, Samples] | None:
    """For a path that is not among the input's own: how to write it from there, and the files that it names.

    Their names begin with ../ if they lie outside. The path may start from the input or from the current folder.
    """
    steps = where.rstrip("/").split("/")
    wild = next((at for at, step in enumerate(steps) if set(step) & set("*?[{")), len(steps))
    start, glob, home = "/".join(steps[:wild]), "/".join(steps[wild:]), input.folder.uri
    scheme, mark, rest = home.rpartition("://")
    uris = [start] if "://" in start else [os.path.abspath(start)] * (not mark and bool(start))
    uris = [scheme + mark + posixpath.normpath(f"{rest}/{start}")] * start.startswith("..") + uris
    for folder in (open_folder(uri, FIRST_CONTACT) for uri in uris if "://" in uri or os.path.isdir(uri)):
        prefix = _from(home, folder.uri)
        files = Input(folder, output=input.output).images
        files = files.filter(excluded_by(glob, files["file"])) if glob else files
        if len(files) and prefix != ".":
            names = pc.binary_replace_slice(files["file"], 0, 0, f"{prefix}/")
            written = f"{prefix}/{glob}" if prefix.startswith("..") else f"{escape(prefix)}/{glob}"
            return written, Samples.of_files(files.set_column(0, "file", names))
    return None


def plain_paths(samples: Samples) -> list[str]:
    """With each archive as a folder."""
    paths: Paths = samples.paths
    return list((paths.full if samples.members is None else as_folders(samples.keys)).to_pylist())


def column_selectors(input: Input, candidates: Sequence[str]) -> list[Selector]:
    """Those of the layout, with their columns' own names, if all name one of these columns of images or paths.

    Unless it says otherwise, a column that is named as masks are, beside another, is one.
    """
    layout = input.layout
    if input.accepts.content is not Content.PICTURE:
        return []
    if layout.masks is None and not (layout.images or input.settled) and len(candidates) > 1:
        likely = [name for name in candidates if _named_as_masks(name) and not _is(name, layout.image_column)]
        layout = replace(layout, masks=likely if len(likely) == 1 else None)
    chosen = selectors(layout)
    found = [[name for name in candidates if _is(name, own.where)] for own in chosen]
    return [own._replace(where=names[0]) for own, names in zip(chosen, found, strict=True)] if all(found) else []


def first_image(input: Input, candidates: Sequence[str]) -> tuple[str | None, list[str]]:
    """The column that is asked for as the sample's own image, and the columns that are its companions instead."""
    chosen = column_selectors(input, candidates)
    if chosen and not chosen[0].is_mask:
        return chosen[0].where, [own.where for own in chosen[1:]]
    return input.layout.image_column, [own.where for own in chosen]


def _is(name: str, asked: str | None) -> bool:
    return bool(asked) and plain(name) == plain(asked or "")


def _named_as_masks(name: str) -> bool:
    """As in mask, mask_path, label and image/segmentation/class/encoded."""
    words = [word for word in name.replace("/", "_").split("_") if word.lower() not in ("path", "file", "filename")]
    return bool(MASK_FOLDER.fullmatch("_".join(words))) or "segmentation" in name.lower()
