"""Align faces to the usual 112x112 template, by five landmarks. This is the step before the Glint360K recipe.

The input has the photos, and a table with each one's path, its label, and x1, y1 to x5, y5: the eyes, the nose and the
corners of the mouth, each pair from left to right in the picture. (0, 0) is the centre of the first pixel.
"""

from typing import Any

import numpy as np
from PIL import Image

import prep
from prep import cli

SIDE = 112
TEMPLATE = np.array(
    [38.2946 + 51.6963j, 73.5318 + 51.5014j, 56.0252 + 71.7366j, 41.5493 + 92.3655j, 70.7299 + 92.2041j]
)
"""ArcFace's (Deng et al., 2019), as x + yj."""


def align(sample: dict[str, Any]) -> dict[str, Any]:
    """By the turn, scale and shift that bring the landmarks nearest to the template."""
    points = np.array([complex(sample[f"x{n}"], sample[f"y{n}"]) for n in range(1, 6)])
    ours, theirs = points - points.mean(), TEMPLATE - TEMPLATE.mean()
    if not abs(np.vdot(ours, theirs)) > 0:
        raise prep.Reject("no landmarks")
    back = np.vdot(ours, ours) / np.vdot(ours, theirs)
    shift = points.mean() + 0.5 + 0.5j - back * (TEMPLATE.mean() + 0.5 + 0.5j)  # For Pillow, 0 is a pixel's edge.
    matrix = back.real, -back.imag, shift.real, back.imag, back.real, shift.imag
    face = Image.fromarray(sample["image"]).transform(
        (SIDE, SIDE), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR
    )
    return {"image": face}


if __name__ == "__main__":
    with cli.plain_errors():
        prep.run(cli.parse(prep.Job(kernel=prep.Images(transform=align, width=SIDE, height=SIDE)), description=__doc__))
