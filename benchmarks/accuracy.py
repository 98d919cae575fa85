"""`python -m benchmarks.accuracy`: train with our transforms and with timm's, over several seeds.

Under a seed, both start from the same weights and make the same choices, so only pixels differ.
"""

import argparse
import statistics

import numpy as np
import torch
from PIL import Image

from amlstack_runtime import ShardedSampler, Topology
from benchmarks.bench_training import DATA
from benchmarks.loaders import timm_transform
from training.batches import DeviceBatches
from training.data.decoding import Pixels, decode
from training.data.images import Splits
from training.data.loading import ImageDataset
from training.data.shards import read_shards
from training.data.transforms import Transform, make_transform
from training.model import create_model

SIZE = 20  # from 28 pixels, so that most crops shrink and some grow
BATCH, EPOCHS, PEAK_LR = 64, 2, 0.01


class TimmsTransform:
    def __init__(self, augment: str) -> None:
        self._transform = timm_transform(SIZE, augment, normalize=False)

    def load(self, data: bytes) -> Pixels:
        return np.array(decode(data))

    def augment(self, pixels: Pixels) -> Pixels:
        return np.array(self._transform(Image.fromarray(pixels)).permute(1, 2, 0).numpy())


def accuracy(splits: Splits, transform: Transform, augment: str, seed: int) -> float:
    def batches(dataset: ImageDataset, *, train: bool) -> DeviceBatches:
        sampler = ShardedSampler(len(dataset), BATCH, Topology(0, 1), seed=seed, train=train)
        return DeviceBatches(dataset, sampler, torch.device("cpu"), workers=0)

    centre = make_transform(SIZE, augment, train=False)
    train = batches(ImageDataset(splits.train, splits.classes, transform, seed), train=True)
    val = batches(ImageDataset(splits.val, splits.classes, centre), train=False)
    torch.manual_seed(seed)
    model = create_model("test_resnet", len(splits.classes), SIZE)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, PEAK_LR, EPOCHS * len(train))
    for epoch in range(EPOCHS):
        train.sampler.set_epoch(epoch)
        for images, targets in train:
            torch.nn.functional.cross_entropy(model(images), targets).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
    model.eval()
    with torch.no_grad():
        right = sum(int((model(images).argmax(1) == targets).sum()) for images, targets in val)
    return right / len(splits.val.labels)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", allow_abbrev=False)
    parser.add_argument("--augment", choices=["crop-flip", "randaugment"], default="randaugment")
    parser.add_argument("--seeds", type=int, choices=range(2, 100), default=8, metavar="N")
    args = parser.parse_args()
    torch.set_num_threads(1)
    splits = read_shards(DATA)
    sides: dict[str, Transform] = {
        "timm": TimmsTransform(args.augment),
        "ours": make_transform(SIZE, args.augment, train=True),
    }
    for name, transform in sides.items():
        scores = [accuracy(splits, transform, args.augment, seed) for seed in range(args.seeds)]
        spread = f"mean {statistics.mean(scores):.4f}, deviation {statistics.stdev(scores):.4f}"
        print(f"{name}: {spread}, by seed {scores}", flush=True)


if __name__ == "__main__":
    main()
