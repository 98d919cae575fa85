"""Check that the subscriptions have registered the resource providers that a stack uses."""

from collections.abc import Iterator

from infra._endpoints import subnet_endpoints
from infra.config import StackConfig
from jobs.azure._service import replies
from jobs.azure._service.session import Session
from jobs.findings import Findings, RefusedError

_ALWAYS = ("MachineLearningServices", "Storage", "KeyVault", "ManagedIdentity", "Insights")


def check_providers(
    session: Session,
    subscription: str,
    config: StackConfig,
    findings: Findings,
    *,
    expects_access: bool,
) -> Iterator[str]:
    """Check the stack's own subscription, and any other that the user may read.

    If the stack's subscription can't be read, that is a warning with `expects_access`, else a note.
    """
    needed = _needed(config)
    try:
        missing = _unregistered(session, subscription, needed)
    except replies.UnreadableReplyError as error:
        findings.warn("providers", error.findings[0].message)
    except RefusedError:
        report = findings.warn if expects_access else findings.note
        report(
            "providers",
            "The resource providers can't be checked without Reader on the subscription. The stack "
            f"needs {', '.join(needed)}.",
        )
    else:
        for name in missing:
            remedy = _remedy(name, subscription, config)
            findings.refuse(name, f"This resource provider isn't registered. {remedy}")
        if not missing:
            yield "the resource providers are registered"
    for other, name, use in dict.fromkeys(_needed_elsewhere(config)):
        try:
            is_missing = other != subscription.lower() and _unregistered(session, other, [name])
        except RefusedError:  # Few may read another team's subscription.
            continue
        if is_missing:
            findings.warn(
                name,
                f"This resource provider isn't registered in the subscription {other}, so Azure "
                f"may refuse {use}. Have an owner there run `{_command(name, other)}`.",
            )


def _needed(config: StackConfig) -> list[str]:
    """Return the providers that the stack's own subscription needs."""
    private, existing = config.private_access, config.existing
    optional = {
        "ContainerRegistry": not existing.registry or (private and private.registry_endpoint),
        "OperationalInsights": not existing.log_analytics,
        "Network": private or config.node_network,
        "Consumption": config.budget,
    }
    names = [*_ALWAYS, *(name for name, is_needed in optional.items() if is_needed)]
    return [f"Microsoft.{name}" for name in names]


def _needed_elsewhere(config: StackConfig) -> Iterator[tuple[str, str, str]]:
    """Yield an existing resource's subscription, a provider that it needs, and what for."""
    for endpoint in subnet_endpoints(config):
        if endpoint.existing:
            use = f"a private endpoint for {endpoint.existing.name}"
            yield endpoint.existing.subscription, "Microsoft.Network", use
    registry = config.existing.registry
    if registry:
        use = f"{registry.name} as the workspace's registry"
        yield registry.subscription, "Microsoft.MachineLearningServices", use
    logs = config.existing.log_analytics
    if logs and config.diagnostics:
        yield logs.subscription, "Microsoft.Insights", f"to send diagnostics to {logs.name}"


def _unregistered(session: Session, subscription: str, names: list[str]) -> list[str]:
    """Return those of some providers that a subscription hasn't registered."""
    url, api = f"/subscriptions/{subscription}/providers", {"api-version": "2021-04-01"}
    listed = session.items(replies.Provider, "list the providers", url, api)
    registered = {
        each.namespace.lower() for each in listed if each.registration_state == "Registered"
    }
    return [name for name in names if name.lower() not in registered]


def _remedy(name: str, subscription: str, config: StackConfig) -> str:
    if config.existing.resource_group:  # A role on a group can't register anything.
        return f"Have an owner of the subscription run `{_command(name, subscription)}`."
    return f"Run `az provider register -n {name}`."


def _command(name: str, subscription: str) -> str:
    return f"az provider register -n {name} --subscription {subscription}"
