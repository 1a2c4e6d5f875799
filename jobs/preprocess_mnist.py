"""MNIST's IDX files to float32 in [0, 1], with channels first."""

import prep
from prep import cli

MNIST = prep.Images(color="grey", dtype="float32")

if __name__ == "__main__":
    with cli.plain_errors():
        prep.run(cli.parse(prep.Job(kernel=MNIST), description=__doc__))
