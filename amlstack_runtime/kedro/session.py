"""Open a project in the same way for its survey and for each of its steps."""

from __future__ import annotations

import argparse
import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from kedro.framework.project import settings
from kedro.framework.session import KedroSession
from kedro.framework.startup import bootstrap_project
from omegaconf import OmegaConf

_PATH_KEYS = ("filepath", "path")


def session_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--pipeline", required=True)
    parser.add_argument("--env", required=True)
    parser.add_argument("--params", action="append", default=[])
    return parser


def param_pairs(given: Iterable[str]) -> list[str]:
    """`a.b=1,c=2`, as for `kedro run`. A comma that no `KEY=` follows is part of a value."""
    pairs = [pair.strip() for text in given for pair in re.split(r",(?=\s*[\w.-]+\s*=)", text)]
    for pair in pairs:
        if not re.match(r"[\w.-]+\s*=", pair):
            raise ValueError(f"'{pair}' in --params has no value. Write KEY=VALUE,KEY=VALUE")
    return [re.sub(r"\s*=\s*", "=", pair, count=1) for pair in pairs]


@contextlib.contextmanager
def open_session(project: Path, args: argparse.Namespace, *hooks: object) -> Iterator[KedroSession]:
    bootstrap_project(project)
    settings.HOOKS = (*settings.HOOKS, *hooks)
    params: Any = OmegaConf.to_container(OmegaConf.from_dotlist(param_pairs(args.params)))
    session = KedroSession.create(project, save_on_close=False, env=args.env, runtime_params=params)
    with session:
        yield session


def base_name(dataset: str) -> str:
    """`table@pandas` and `table@spark` are two views of one file."""
    return dataset.partition("@")[0]


def local_path_key(config: Mapping[str, Any]) -> str | None:
    """The key of a catalogue entry that names a file or a folder on this machine."""
    paths = {key: config[key] for key in _PATH_KEYS if isinstance(config.get(key), str)}
    return next((key for key, path in paths.items() if Path(path).is_absolute()), None)


def catalogue_entry(catalog: Any, name: str) -> dict[str, Any] | None:
    """None for a data set that Kedro would keep in memory."""
    if name not in catalog:
        return None
    config = dict(catalog.config_resolver.resolve_pattern(name))
    return None if str(config.get("type")).endswith("MemoryDataset") else config
