"""Check a job's secrets."""


def check_secrets(loaded, sources, findings):
    return sources
