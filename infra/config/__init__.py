"""A stack's configuration, typed and checked before any resource is made."""

from infra.config.clusters import ClusterConfig
from infra.config.data import AssetConfig, VersionConfig
from infra.config.parsing import ConfigError, parse_config
from infra.config.stack import BudgetConfig, NetworkConfig, Principal, StackConfig

__all__ = [
    "AssetConfig",
    "BudgetConfig",
    "ClusterConfig",
    "ConfigError",
    "NetworkConfig",
    "Principal",
    "StackConfig",
    "VersionConfig",
    "parse_config",
]
