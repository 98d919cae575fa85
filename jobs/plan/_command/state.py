"""What a shell knows while `invocations` acts out its code."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from jobs.plan._command import shell
from jobs.plan._command.statuses import Status

UNKNOWN = "\0"  # No word of a real command can have this character.


@dataclass
class ShellState:
    """What one shell knows at some point in its script."""

    variables: dict[str, str]
    exported: set[str]
    arguments: Sequence[str] | None = ("bash",)  # from $0 on, or None if they aren't known
    functions: dict[str, shell.Script] = field(default_factory=dict)
    folder: str = "."
    has_other_variables: bool = False
    is_conditional: bool = False
    may_have_left: bool = False  # whether a branch before this point may have ended the script
    script: str | None = None
    text: str = ""
    line: int = 1
    status: Status = field(default_factory=Status)

    def copy(self) -> "ShellState":
        """Return a subshell, whose changes don't reach this one."""
        return replace(
            self,
            variables=dict(self.variables),
            exported=set(self.exported),
            functions=dict(self.functions),
        )

    def set(self, name: str, value: str) -> None:
        """Set a variable. In a branch that may be skipped, it may also keep its earlier value."""
        self.variables[name] = UNKNOWN if self.is_conditional else value

    def forget_variables(self) -> None:
        """Account for shell code that we can't read, and that may have set any variable."""
        self.variables = dict.fromkeys(self.variables, UNKNOWN)
        self.has_other_variables = True
