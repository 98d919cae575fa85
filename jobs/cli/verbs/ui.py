import argparse
import os

from jobs import settings
from jobs.cli import terminal
from jobs.cli.terminal import ExitStatus
from jobs.local._nodes.machine import LOOPBACK
from jobs.local._tracking.database import ui_command


def run(args: argparse.Namespace) -> ExitStatus:
    command = ui_command(settings.home(), args.port)
    terminal.say(f"MLflow's UI will be at http://{LOOPBACK}:{args.port}. Ctrl-C stops it.")
    os.execve(command[0], command, os.environ | {"MLFLOW_DISABLE_TELEMETRY": "true"})
