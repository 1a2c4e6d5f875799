"""Train under Accelerate and under Trainer, and write down each step's keys and pixels. Arguments: data, folder."""

import json
import sys
from pathlib import Path

import torch
from accelerate import Accelerator
from transformers import Trainer, TrainingArguments

import prep

data, folder = prep.Dataset(sys.argv[1]), Path(sys.argv[2])
accelerator = Accelerator(cpu=True)


def training():
    return prep.Loader(data.select(slice(47)), 6, flip=True, key=True, workers=0)


def validation():
    return prep.Loader(data.select(slice(13)), 3, shuffle=False, shard=True, pad=True, workers=0)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.seen = torch.nn.Linear(3, 12), []

    def forward(self, image, label, key=None, valid=None):
        self.seen += [[key, float(image[..., 0].sum())]] if key else []
        logits = self.layer(image.mean((2, 3)))
        return {"loss": torch.nn.functional.cross_entropy(logits, label), "logits": logits}


def note(name, model, **more):
    result = {"seen": model.seen, "weights": model.layer.weight.tolist(), **more}
    (folder / f"{name}.{accelerator.process_index}.json").write_text(json.dumps(result))
    accelerator.wait_for_everyone()


def accelerated(name, resume=None):
    own, plain = Accelerator(cpu=True), Model()
    model, optimizer, loader = own.prepare(plain, torch.optim.SGD(plain.parameters(), 0.1), training())
    if resume != "skipping":
        own.register_for_checkpointing(loader)
    if resume:
        own.load_state(folder / ("weights" if resume == "skipping" else "state"))
    if resume == "skipping":
        loader.set_epoch(1)
    first = own.skip_first_batches(loader, 2) if resume in ("skipping", "both") else loader
    for epoch in range(start := loader.epoch, 3):
        for step, batch in enumerate(first if epoch == start else loader):
            own.backward(model(**batch)["loss"])
            optimizer.step()
            optimizer.zero_grad()
            if not resume and (epoch, step) == (1, 1):
                own.save_state(folder / "state")
                if own.is_main_process:
                    (folder / "weights").mkdir()
                    for file in (folder / "state").iterdir():
                        if "custom" not in file.name:
                            (folder / "weights" / file.name).symlink_to(file)
    labels = [own.gather_for_metrics((batch["label"], batch["valid"])) for batch in validation()]
    note(name, plain, scored=sorted(torch.cat([label[valid] for label, valid in labels]).tolist()))


class PrepTrainer(Trainer):
    def get_train_dataloader(self):
        return training()

    def get_eval_dataloader(self, eval_dataset=None):
        return validation()


def trained(name, resume=None):
    arguments = TrainingArguments(
        folder / name,
        use_cpu=True,
        num_train_epochs=3,
        save_steps=2,
        label_names=["label", "valid"],
        disable_tqdm=True,
        report_to=[],
    )
    trainer = PrepTrainer(model := Model(), arguments, compute_metrics=lambda own: {"rows": own.label_ids[1].sum()})
    trainer.train(resume and str(folder / "trainer" / resume))
    note(name, model, scored=int(trainer.evaluate()["eval_rows"]))


accelerated("accelerate")
for way in ("state", "skipping", "both"):
    accelerated(f"accelerate {way}", way)
trained("trainer")
for steps in (2, 4, 6):
    trained(f"trainer {steps}", f"checkpoint-{steps}")
