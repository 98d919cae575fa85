"""`amlstack ui`"""

import argparse
import os

from jobs.cli import terminal
from jobs.cli._client import open_client
from jobs.cli.terminal import ExitStatus


def run(args: argparse.Namespace) -> ExitStatus:
    command = open_client(args).ui_command(port=args.port)
    terminal.say(f"MLflow's UI will be at http://127.0.0.1:{args.port}. Ctrl-C stops it.")
    os.execve(command[0], command, os.environ | {"MLFLOW_DISABLE_TELEMETRY": "true"})
