"""`amlstack completion`"""

import argparse

from argcomplete.shell_integration import shellcode

from jobs.cli import terminal
from jobs.cli.terminal import ExitStatus


def run(args: argparse.Namespace) -> ExitStatus:
    terminal.print_result(shellcode(["amlstack"], shell=args.shell))
    return ExitStatus.OK
