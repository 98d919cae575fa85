"""The VM sizes that we know, from catalogue.csv. docs/stack-config.md gives their sources."""

import csv
import difflib
import functools
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field


class Hardware(BaseModel):
    """What a node is, as the stack's outputs describe it."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    name: str = Field(pattern=r"^[\w-]+$")
    gpus: int = Field(ge=0)
    gpu_memory_gib: int = Field(default=0, ge=0)  # for each GPU
    compute_capability: str | None = Field(default=None, pattern=r"^\d+\.\d$")
    vcpus: int = Field(ge=1)
    memory_gib: int | float = Field(gt=0)
    infiniband: bool = False
    quota_family: str | None = None
    usd_per_hour: float | None = Field(default=None, ge=0)  # for a dedicated node
    price_date: str | None = None


class VmSize(Hardware):
    """A row of the catalogue: a size's hardware, and whether Azure has retired or closed it."""

    model_config = ConfigDict(extra="forbid")

    gpu_model: str | None = None
    # When Azure retired it. This is only ever set by hand, so that no clock changes a stack.
    retired: str | None = None
    # Since when a new subscription can't deploy it. Older ones still can, so this only warns.
    closed: str | None = None
    successor: str | None = None  # what to use in place of a retired or closed size

    @property
    def hardware(self) -> Hardware:
        return Hardware.model_validate(self.model_dump())


@functools.cache
def catalogue() -> dict[str, VmSize]:
    """Return every known size, by its name in lower case and without `Standard_`."""
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8") as file:
        rows = [{key: cell for key, cell in row.items() if cell} for row in csv.DictReader(file)]
    return {_key(row["name"]): VmSize.model_validate(row) for row in rows}


def find_size(name: str) -> VmSize | None:
    """Return the size with this name, in any letter case and with or without `Standard_`."""
    return catalogue().get(_key(name))


def nearest_size(name: str) -> VmSize | None:
    """Return the size whose name is most like `name`, to suggest after a typo."""
    matches = difflib.get_close_matches(_key(name[:100]), catalogue(), n=1)
    return catalogue()[matches[0]] if matches else None


def _key(name: str) -> str:
    return "_".join(name.lower().split()).removeprefix("standard_")
