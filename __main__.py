"""The Pulumi program: `pulumi up` runs this."""

from infra.components.platform import Platform
from infra.pulumi_config import read_config

platform = Platform("amlstack", read_config())
platform.export()
