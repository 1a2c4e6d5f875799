"""The `prep` command. Each subcommand imports only what it needs, so that the quick ones are quick."""

import sys
from collections.abc import Sequence
from importlib import import_module

import tyro

import prep
from prep.cli.flags import parse
from prep.cli.process import plain_errors

_JOBS = {
    "images": ("Images", "Preprocess an image data set."),
    "episodes": ("Episodes", "Preprocess robot episodes."),
    "videos": ("Videos", "Preprocess video clips."),
    "points": ("Points", "Preprocess point clouds."),
}
_TOOLS = {
    "inspect": "Show a data set's main figures.",
    "verify": "Check a data set's checksums and counts, and look for stray files.",
    "report": "Write a page with samples, class balance, rejects and duplicates.",
    "clean": "Remove older versions and what unfinished jobs left, so that nothing remains of removed samples.",
    "doctor": "Check this machine for training, and how fast it can feed a data set.",
}


def main(args: Sequence[str] | None = None) -> None:
    command, *rest = (sys.argv[1:] if args is None else args) or ["--help"]
    with plain_errors():
        if command in _JOBS:
            kernel, description = _JOBS[command]
            job = parse(prep.Job(kernel=getattr(prep, kernel)()), rest, prog=f"prep {command}", description=description)
            prep.run(job)
        elif command in _TOOLS:
            tool = getattr(import_module("prep.cli.doctor" if command == "doctor" else "prep.cli.tools"), command)
            tyro.cli(
                tool,
                args=rest,
                prog=f"prep {command}",
                config=(tyro.conf.FlagCreatePairsOff, tyro.conf.PositionalMetavarFromFieldName),
            )
        elif command == "--version":
            print(f"prep {prep.__version__}")
        elif command in ("-h", "--help"):
            print(_usage())
        else:
            sys.exit(f"error: prep has no command {command!r}.\n\n{_usage()}")


def _usage() -> str:
    commands = {name: text for name, (_, text) in _JOBS.items()} | _TOOLS
    lines = "\n".join(f"  {name:<10}{text}" for name, text in commands.items())
    return f"usage: prep COMMAND [--help] ...\n\nPreprocess training data once, into plain Parquet.\n\n{lines}"
