"""A list file that names images, with their labels and other columns."""

import posixpath

import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError
from prep.sources.formats.folders import read_files
from prep.sources.formats.list_paths import elsewhere, find_files, tidy
from prep.sources.formats.list_text import MENTION, read_list
from prep.sources.input import Input, named
from prep.sources.passthrough import typed, with_columns
from prep.sources.samples import Samples
from prep.sources.source import IMAGE_FILES, ScanResult, Source
from prep.sources.splits import each_split
from prep.sources.text import open_text

_NAMES = r"(?i)^([^/]*/)?[^/]*\.(txt|list|lst|csv|tsv|jsonl|ndjson)$"
_MOST_LISTS = 32
"""More text files than this are captions or annotations, one for each image."""


def _claim(input: Input, files: pa.Table) -> pa.Table:
    lists = named(files, _NAMES)
    if input.file:
        return lists
    if len(lists) > _MOST_LISTS:
        lists = named(lists, r"(?i)\.(lst|csv|tsv|jsonl)$")[:_MOST_LISTS]

    def names_images(name: str) -> bool:
        with input.folder.open(name) as file:
            lines = file.read(1 << 14).replace(b"\0", b"").decode("latin-1").strip().splitlines()
        mentions = sum(bool(MENTION.search(line)) for line in lines)
        return 2 * mentions >= len(list(filter(str.strip, lines))) > 0 or (
            name.endswith("sv") and bool(input.image_column)
        )

    return lists.filter(pa.array(list(map(names_images, lists["file"].to_pylist())), pa.bool_()))


def _scan(input: Input, lists: pa.Table) -> dict[str, ScanResult]:
    def scan(own: pa.Table) -> ScanResult:
        name, *more = own["file"].to_pylist()
        if more:
            raise PrepError(f"{input.uri} holds the lists {name} and {more[0]}. Give one of them as --input.")
        place = f"{input.folder.uri}/{name}"
        with open_text(input.folder, name) as text:
            cells, column = read_list(text, place, input.image_column)
        paths = tidy(cells[column])
        other = elsewhere(input.folder, paths)
        home = Input(other, output=input.output) if other else input
        files = pa.concat_tables([home.images, home.others])
        where = find_files(paths, files["file"], "" if other else posixpath.join(posixpath.dirname(name), ""), place)
        listed = files.take(where)
        samples = Samples(
            pc.coalesce(listed["file"], paths), listed["version"].fill_null(0), listed["size"].fill_null(0)
        )
        inputs = pa.concat_tables([own, files.take(pc.unique(where).drop_null().sort())])
        result = ScanResult(samples.with_problem(pc.is_null(where), "missing"), inputs, folder=other)
        others = {n: cells[n] for n in cells.column_names if n != column}
        others |= {n: typed(text, f"{n} in {place}") for n, text in others.items() if text.type == pa.large_string()}
        return with_columns(result, pa.table(others), input.label_column, place)

    return each_split(input, lists, scan)


LIST = Source("list", "a list file", IMAGE_FILES, _claim, _scan, read_files)
