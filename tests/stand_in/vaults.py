"""Stand-ins for Key Vault and for a node's identity endpoint."""


class Vaults:
    def __init__(self, service, outputs):
        self._service = service

    def node_variables(self):
        """Return the variables by which a node finds its identity endpoint."""
        return {}
