"""Tell two spirals apart, with plain DDP. Put your own data and model in their place."""

import argparse
from pathlib import Path

import mlflow
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from amlstack_runtime import ShardedSampler, Topology, wait_for_gloo
from amlstack_runtime.checkpoints import Checkpoints


def spirals(count: int) -> TensorDataset:
    """Return `count` random points, each labelled with the spiral that it lies on."""
    labels, radius = torch.randint(2, (count,)), torch.rand(count)
    angle = 9 * radius + torch.pi * labels + 0.3 * torch.randn(count)
    return TensorDataset(torch.stack([radius * angle.cos(), radius * angle.sin()], 1), labels)


def main() -> None:
    """Train on every rank. Rank 0 also validates, logs the metrics and saves the model."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--lr", type=float, default=0.01)
    parser.add_argument("--checkpoints", type=Path, default=Path("outputs/checkpoints"))
    args = parser.parse_args()

    topology, on_gpu = Topology.from_env(), torch.cuda.is_available()
    device = torch.device(f"cuda:{topology.local_rank}" if on_gpu else "cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpu else "gloo")

    torch.manual_seed(0)
    train, (val_points, val_labels) = spirals(4096), spirals(1024).tensors
    sampler = ShardedSampler(len(train), 32, topology)
    loader = DataLoader(train, batch_sampler=sampler, generator=torch.Generator())
    layers = [nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2)]
    model = nn.Sequential(*layers).to(device)
    parallel = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), args.lr)

    # After an eviction, this restores all three, and the loop goes on from where it was.
    with Checkpoints(
        args.checkpoints, {"model": model, "optimizer": optimizer, "sampler": sampler}
    ) as checkpoints:
        print(f"rank {topology.rank} of {topology.world_size} starts at epoch {sampler.epoch}")
        for epoch in range(sampler.epoch, args.epochs):
            for points, labels in loader:
                loss = nn.functional.cross_entropy(parallel(points.to(device)), labels.to(device))
                optimizer.zero_grad()
                torch.autograd.backward(loss)
                optimizer.step()
            if topology.is_main:
                with torch.no_grad():
                    logits = model(val_points.to(device)).cpu()
                metrics = {
                    "val_loss": nn.functional.cross_entropy(logits, val_labels).item(),
                    "val_accuracy": (logits.argmax(1) == val_labels).float().mean().item(),
                }
                print(f"epoch {epoch + 1}", *(f"{k} {v:.4f}" for k, v in metrics.items()), sep="  ")
                mlflow.log_metrics(metrics, step=epoch + 1)
            sampler.set_epoch(epoch + 1)
            checkpoints.save()

    if topology.is_main:
        torch.save(model.state_dict(), "outputs/model.pt")  # Azure keeps what is in outputs/.
    wait_for_gloo()  # On CPUs, PyTorch may otherwise abort as Python exits.
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
