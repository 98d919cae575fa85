"""Register a job's output as a model."""


class RegisteredModel:
    """A version of a model."""
