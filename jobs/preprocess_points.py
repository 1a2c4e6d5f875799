"""Point clouds, such as PCPNet's, each with its KD-tree. The input is a folder of shapes, or a list of them."""

import prep
from prep import cli

if __name__ == "__main__":
    with cli.plain_errors():
        prep.run(cli.parse(prep.Job(kernel=prep.Points()), description=__doc__))
