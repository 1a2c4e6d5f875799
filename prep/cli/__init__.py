"""The `prep` command, and the two helpers that give a job script the same flags and manners."""

from prep.cli.flags import parse as parse
from prep.cli.process import plain_errors as plain_errors
