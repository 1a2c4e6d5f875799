"""`prep inspect`, `verify`, `report` and `clean`. Each imports only what it needs, so the quick ones are quick."""

import json as jsonlib
from pathlib import Path

from prep.errors import PrepError
from prep.storage import FIRST_CONTACT, names_a_store, open_folder
from prep.words import counted, printable, size_in_words

_MOST_SHOWN = 20
_REPORT_MARK = b'<meta name="generator" content="prep">'


def inspect(output: str, /, json: bool = False) -> None:
    """Show a data set's main figures, or how far its job has come.

    Args:
        output: The data set, local or in a bucket.
        json: Print all figures, with every reject, as JSON.
    """
    from prep.tools.inspect import describe

    facts, text = describe(open_folder(output, FIRST_CONTACT), in_full=json)
    print(jsonlib.dumps(facts, indent=2) if json else text)


def verify(output: str, /) -> None:
    """Read a whole data set: check its checksums, index and counts, and look for stray files and splits that disagree.

    Args:
        output: The data set, or the folder of splits, local or in a bucket.
    """
    from prep.tools.verify import verify

    found = verify(output)
    for uri, manifest in found.whole.items():
        counts = f"{manifest.rows:,} rows, {counted(len(manifest.shards), 'shard')}, {size_in_words(manifest.bytes)}"
        print(printable(f"{uri} is whole: {counts}."))
    if found.damage:
        more = len(found.damage) - _MOST_SHOWN
        raise PrepError(
            f"{found.uri} is not whole.",
            *(f"  {line}" for line in found.damage[:_MOST_SHOWN] + [f"and {more:,} more"] * (more > 0)),
            "Delete damaged files, move stray ones away, and run the job again: it rebuilds only what is missing.",
        )
    if found.disagreement:
        raise PrepError(
            f"The splits of {found.uri} don't agree: {found.disagreement}. Rebuild them all at once, with --overwrite."
        )


def report(output: str, /, to: Path = Path("report.html")) -> None:
    """Write one self-contained page: samples, class balance, rejects, duplicates and the recipe.

    Args:
        output: The data set, or the folder of splits, local or in a bucket.
        to: The page to write.
    """
    from prep.tools.report import report_page

    if names_a_store(str(to)):
        raise PrepError("--to must be a local file. Copy the page to the bucket afterwards.")
    page = report_page(output)
    try:
        if to.is_file() and _REPORT_MARK not in to.read_bytes()[:1000] and to.stat().st_size:
            raise PrepError(f"{to} exists, and is not a report of prep's. Choose another name with --to.")
        to.write_text(page, "utf-8")
    except OSError as error:
        raise PrepError(f"Can't write {to}: {error.strerror}.") from None
    print(f"Wrote {to}.")


def clean(output: str, /) -> None:
    """Remove older versions, and the files of unfinished updates. Then nothing of a removed sample is left.

    Readers of an older version fail, and so does a job that is running on this output.

    Args:
        output: The data set, or the folder of splits, local or in a bucket.
    """
    from prep.tools.clean import clean

    swept = clean(output)
    left = f"Version {swept.newest} is all that is left" if swept.newest else "There is no older version"
    print(printable(f"Freed {size_in_words(swept.freed_bytes)} in {output}. {left}."))
