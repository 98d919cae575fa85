"""The network, and its training on several nodes."""

from typing import Any

import lightning
import pandas as pd
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from amlstack_runtime import Framework, Topology, distributed_job

PRICE_UNIT = 1000  # dollars, so that the loss turns from squared to absolute among usual errors


class PriceModel(lightning.LightningModule):
    def __init__(self, features: int, learning_rate: float) -> None:
        super().__init__()
        self.learning_rate = learning_rate
        self.layers = nn.Sequential(
            nn.BatchNorm1d(features),
            *(nn.Linear(features, 64), nn.LeakyReLU()),
            *(nn.Linear(64, 64), nn.LeakyReLU()),
            nn.Linear(64, 1),
            nn.Flatten(0),
        )

    def training_step(self, batch: list[Tensor]) -> Tensor:
        features, price = batch
        return nn.functional.smooth_l1_loss(self.layers(features), price / PRICE_UNIT)

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.Adam(self.parameters())
        steps = int(self.trainer.estimated_stepping_batches)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, self.learning_rate, steps)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def as_tensors(rows: pd.DataFrame) -> tuple[Tensor, Tensor]:
    return torch.tensor(rows.drop(columns="price").to_numpy()), torch.tensor(
        rows["price"].to_numpy()
    )


@distributed_job(Framework.PyTorch, num_nodes="params:model_options.num_nodes")
def train(rows: pd.DataFrame, options: dict[str, Any]) -> nn.Module:
    topology = Topology.from_env()  # one process under `kedro run`, and else one on each node
    lightning.seed_everything(options["random_state"])
    model = PriceModel(len(options["features"]), options["learning_rate"])
    batch_size = options["batch_size"] // topology.world_size
    batches = DataLoader(TensorDataset(*as_tensors(rows)), batch_size, shuffle=True, drop_last=True)
    trainer = lightning.Trainer(
        num_nodes=topology.world_size,
        devices=1,
        strategy="ddp" if topology.world_size > 1 else "auto",
        max_epochs=options["epochs"],
        barebones=True,
    )
    trainer.fit(model, batches)
    weights = sum(float(weight.detach().sum()) for weight in model.parameters())
    print(
        f"rank {trainer.global_rank} of {trainer.world_size} trained on "
        f"{trainer.num_training_batches * batch_size} of {len(rows)} rows an epoch; "
        f"the weights add up to {weights:.6f}"
    )
    return model.layers.cpu().eval()
