"""Aligned face pairs, as LFW folders with pairs.txt or as InsightFace's .bin, under the Glint360K recipe."""

from preprocess_glint import GLINT

import prep
from prep import cli

if __name__ == "__main__":
    with cli.plain_errors():
        prep.run(cli.parse(prep.Job(kernel=GLINT, max_rejects=0), description=__doc__))
