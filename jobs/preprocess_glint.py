"""Glint360K, as train.rec or as id_N folders, to 96x112 JPEGs in Parquet."""

import prep
from prep import cli

# Readers normalise to (x - 127.5) / 128. Raw pixels would take 551 GB, against a source of 139 GB.
GLINT = prep.Images(width=96, height=112, encoding="jpeg", quality=90, mean=0.5, std=128 / 255)

if __name__ == "__main__":
    with cli.plain_errors():
        prep.run(cli.parse(prep.Job(kernel=GLINT), demo=True, description=__doc__))
