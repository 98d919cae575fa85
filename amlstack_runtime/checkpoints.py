"""Exact resume for a PyTorch loop. Unlike the other modules, it needs torch and safetensors."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol, TypeVar

import torch
import torch.distributed as dist

from amlstack_runtime._blocks import HostMemory, read_blocks
from amlstack_runtime._gloo import wait_for_gloo
from amlstack_runtime._group import cpu_group
from amlstack_runtime._modules import ModuleState, gpus_of
from amlstack_runtime.checkpoint_files import CheckpointError, CheckpointFiles
from amlstack_runtime.state import Snapshot, from_blocks, from_bytes, random_state, set_random_state

T = TypeVar("T")
_MAX_SECONDS_BETWEEN_CHECKS = 10
log = logging.getLogger("amlstack_runtime")


class Stateful(Protocol):
    """Anything whose state can be saved and restored, such as a module, optimizer or sampler."""

    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


class Checkpoints:
    """Saves and restores the state of a training loop. Use it as a context manager.

    Entering restores the newest checkpoint, if there is one, and leaving waits for the last write.
    A checkpoint whose `identity` differs is refused.

    `parts` must be alike on all ranks, as under DDP. Each rank's random state and module buffers
    are saved beside them. Every rank must make the same calls, and only rank 0 touches the folder.
    The ranks talk through a gloo group, so the current CUDA device doesn't matter.

    A part gets its state back as from `torch.load(map_location="cpu")`. A value for which that
    can't be done without pickle is refused by `save`. From the first save until the end, rank 0
    keeps as much main memory as the state takes, for the copy that is being written.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        parts: Mapping[str, Stateful],
        *,
        identity: Mapping[str, object] | None = None,
        every_seconds: float = 300,
        keep: int = 2,
    ) -> None:
        self.resumed_from: str | None = None
        self._files = CheckpointFiles(Path(folder), identity or {}, keep)
        self._parts, self._every_seconds = parts, every_seconds
        distributed = dist.is_available() and dist.is_initialized()
        self._rank = dist.get_rank() if distributed else 0
        self._ranks = dist.get_world_size() if distributed else 1
        if not distributed and os.environ.get("WORLD_SIZE", "1") != "1":
            raise CheckpointError(
                "The job has several processes, but this one has joined no process group. Call "
                "torch.distributed.init_process_group() before you create Checkpoints."
            )
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._memory = HostMemory()
        self._modules: dict[str, ModuleState] = {}
        self._saved_at = self._checked_at = time.monotonic()
        self._steps_to_check = self._steps_between_checks = 1

    def __enter__(self) -> Checkpoints:
        self._note_modules()
        blocks = self._read_newest()
        if self.resumed_from:
            self._restore(from_blocks(blocks))
        self._saved_at = self._checked_at = time.monotonic()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._writer.shutdown()
        self._memory = HostMemory()  # This frees the copy.
        if kind is None:  # after a failure, the other ranks may be gone
            self._on_main(self._finish_write)
            wait_for_gloo()  # That was a collective, and the script may be about to exit.

    def due(self) -> bool:
        """Return whether it is time to save. Call it after each step.

        All ranks get the same answer, and on most steps they don't need to communicate for it.
        """
        self._steps_to_check -= 1
        if self._steps_to_check > 0:
            return False
        due, self._steps_between_checks = self._on_main(self._check_timer)
        self._steps_to_check = self._steps_between_checks
        return due

    def save(self) -> None:
        """Copy the state, and write the copy in the background while training goes on."""
        self._note_modules()
        shared = {name: part.state_dict() for name, part in self._parts.items()}
        ranks = self._gather_own_states()
        self._on_main(lambda: self._start_write(shared, ranks))
        self._saved_at = time.monotonic()

    def _note_modules(self) -> None:
        """Note how each module among the parts is built, unless it has been seen before."""
        known = {id(state.module): state for state in self._modules.values()}
        self._modules = {
            name: known.get(id(part)) or ModuleState(part)
            for name, part in self._parts.items()
            if isinstance(part, torch.nn.Module)
        }

    def _refuse_diverged_weights(self, shared: Mapping[str, Any]) -> None:
        for name, module in self._modules.items():
            key = module.diverged_weight(shared[name])
            if key:
                raise CheckpointError(
                    f"The model's weights aren't finite, starting with {name}.{key}, so the last "
                    "good checkpoint is kept. Lower the learning rate."
                )

    def _gather_own_states(self) -> list[bytes | str]:
        """Send each rank's random state and buffers to rank 0, or why they can't be saved."""
        own: bytes | str
        state = {
            "random": random_state(gpus_of(self._parts.values())),
            "buffers": {name: module.buffers() for name, module in self._modules.items()},
            "replaced": {name: module.replaced() for name, module in self._modules.items()},
        }
        try:
            own = Snapshot(state).to_bytes()
        except CheckpointError as error:
            own = str(error)
        gathered = [own] * self._ranks
        if self._ranks > 1:
            dist.gather_object(own, gathered if self._rank == 0 else None, group=cpu_group())
        return gathered

    def _start_write(self, shared: dict[str, Any], ranks: list[bytes | str]) -> None:
        """Wait for the last write, check and copy the state, and hand it to the writer."""
        self._finish_write()
        for own in ranks:
            if isinstance(own, str):
                raise CheckpointError(own)
        snapshot = Snapshot({"parts": shared, "ranks": ranks}, self._memory)
        self._refuse_diverged_weights(shared)
        self._writing = self._writer.submit(lambda: self._files.write(snapshot.pieces()))

    def _read_newest(self) -> dict[str, torch.Tensor]:
        """Set `resumed_from`, and give every rank the tensors of that checkpoint's file.

        They are sent one by one, since a pickle of them all would take two more copies.
        """
        blocks: dict[str, torch.Tensor] = {}

        def read() -> tuple[str | None, dict[str, tuple[torch.Size, torch.dtype]]]:
            name, found = self._files.read_newest(read_blocks) or (None, {})
            blocks.update(found)
            return name, {key: (block.shape, block.dtype) for key, block in blocks.items()}

        self.resumed_from, forms = self._on_main(read)
        if self._ranks == 1:
            return blocks
        group = cpu_group()
        for key, (shape, dtype) in forms.items():
            if self._rank:
                blocks[key] = torch.empty(shape, dtype=dtype, device="cpu")
            if group is None:  # The default group may be NCCL's, which takes no tensor on a CPU.
                sent = [blocks[key]]
                dist.broadcast_object_list(sent)
                (blocks[key],) = sent
            elif blocks[key].numel():
                dist.broadcast(blocks[key].view(-1).view(torch.uint8), 0, group)
        return blocks

    def _restore(self, state: dict[str, Any]) -> None:
        """Load the parts and, on as many ranks as before, this rank's random state and buffers."""
        same_ranks = len(state["ranks"]) == self._ranks
        first = _own_state(state, 0)
        own = _own_state(state, self._rank) if same_ranks and self._rank else first
        for name, part in self._parts.items():
            # A part may be new. For example, a run that moves to other GPUs may gain a loss scaler.
            if name not in state["parts"]:
                log.warning(f"{self.resumed_from} has no {name}, so that starts anew.")
                continue
            module = self._modules.get(name) if name in first["buffers"] else None
            try:
                if module:  # the parts' state is rank 0's, and loads only into buffers like those
                    module.make_room(first["buffers"][name], first["replaced"].get(name, {}))
                part.load_state_dict(state["parts"][name])
                if module and same_ranks:
                    module.restore(own["buffers"][name], own["replaced"].get(name, {}))
            except (RuntimeError, ValueError, KeyError, AttributeError) as error:
                cause = " ".join(str(error).split())[:300].rstrip(".")
                raise CheckpointError(
                    f"The {name} of {self.resumed_from} doesn't fit. {cause}. Resume with the "
                    "settings that saved it, or use an empty folder to start anew."
                ) from None
        if same_ranks:
            set_random_state(own["random"], gpus_of(self._parts.values()))
        else:
            log.warning(
                f"{self.resumed_from} was saved by {len(state['ranks'])} rank(s) and this job has "
                f"{self._ranks}, so the results may differ from an unbroken run's."
            )

    def _check_timer(self) -> tuple[bool, int]:
        """Return whether to save now, and after how many steps to check again."""
        now = time.monotonic()
        step_seconds = max(1e-6, (now - self._checked_at) / self._steps_between_checks)
        self._checked_at = now
        busy = self._writing is not None and not self._writing.done()
        if not busy:
            self._finish_write()
        left = self._every_seconds - (now - self._saved_at)
        wait = min(left if left > 0 else self._every_seconds, _MAX_SECONDS_BETWEEN_CHECKS)
        return left <= 0 and not busy, max(1, int(wait / step_seconds))

    def _finish_write(self) -> None:
        """Wait for the background write, and raise its error if it failed."""
        if self._writing:
            self._writing.result()

    def _on_main(self, action: Callable[[], T]) -> T:
        """Run `action` on rank 0, and give every rank its result or error, so that none hangs."""
        outcome: list[Any] = [None, None]
        group = cpu_group() if self._ranks > 1 else None  # The ranks meet before rank 0 gets busy.
        if self._rank == 0:
            try:
                outcome[0] = action()
            except CheckpointError as error:
                outcome[1] = error
            except OSError as error:
                outcome[1] = CheckpointError(str(error))
        if self._ranks > 1:
            dist.broadcast_object_list(outcome, group=group)
        if outcome[1]:
            raise outcome[1]
        result: T = outcome[0]
        return result


def _own_state(state: Mapping[str, Any], rank: int) -> dict[str, Any]:
    """Return what one rank saved of its own. Format 1 has it unpacked, and without `replaced`."""
    own: bytes | dict[str, Any] = state["ranks"][rank]
    unpacked: dict[str, Any] = from_bytes(own) if isinstance(own, bytes) else own | {"replaced": {}}
    return unpacked
