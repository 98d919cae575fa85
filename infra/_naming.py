"""The name of each of a stack's resources: the company's own, or else one that we make."""

from dataclasses import dataclass

from infra.config import ClusterConfig, StackConfig
from infra.config._names import LONGEST_PART, NAME, SUFFIX
from infra.names import Names, stem


@dataclass(frozen=True)
class Naming:
    """The names of a stack's resources. After a `destroy`, the stack gets a new suffix."""

    config: StackConfig
    suffix: str  # eight random hex digits

    def of(self, key: str) -> str:
        """Return the name of the resource that a key of the config's `names` is for."""
        ours = self._ours
        return (
            self._given(key)
            or {
                "workspace": ours.hyphenated(32),
                "storage": ours.compact(24),
                "registry": ours.compact(50),
                "vault": ours.hyphenated(24),
                "secrets_vault": ours.secrets_vault(),
                "log_analytics": ours.hyphenated(63),
                "application_insights": ours.hyphenated(63),
                "cluster_identity": f"{ours.hyphenated(64)}-clusters",
                "builder_identity": f"{ours.hyphenated(64)}-builder",
                "budget": ours.hyphenated(63),
                "diagnostic_setting": ours.hyphenated(63),
            }[key]
        )

    def of_each(self, key: str, part: str) -> str:
        """Return the name of one of several endpoints or DNS links, which `part` tells apart."""
        return self._given(key, part) or f"{self._ours.hyphenated(63 - LONGEST_PART)}-{part}"

    def group(self) -> str | None:
        """Return the resource group's name, or None if the provider chooses it."""
        existing = self.config.existing.resource_group
        return existing.name if existing else self._given("resource_group")

    def given(self) -> dict[str, str]:
        """Return the names that the configuration gives, by their keys under `names`."""
        names = {key: self._given(key) for key in self.config.names.model_fields_set}
        return {
            key: name for key, name in (names | {"resource_group": self.group()}).items() if name
        }

    def cluster(self, logical: str, cluster: ClusterConfig) -> str:
        """Return a cluster's name, which changes with whatever Azure can't change in place."""
        config = self.config
        fixed = [cluster.provisioned_size.name, cluster.priority, str(bool(config.network))]
        if config.cluster_network:
            fixed.append(config.cluster_network.subnet.lower())
        start = self._given("cluster", logical)
        return (
            self._ours.cluster(start, logical, *fixed)
            if start
            else self._ours.cluster(logical, *fixed)
        )

    @property
    def _ours(self) -> Names:
        return Names(stem(self.config.name), self.suffix)

    def _given(self, key: str, part: str = "") -> str | None:
        pattern: str | None = getattr(self.config.names, key)
        return pattern and pattern.replace(SUFFIX, self.suffix).replace(NAME, part)
