"""Leaving an output with its newest version alone."""

import os

from prep.errors import PrepError
from prep.format import names
from prep.prepare.commit.output import Output
from prep.prepare.commit.swap import swap
from prep.prepare.commit.sweep import Swept, sweep
from prep.storage import FIRST_CONTACT, open_folder


def clean(output: str | os.PathLike[str]) -> Swept:
    """Remove older versions, and the files of unfinished updates and overwrites, from all the splits of an output.

    Afterwards it holds no byte and no key of a sample that the newest version lacks. The names of emptied classes
    stay, since they keep their numbers.
    """
    folder = open_folder(os.fspath(output), FIRST_CONTACT)
    if not folder.stat(names.SPLITS) and not len(folder.listing(names.STATE)):
        raise PrepError(f"{folder.uri} is not an output of prep's, so nothing was removed.")
    root = Output.open(folder.uri, overwrite=False).root
    swap(root)
    return sweep(root, keep=0, unfinished_too=True)
