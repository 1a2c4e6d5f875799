"""CycleGAN's trainA and trainB to 286x286, and testA and testB to 256x256. Readers scale them to [-1, 1]."""

from dataclasses import replace

import prep
from prep import cli

TRAIN = prep.Images(width=286, height=286, filter="bilinear", mean=0.5, std=0.5)

if __name__ == "__main__":
    with cli.plain_errors():
        job = cli.parse(prep.Job(kernel=TRAIN), description=__doc__)
        assert isinstance(job.kernel, prep.Images)
        kernels = {("trainA", "trainB"): job.kernel, ("testA", "testB"): replace(job.kernel, width=256, height=256)}
        if unknown := set(job.splits or ()).difference(*kernels):
            raise prep.PrepError(f"There is no split {min(unknown)}. Choose from trainA, trainB, testA and testB.")
        for names, kernel in kernels.items():
            if splits := tuple(name for name in names if name in (job.splits or names)):
                prep.run(replace(job, kernel=kernel, splits=splits))
