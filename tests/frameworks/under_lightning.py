"""Train under Lightning, and write down each step's keys and pixels. Arguments: data, folder, ranks."""

import json
import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import prep

data, folder, ranks = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.seen, self.scored = torch.nn.Linear(3, 12), [], []

    def training_step(self, batch):
        self.seen.append([self.global_step, batch["key"], float(batch["image"][..., 0].sum())])
        return torch.nn.functional.cross_entropy(self.layer(batch["image"].mean((2, 3))), batch["label"])

    def validation_step(self, batch):
        if not self.trainer.sanity_checking:
            self.scored.append(int(self.all_gather(batch["valid"].long()).sum()))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def train_dataloader(self):
        return prep.Loader(
            prep.Dataset(data).select(slice(24 * ranks - 1)).balanced(), 6, flip=True, key=True, workers=0
        )

    def val_dataloader(self):
        return prep.Loader(
            prep.Dataset(data).select(slice(13)),
            4,
            shuffle=False,
            shard=True if ranks > 1 else None,
            pad=True,
            workers=0,
        )


def run(name, resume=None, callbacks=(), **options):
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=ranks,
        strategy="ddp" if ranks > 1 else "auto",
        max_epochs=3,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        enable_checkpointing=bool(callbacks),
        callbacks=list(callbacks),
        **options,
    )
    trainer.fit(model := Model(), ckpt_path=resume and folder / resume)
    result = {"seen": model.seen, "scored": sum(model.scored), "weights": model.layer.weight.tolist()}
    (folder / f"{name}.{trainer.global_rank}.json").write_text(json.dumps(result))
    trainer.strategy.barrier()


by_step = ModelCheckpoint(folder, "step{step}", every_n_train_steps=1, save_top_k=-1, auto_insert_metric_name=False)
by_epoch = ModelCheckpoint(folder, "epoch{epoch}", save_top_k=-1, auto_insert_metric_name=False)
run("whole", callbacks=[by_step, by_epoch])
run("reloading", reload_dataloaders_every_n_epochs=1)
for checkpoint in ("epoch0", "epoch1", "step1", "step4", "step6"):
    run(checkpoint, f"{checkpoint}.ckpt")
    run(f"{checkpoint} reloading", f"{checkpoint}.ckpt", reload_dataloaders_every_n_epochs=1)
