"""Any files in folders, each a sample, for a function of the user's."""

import re
from functools import partial

import pyarrow as pa

from prep.sources.folders import read_files, scan_files
from prep.sources.input import Input, named
from prep.sources.source import Source


def _claim(input: Input, files: pa.Table) -> pa.Table:
    files = files if input.file else pa.concat_tables([input.images, files]).sort_by("file")
    return named(files, f"(?i)({'|'.join(re.escape(suffix.lstrip('*')) for suffix in input.suffixes)})$")


FILES = Source("folders", "files in folders", _claim, scan_files, read_files)
FLAT_FILES = Source("flat", "files without classes", _claim, partial(scan_files, labelled=False), read_files)
