"""A monthly budget. It sends alerts, and stops nothing."""

from dataclasses import dataclass
from datetime import UTC, datetime

from pulumi import Input, ResourceOptions
from pulumi_azure_native import consumption

from infra.components.base import Component
from infra.config import BudgetConfig


@dataclass(frozen=True)
class BudgetArgs:
    scope: Input[str]
    budget_name: Input[str]
    config: BudgetConfig


class Budget(Component):
    """Emails an alert at each chosen share of the amount, and when the forecast reaches it all."""

    def __init__(self, name: str, args: BudgetArgs, opts: ResourceOptions | None = None) -> None:
        super().__init__("Budget", name, opts)
        alerts = [("Actual", percent) for percent in args.config.alert_percents]
        self.budget = consumption.Budget(
            name,
            scope=args.scope,
            budget_name=args.budget_name,
            amount=args.config.amount,
            category="Cost",
            time_grain="Monthly",
            time_period=consumption.BudgetTimePeriodArgs(
                start_date=f"{datetime.now(UTC):%Y-%m}-01T00:00:00Z"
            ),
            notifications={
                f"{kind}-{percent}": consumption.NotificationArgs(
                    enabled=True,
                    operator="GreaterThanOrEqualTo",
                    threshold=percent,
                    threshold_type=kind,
                    contact_emails=args.config.emails,
                )
                for kind, percent in [*alerts, ("Forecasted", 100)]
            },
            # It must start in the month that it is made in, and then stay as it is.
            opts=self.child(ignore_changes=["timePeriod"]),
        )
        self.register_outputs({"budget_id": self.budget.id})
