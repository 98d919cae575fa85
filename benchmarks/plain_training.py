"""The quickstart as one would write it without amlstack. Runs under `accelerate launch`."""

import argparse
import json
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
from pytorch_accelerated import Trainer, TrainerPlaceholderValues
from timm.data import create_transform
from timm.optim import param_groups_weight_decay
from torchvision.datasets import ImageFolder


class CountingTrainer(Trainer):  # type: ignore[misc]
    def eval_epoch_start(self) -> None:
        super().eval_epoch_start()
        self.right = torch.zeros(1, device=self.device)

    def calculate_eval_batch_loss(self, batch: Any) -> Any:
        output = super().calculate_eval_batch_loss(batch)
        self.right += (output["model_outputs"].argmax(1) == batch[1]).sum()
        return output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("inputs", type=json.loads, help="the quickstart's, as JSON")
    args = parser.parse_args()
    inputs = args.inputs

    transform = create_transform(inputs["image_size"], crop_pct=1.0)
    train, val = (ImageFolder(args.data / split, transform) for split in ("train", "val"))
    model = timm.create_model(inputs["model"], num_classes=len(train.classes))
    optimizer = torch.optim.AdamW(param_groups_weight_decay(model, 0.05))
    trainer = CountingTrainer(model, torch.nn.CrossEntropyLoss(), optimizer)
    loader = {"num_workers": 0}  # as ours; its default starts one for each core in each process
    trainer.train(
        train,
        inputs["epochs"],
        val,
        per_device_batch_size=inputs["batch_size"],
        create_scheduler_fn=partial(
            torch.optim.lr_scheduler.OneCycleLR,
            max_lr=inputs["lr"],
            epochs=TrainerPlaceholderValues.NUM_EPOCHS,
            steps_per_epoch=TrainerPlaceholderValues.NUM_UPDATE_STEPS_PER_EPOCH,
        ),
        train_dataloader_kwargs=loader,
        eval_dataloader_kwargs=loader,
    )
    accuracy = trainer.gather(trainer.right).sum().item() / len(val)
    if trainer.run_config.is_world_process_zero:
        torch.save(model.state_dict(), "model.pt")
        result = {"accuracy": accuracy, "processes": trainer.run_config.num_processes}
        Path("result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main()
