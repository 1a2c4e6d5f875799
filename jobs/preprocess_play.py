"""Robot play episodes, as .npz files or TFRecords, with their actions validated once."""

import prep
from prep import cli

# Position, orientation and gripper. The orientation is Euler angles in some recordings, and a quaternion in others.
EULER = (1.5, 1.5, 2.2, 3.2, 3.2, 3.2, 1.1)
QUATERNION = (1.5, 1.5, 2.2, 1.1, 1.1, 1.1, 1.1, 1.1)

PLAY = prep.Episodes(fields=("obs", "acts", "achieved_goals"), limits={"acts": (EULER, QUATERNION)})

if __name__ == "__main__":
    with cli.plain_errors():
        prep.run(cli.parse(prep.Job(kernel=PLAY), description=__doc__))
