"""Command-line flags from the settings' own dataclasses."""

import dataclasses
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

import tyro

import prep
from prep.build.job import Job
from prep.errors import PrepError


@contextmanager
def plain_errors() -> Iterator[None]:
    """End the program on a `PrepError` or Ctrl+C with one message, and no traceback."""
    try:
        yield
    except PrepError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("\nInterrupted. The same command resumes.", file=sys.stderr)
        sys.exit(130)
    except BrokenPipeError:  # As in `prep inspect --json | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)


def parse(defaults: Job, args: Sequence[str] | None = None, *, demo: bool = False, **help: Any) -> Job:
    """`defaults`, with a flag for each of its settings and its kernel's. `help` is `prog` and `description`.

    With `demo` there is a --demo flag too, which runs the job on made-up faces and exits.
    """
    fields: list[Any] = [("kernel", Annotated[type(defaults.kernel), tyro.conf.OmitArgPrefixes])]
    if demo:
        fields.append(("demo", Annotated[bool, tyro.conf.arg(help="Run on a small set of made-up faces.")], False))
    flags = dataclasses.make_dataclass("Flags", fields, bases=(Job,), frozen=True, kw_only=True)
    config = (tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone)
    settings = dict(vars(tyro.cli(flags, default=flags(**vars(defaults)), args=args, config=config, **help)))
    if "prog" not in help:  # On a cluster, the script that runs may be an older copy than the one just edited.
        print(f"Running {os.path.abspath(sys.argv[0])} with prep {prep.__version__}.", file=sys.stderr)
    if settings.pop("demo", False):
        from prep.cli.demo import demo as run_demo

        run_demo(Job(**settings))
        sys.exit()
    return Job(**settings)
