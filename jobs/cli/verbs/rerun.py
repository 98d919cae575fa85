"""`amlstack rerun`"""

import argparse

from jobs.cli._client import open_client
from jobs.cli._following import show_started_job
from jobs.cli.terminal import ExitStatus


def run(args: argparse.Namespace) -> ExitStatus:
    client = open_client(args)
    job = client.rerun(
        args.name,
        resume=args.resume,
        nodes=args.nodes,
        force=args.force,
        detach=args.detach,
        preempt_after=args.preempt_after,
        preempt_on=getattr(args, "preempt_on", None),
    )
    return show_started_job(client, job, args)
