"""A small convolutional network, with its gradients averaged by Horovod."""

import argparse
import hashlib
import io
import json
import sys
from pathlib import Path

import horovod.torch as hvd
import numpy as np
import pyarrow as pa
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from amlstack_runtime import Topology


def read_images(folder: Path) -> TensorDataset:
    """Of each image its row, its 28 x 28 grey pixels and its label."""
    shards = sorted(folder.glob("train-*.arrow"))
    if not shards:
        sys.exit(f"{folder} has no train-N.arrow. Pack your images with `amlstack data pack`.")
    table = pa.concat_tables(pa.ipc.open_file(str(shard)).read_all() for shard in shards)
    images = (Image.open(io.BytesIO(data)) for data in table["image"].to_pylist())
    pixels = torch.tensor(np.stack([image.convert("L").resize((28, 28)) for image in images]))
    _, labels = np.unique(table["label"].to_pylist(), return_inverse=True)
    return TensorDataset(torch.arange(len(table)), pixels[:, None] / 255, torch.tensor(labels))


def build_model(classes: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, stride=2),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, stride=2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 6 * 6, classes),
    )


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--batch-size", type=int, required=True)
    parser.add_argument("--lr", type=float, required=True)
    args = parser.parse_args()

    hvd.init()
    topology = Topology.from_env()
    if hvd.size() != topology.world_size:  # each process would train alone, and report success
        sys.exit("Horovod didn't find the other ranks. Build it against the MPI that starts them.")
    device = torch.device(f"cuda:{topology.local_rank}" if torch.cuda.is_available() else "cpu")

    images = read_images(args.data)
    sampler = DistributedSampler(images, hvd.size(), hvd.rank(), drop_last=True)
    model = build_model(classes=int(images.tensors[2].max()) + 1).to(device)
    hvd.broadcast_parameters(model.state_dict(), root_rank=0)
    adam = torch.optim.Adam(model.parameters(), args.lr)
    optimizer = hvd.DistributedOptimizer(adam, model.named_parameters())

    losses, samples = [], []
    for epoch in range(args.epochs):
        sampler.set_epoch(epoch)
        for rows, pixels, labels in DataLoader(images, args.batch_size, sampler=sampler):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(pixels.to(device)), labels.to(device))
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
            samples += rows.tolist()
        print(f"rank {hvd.rank()}, epoch {epoch + 1}: loss {losses[-1]:.3f}", flush=True)

    weights = nn.utils.parameters_to_vector(model.parameters()).detach().cpu().numpy()
    report = {
        "world_size": hvd.size(),
        "samples": samples,
        "losses": losses,
        "weights": hashlib.sha256(weights.tobytes()).hexdigest(),
    }
    Path("outputs").mkdir(exist_ok=True)
    Path(f"outputs/worker{hvd.rank()}.json").write_text(json.dumps(report))
    if hvd.rank() == 0:
        torch.save(model.state_dict(), "outputs/model.pt")


if __name__ == "__main__":
    main()
