"""Set, list and delete a stack's secrets."""


class Secret:
    """A secret in a stack's vault, without its value."""
