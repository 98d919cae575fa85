"""References to registered assets, in each of the ways that Azure ML spells them."""

import re
from dataclasses import dataclass, replace
from typing import Self

_IN_WORKSPACE = re.compile(r"azureml:(?P<name>[^:@/]+)(:(?P<version>[^:@/]+)|@(?P<label>\w+))?")
_IN_REGISTRY = re.compile(
    r"azureml://registries/(?P<registry>[^/]+)/(?P<kind>\w+)/(?P<name>[^/]+)"
    r"(/versions/(?P<version>[^/]+)|/labels/(?P<label>[^/]+))?"
)


@dataclass(frozen=True)
class Reference:
    """A reference to a registered asset, in a workspace or in a registry."""

    name: str
    version: str | None = None
    label: str | None = None
    registry: str | None = None
    kind: str | None = None  # in a registry: environments, data or models

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Return the reference that a text spells, or None if it is something else."""
        match = _IN_WORKSPACE.fullmatch(text) or _IN_REGISTRY.fullmatch(text)
        return cls(**match.groupdict()) if match else None

    @property
    def means_latest(self) -> bool:
        """Whether it names the newest version, with `@latest` or with no version at all."""
        return self.version is None and self.label in (None, "latest")

    def at(self, version: str) -> Self:
        """Return a reference to this version of the same asset."""
        return replace(self, version=version, label=None)

    def __str__(self) -> str:
        if self.registry:
            end = f"versions/{self.version}" if self.version else f"labels/{self.label or 'latest'}"
            return f"azureml://registries/{self.registry}/{self.kind}/{self.name}/{end}"
        end = f":{self.version}" if self.version else f"@{self.label or 'latest'}"
        return f"azureml:{self.name}{end}"
