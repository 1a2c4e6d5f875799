"""Photos in class folders or archives, such as ImageNet's, to JPEGs of up to 500 pixels that are cheap to crop."""

import prep
from prep import cli

PHOTOS = prep.Images(longest=500, encoding="jpeg", mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))

if __name__ == "__main__":
    with cli.plain_errors():
        prep.run(cli.parse(prep.Job(kernel=PHOTOS), description=__doc__))
