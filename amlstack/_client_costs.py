"""The client's method for what jobs cost."""

from datetime import UTC, datetime

from amlstack._client_base import ClientBase
from amlstack._reporting import refusing_file_errors
from jobs._costs import Month, MonthlyCost
from jobs.findings import Findings


class CostMethods(ClientBase):
    """Estimates what jobs cost at list price."""

    @refusing_file_errors()
    def cost(self, month: str | None = None) -> MonthlyCost:
        """Estimate what a month's jobs cost at list price, by experiment, cluster and job.

        `month` is written as "2026-11", and is by default the current one in UTC. The estimate is
        in US dollars, and leaves out idle nodes, start-up, storage, discounts and regional prices.
        Its `not_priced` lists the jobs that have no price. For one job, use `get(name).cost`.
        """
        chosen = Month.named(None if month is None else str(month), datetime.now(UTC))
        findings = Findings()
        if self.is_local:
            findings.note(
                "",
                "Local jobs cost nothing. For jobs on Azure, name a stack, as in --stack dev, or a "
                "workspace, with -g GROUP -w WORKSPACE.",
            )
            cost = MonthlyCost(stack="local", month=chosen.name)
        else:
            cost = self._stack.azure_backend(self._report).monthly_cost(chosen, findings)
        self._report(findings)
        return cost
