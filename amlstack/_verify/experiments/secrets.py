"""Whether a node can fetch a secret from the stack's vault, and keeps it out of the log."""

import hashlib
import secrets

from amlstack._verify.assumptions import SECRET
from amlstack._verify.experiments.evidence import expect_completed, logged_report
from amlstack._verify.outcomes import Judge, NotTriedError, errors_of, expect
from amlstack._verify.runner import Runner
from jobs.azure._preflight.clusters import Target
from jobs.findings import RefusedError
from jobs.spec._secrets import reference_to


def fetch(runner: Runner, judge: Judge, target: Target) -> None:
    """Store a random secret, have a job print it and its hash, and delete it again."""
    from jobs.azure._service.vault import VaultForbiddenError

    def check() -> None:
        if not runner.stack.azure_backend().workspace.outputs.secrets_vault:
            raise NotTriedError("There is no vault for secrets.")
        name, value = f"amlstack-verify-{runner.marker}", secrets.token_hex(16)
        try:
            runner.client.set_secret(name, value)
        except VaultForbiddenError:
            raise NotTriedError("Your login can't store a secret in the vault.") from None
        try:
            run = runner.run("secret", target, {"environment_variables.SECRET": reference_to(name)})
        finally:
            _delete(runner, name)
        expect_completed(runner, run)
        log = "".join(runner.client.logs(run))
        seen = logged_report(runner, log) or {}
        digest = hashlib.sha256(value.encode()).hexdigest()
        expect(seen.get("sha256") == digest, "The job didn't get the secret's value.")
        expect(value not in log, "The log shows the secret's value.")

    judge.check(SECRET, check)


def _delete(runner: Runner, name: str) -> None:
    try:
        runner.client.delete_secret(name)
    except RefusedError as refused:
        runner.say(f"The random secret {name} is left in the vault. {errors_of(refused)}")
