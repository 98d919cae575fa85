"""A data set's batches, on the device."""

import time
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from amlstack_runtime import ShardedSampler
from training.data.loading import ImageDataset, SampleKey


class _Keys:
    """Each index goes with its epoch, which a loader's worker has no other way to know."""

    def __init__(self, sampler: ShardedSampler) -> None:
        self._sampler = sampler

    def __iter__(self) -> Iterator[list[SampleKey]]:
        epoch = self._sampler.epoch
        return ([(epoch, index) for index in batch] for batch in self._sampler)


class DeviceBatches:
    """Also keeps the time spent waiting for them."""

    def __init__(
        self, dataset: ImageDataset, sampler: ShardedSampler, device: torch.device, workers: int
    ) -> None:
        self.sampler = sampler
        self.seconds_waited = 0.0
        self._device = device
        self._loader = DataLoader(
            dataset,
            batch_sampler=_Keys(sampler),
            num_workers=workers,
            persistent_workers=workers > 0,
            pin_memory=device.type == "cuda",
            generator=torch.Generator(),  # or starting it would draw from the model's
        )

    def __len__(self) -> int:
        return self.sampler.batches_per_epoch

    def __iter__(self) -> Iterator[list[Tensor]]:
        self.seconds_waited = 0.0
        asked = time.perf_counter()
        for batch in self._loader:
            self.seconds_waited += time.perf_counter() - asked
            yield [tensor.to(self._device, non_blocking=True) for tensor in batch]
            asked = time.perf_counter()
