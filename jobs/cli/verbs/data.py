import argparse

from jobs.cli import terminal
from jobs.cli.progress import TerminalProgress
from jobs.cli.stacks import open_azure
from jobs.cli.terminal import ExitStatus
from jobs.data.packing import pack_images
from jobs.findings import refusal


def run(args: argparse.Namespace) -> ExitStatus:
    if args.action == "push":
        _push(args)
    else:
        _pack(args)
    return ExitStatus.OK


def _push(args: argparse.Namespace) -> None:
    backend = open_azure(args)
    assets = [backend.assets.named(name) for name in args.assets or backend.assets.declared]
    results = []
    for asset in assets:
        uploaded = backend.stage(asset)
        results.append({"asset": str(asset), "path": asset.declared.path, "uploaded": uploaded})
        if not args.json:
            terminal.print_result(f"{asset}: {'uploaded' if uploaded else 'already there'}")
    if args.json:
        terminal.print_json({"assets": results})


def _pack(args: argparse.Namespace) -> None:
    if not args.source.exists():
        raise refusal(str(args.source), "There is no such folder or archive. Check the path.")
    if args.target.exists() or args.target.resolve().is_relative_to(args.source.resolve()):
        raise refusal(str(args.target), "Name a new folder, outside the images.")
    count = pack_images(args.source, args.target, str(args.source), TerminalProgress())
    if args.json:
        terminal.print_json({"dir": str(args.target.resolve()), "images": count})
    else:
        terminal.print_result(str(args.target))
