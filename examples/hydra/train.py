"""Fit a line with DDP, configured by Hydra."""

import os
from pathlib import Path

import hydra
import mlflow
import torch
import torch.distributed as dist

from amlstack_runtime import wait_for_gloo


@hydra.main(version_base="1.3", config_path="conf", config_name="config")
def main(config):
    on_gpu = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu")
    dist.init_process_group("nccl" if on_gpu else "gloo")
    rank, world_size = dist.get_rank(), dist.get_world_size()

    lines = Path(config.data.root, "points.csv").read_text().splitlines()
    points = torch.tensor([[float(cell) for cell in line.split(",")] for line in lines]).to(device)
    own = points[rank::world_size]
    line = torch.nn.Linear(1, 1).to(device)
    model = torch.nn.parallel.DistributedDataParallel(line)
    optimizer = hydra.utils.instantiate(config.optimizer, model.parameters())
    for epoch in range(config.epochs):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(own[:, :1]), own[:, 1:]).backward()
        optimizer.step()
        if rank == 0:
            loss = torch.nn.functional.mse_loss(line(points[:, :1]), points[:, 1:])
            mlflow.log_metric("loss", loss.item(), step=epoch)
    if rank == 0:
        torch.save(line.state_dict(), Path(config.model_dir, "model.pt"))
        print(f"{world_size} process(es) trained for {config.epochs} epochs.")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
    wait_for_gloo()
