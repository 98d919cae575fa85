"""Check the existing resources that a stack's config names, and the deployer's rights on them."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from infra import _resource_ids as ids
from infra._given import Given, given_resources, in_wrong_subscription, misfits
from infra.config import StackConfig
from jobs.azure._doctor import rights
from jobs.azure._doctor.replies import Existing, Lock
from jobs.azure._doctor.rights import Need
from jobs.azure._doctor.subnets import subnet_findings
from jobs.azure._service.replies import Permission
from jobs.azure._service.session import Session, is_denial
from jobs.findings import Finding, Findings, Level, RefusedError

_AT_ONCE = 8
_API_VERSIONS = {
    ids.GROUP: "2021-04-01",
    ids.REGISTRY: "2023-07-01",
    ids.LOG_ANALYTICS: "2023-09-01",
    ids.VIRTUAL_NETWORK: "2024-05-01",
    ids.SUBNET: "2024-05-01",
    ids.DNS_ZONE: "2024-06-01",
    ids.STORAGE_ACCOUNT: "2024-01-01",
    ids.CONTAINER: "2024-01-01",
}


@dataclass
class _Seen:
    """What Azure showed the user of one resource."""

    given: Given
    needs: list[Need]
    reply: Existing | None = None
    is_hidden: bool = False  # Azure refuses a wrong id just as it does a missing role.
    failure: str | None = None  # why it couldn't be read, if for another reason
    grants: list[Permission] = field(default_factory=list)

    @property
    def is_missing(self) -> bool:
        return not (self.reply or self.is_hidden or self.failure)

    @property
    def lacking(self) -> list[Need]:
        """The needs that are known to be unmet. A custom role may work without being listed."""
        is_known = self.grants or self.is_hidden
        unmet = [need for need in self.needs if is_known and not need.is_met_by(self.grants)]
        must_read = self.is_hidden and not self.given.is_optional
        if must_read and not any(need.also_reads for need in unmet):
            unmet.append(rights.TO_READ)
        return unmet


class ExistingResources:
    """Looks at each resource as `pulumi up` will.

    Once the stack is up, a missing role is only noted, as somebody else may be the one to deploy.
    """

    def __init__(
        self, session: Session, subscription: str, config: StackConfig, *, is_up: bool
    ) -> None:
        self._session, self._subscription, self._config = session, subscription, config
        self._is_up = is_up

    def examine(self, findings: Findings) -> Iterator[str]:
        """Yield a line for each config key that is in order, and put the rest in `findings`."""
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            seen = list(pool.map(self._look_at, given_resources(self._config)))
        found = [*self._unread(seen), *self._misfits(seen), *self._rights(seen), *self._locks()]
        findings.extend(found)
        for key, resources in _by_key(seen).items():
            needed = [each for each in resources if not each.given.is_optional]
            if all(each.reply for each in needed) and all(each.where != key for each in found):
                yield f"{key}: you may use {_names(needed)}"

    def _look_at(self, given: Given) -> _Seen:
        seen = _Seen(given, list(rights.needs_on(given, self._config, self._subscription)))
        api = {"api-version": _API_VERSIONS[given.kind]}
        try:
            seen.reply = self._session.get(Existing, f"read {given.id.name}", given.id, api)
        except RefusedError as refused:
            seen.is_hidden = is_denial(refused)
            seen.failure = None if seen.is_hidden else refused.findings[0].message
        if seen.needs and (seen.reply or seen.is_hidden):
            with contextlib.suppress(RefusedError):
                seen.grants = rights.list_permissions(self._session, given.id)
        return seen

    def _unread(self, seen: list[_Seen]) -> Iterator[Finding]:
        """Yield a finding for each missing or unreadable resource, unless its parent is missing."""
        gone = [each.given.id for each in seen if each.is_missing]
        for key, resources in _by_key(seen).items():
            missing = [
                each
                for each in resources
                if each.is_missing and not any(_is_below(each.given.id, other) for other in gone)
            ]
            if missing:
                given = missing[0].given
                place = f"the subscription {given.id.subscription}"
                if given.kind is ids.CONTAINER:
                    place = f"the account {given.id.parent.parent.name}"
                elif given.kind is ids.SUBNET:
                    place = f"the network {given.id.parent.name}"
                elif given.kind is not ids.GROUP:
                    place = f"the group {given.id.group} of {place}"
                remedy = f"Check that with `az {given.kind.command}`, or ask for it to be made."
                yield Finding(
                    Level.ERROR, key, f"There is no {_names(missing)} in {place}. {remedy}"
                )
            for each in resources:
                if each.failure:
                    level = Level.NOTE if each.given.is_optional else Level.ERROR
                    yield Finding(level, key, each.failure)
                elif each.is_hidden and each.given.is_optional and not each.lacking:
                    message = (
                        f"You may not read the network {each.given.id.name}, so amlstack can't "
                        f"check that it is in {self._config.location}."
                    )
                    yield Finding(Level.NOTE, key, message)

    def _misfits(self, seen: list[_Seen]) -> Iterator[Finding]:
        config = self._config
        found: dict[str, Existing] = {each.given.id: each.reply for each in seen if each.reply}
        facts = {resource: reply.facts for resource, reply in found.items()}
        for misfit in (*in_wrong_subscription(config, self._subscription), *misfits(config, facts)):
            yield Finding(Level.ERROR, misfit.key, misfit.message)
        yield from subnet_findings(config, found, is_up=self._is_up)

    def _rights(self, seen: list[_Seen]) -> Iterator[Finding]:
        """Yield a finding for each role to ask for. A role on a parent covers its children too."""
        asked: list[tuple[str, str]] = []
        for each in seen:
            key, scope = each.given.key, self._scope_for(each.given)
            name = scope.name if scope == each.given.id else f"the zones in {scope.name}"
            if each.reply and each.needs and not each.grants:
                roles = " and ".join(need.role for need in each.needs)
                message = f"Azure doesn't list your rights on {name}. `pulumi up` needs {roles}."
                yield Finding(Level.NOTE, key, message)
            for need in each.lacking:
                above = (other for role, other in asked if role == need.role)
                if any(scope.same_as(other) or _is_below(scope, other) for other in above):
                    continue
                if need.is_certain:
                    asked.append((need.role, scope))
                doubt = " Azure would also hide it if the id were wrong." if each.is_hidden else ""
                message = (
                    f"`pulumi up` needs {need.role} on {name}, to {need.purpose}. "
                    f"{need.remedy(scope)}{doubt}"
                )
                level = Level.ERROR if need.is_certain and not self._is_up else Level.NOTE
                yield Finding(level, key, message)

    def _scope_for(self, given: Given) -> ids.ResourceId:
        """Return where to ask for a role. For a group of zones, one request serves them all."""
        private = self._config.private_access
        if private and private.dns_resource_group and given.key.endswith(".dns_resource_group"):
            return private.dns_resource_group
        return given.id

    def _locks(self) -> Iterator[Finding]:
        """Yield a finding for each lock on the stack's whole group, if the user may list them."""
        group, route = self._config.existing.resource_group, "/providers/Microsoft.Authorization/"
        if not group:
            return
        url, api = f"{group}{route}locks", {"api-version": "2016-09-01"}
        try:
            locks = list(self._session.items(Lock, "list the locks", url, api))
        except RefusedError:
            return
        for lock in locks:
            scope = lock.id.lower().rpartition(route.lower())[0]
            if not group.same_as(scope) and not _is_below(group, scope):
                continue
            if lock.properties.level == "ReadOnly":
                level, effect = Level.ERROR, "make or change anything in it"
            else:
                level, effect = Level.NOTE, "replace a cluster or destroy the stack"
            yield Finding(
                level,
                "existing.resource_group",
                f"With the {lock.properties.level} lock {lock.name}, Pulumi can't {effect}. To "
                f"remove the lock, have an owner run `az lock delete --ids {lock.id}`.",
            )


def _by_key(seen: list[_Seen]) -> dict[str, list[_Seen]]:
    grouped = defaultdict(list)
    for each in seen:
        grouped[each.given.key].append(each)
    return grouped


def _names(seen: list[_Seen]) -> str:
    return ", ".join(each.given.id.name for each in seen)


def _is_below(resource: str, scope: str) -> bool:
    return resource.lower().startswith(f"{scope.lower()}/")
