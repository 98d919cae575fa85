"""From the flags that `submit` and `check` share to what the planner takes."""

import argparse

from jobs.spec.load import Request


def request_of(args: argparse.Namespace, job: str) -> Request:
    return Request(
        job,
        overrides=args.overrides,
        nodes=args.nodes,
        compute=args.compute,
        requirements=args.requirements,
        kedro_pipeline=args.pipeline,
        kedro_params=args.params,
        data=args.data,
        outputs=args.outputs,
        arguments=args.arguments,
    )
