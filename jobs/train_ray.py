"""Train a face model with Ray Train, reading through `ray.data.read_parquet`."""

import os
import tempfile
from typing import Any

import face_model
import ray
import ray.train.torch
import torch
import tyro

import prep
from prep import cli


def train(settings: dict[str, Any]) -> None:
    model = face_model.FaceModel(*settings["model"])
    trained = ray.train.torch.prepare_model(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    first = 0
    if saved := ray.train.get_checkpoint():
        with saved.as_directory() as folder:
            state = torch.load(f"{folder}/face.pt", map_location="cpu")
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        first = state["epoch"] + 1
    data, leader = ray.train.get_dataset_shard("train"), ray.train.get_context().get_world_rank() == 0
    for epoch in range(first, settings["epochs"]):
        losses = []
        for batch in data.iter_torch_batches(batch_size=settings["batch_size"], drop_last=True):
            loss = trained(settings["normalise"](batch)["image"], batch["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        mean = float(torch.stack(losses).mean())
        with tempfile.TemporaryDirectory() as folder:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": epoch}
            torch.save(state, f"{folder}/face.pt")
            ray.train.report({"loss": mean}, ray.train.Checkpoint.from_directory(folder) if leader else None)
        if leader:
            print(f"epoch {epoch}: {len(losses)} steps, loss {mean:.3f}", flush=True)


def main(
    data: str = os.environ.get("PREP_OUTPUT", ""),
    workers: int = 1,
    gpu: bool = False,
    epochs: int = 20,
    batch_size: int = 256,
    small: bool = False,
    checkpoints: str = "checkpoints",
    max_failures: int = 3,
) -> None:
    """Each epoch is saved under `checkpoints`, and after Ctrl+C the same command resumes from the last.

    When a worker fails or is lost, training goes on from that epoch by itself, up to `max_failures` times.
    """
    if not data:
        raise prep.PrepError("No data set was given. Pass --data, or set PREP_OUTPUT.")
    info = prep.Dataset(data)
    ray.cloudpickle.register_pickle_by_value(face_model)  # Workers need not have this folder.
    ray.data.DataContext.get_current().enable_progress_bars = False
    faces = ray.data.read_parquet(info.uri, shuffle="files").map_batches(prep.decoder(data, flip=True, dtype="uint8"))
    ray.train.torch.TorchTrainer(
        train,
        train_loop_config={
            "model": (info.num_classes, *info.image_size, small),
            "normalise": prep.normaliser(data),
            "epochs": epochs,
            "batch_size": batch_size,
        },
        datasets={"train": faces},
        # CPUs that trainers reserve are lost to Ray Data, which stalls if none are left.
        scaling_config=ray.train.ScalingConfig(
            num_workers=workers, use_gpu=gpu, resources_per_worker={"CPU": 0.25, "GPU": int(gpu)}
        ),
        run_config=ray.train.RunConfig(
            name="faces",
            storage_path=checkpoints if "://" in checkpoints else os.path.abspath(checkpoints),
            checkpoint_config=ray.train.CheckpointConfig(num_to_keep=2),
            # Ray's default is to give up when one worker is lost. The limit keeps a bug from being retried for ever.
            failure_config=ray.train.FailureConfig(max_failures=max_failures),
        ),
    ).fit()


if __name__ == "__main__":
    with cli.plain_errors():
        tyro.cli(main)
