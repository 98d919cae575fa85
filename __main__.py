"""The Pulumi program: `pulumi up` runs this."""

import amlstack

try:
    from infra.components.platform import Platform
    from infra.pulumi_config import read_config
except ImportError:
    amlstack.check_imports("infra")  # it says so if this project's own `infra` hides amlstack's
    raise

platform = Platform("amlstack", read_config())
platform.export()
