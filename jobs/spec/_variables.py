"""The variables that `--var`, `--var-file` and `--secret` give a job."""


def read_variables(files, pairs, secrets, findings):
    return {}


def set_variables(documents, given, findings):
    pass
