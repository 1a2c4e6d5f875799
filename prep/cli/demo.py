"""`--demo`: a job from start to finish, on made-up faces."""

import tempfile
from dataclasses import replace
from pathlib import Path

import prep
from prep.tools.made_faces import faces, write_recordio

_TRAINING = """
To train on it with PyTorch:

    loader = prep.Loader({output!r}, batch_size=256, flip=True, device="cuda")
    for batch in loader:
        step(batch["image"], batch["label"])

Or with Ray Data and Ray Train:

    data = ray.data.read_parquet({output!r}, shuffle="files")
    data = data.map_batches(prep.decoder({output!r}, flip=True))
"""


def demo(job: prep.Job) -> None:
    """Writes to the job's own `output`, or else to a new temporary folder. Never to $PREP_OUTPUT."""
    if job.input:
        raise prep.PrepError("--demo makes its own input. Leave out --input or --demo.")
    folder = Path(tempfile.mkdtemp(prefix="prep-demo-"))
    output = job.output or str(folder / "output")
    print(f"Making 4,000 faces of 100 made-up identities in {folder / 'input'}, packed as Glint360K is.")
    write_recordio(folder / "input", faces(4000, per_identity=40))
    engine = "ray" if job.engine == "auto" else job.engine
    prep.run(replace(job, input=str(folder / "input"), output=output, engine=engine))
    data = prep.Dataset(output)
    row = data[0]
    print(f"\nRead back: {len(data):,} rows, {data.num_classes} classes.", end=" ")
    print(f"The first is {row['key']}, label {row['label']}, {row['image'].dtype} {row['image'].shape}.")
    print(_TRAINING.format(output=output))
