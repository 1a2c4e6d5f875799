"""Images and their masks, such as images/ beside masks/, with the shorter side brought down to 512 pixels."""

import prep
from prep import cli

SCENES = prep.Images(shortest=512, encoding="jpeg", mean=0.45, std=0.225)

if __name__ == "__main__":
    with cli.plain_errors():
        prep.run(cli.parse(prep.Job(kernel=SCENES), description=__doc__))
