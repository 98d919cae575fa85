"""Open a project in the same way for its survey and for each of its steps."""

from __future__ import annotations

import argparse
import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from kedro.config import MissingConfigException
from kedro.framework.hooks import hook_impl
from kedro.framework.project import settings
from kedro.framework.session import KedroSession
from kedro.framework.startup import bootstrap_project
from omegaconf import OmegaConf

_PATH_KEYS = ("filepath", "path")


def session_parser() -> argparse.ArgumentParser:
    """Return a parser for the options that choose a pipeline, an environment and parameters."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--pipeline", required=True)
    parser.add_argument("--env", required=True)
    parser.add_argument("--params", action="append", default=[])
    return parser


def param_pairs(given: Iterable[str]) -> list[str]:
    """Split values of `--params`, such as `a.b=1,c=2`, into `KEY=VALUE` pairs as Kedro does.

    A comma that no `KEY=` follows is part of a value.
    """
    pairs = [pair.strip() for text in given for pair in re.split(r",(?=\s*[\w.-]+\s*=)", text)]
    for pair in pairs:
        if not re.match(r"[\w.-]+\s*=", pair):
            raise ValueError(f"'{pair}' in --params has no value. Write KEY=VALUE,KEY=VALUE")
    return [re.sub(r"\s*=\s*", "=", pair, count=1) for pair in pairs]


class _FillMissingCredentials:
    """A hook that gives an empty value to each credential that is named but not defined.

    Credentials seldom reach a node, and Kedro would refuse the whole catalogue if one entry's were
    missing.
    """

    @hook_impl(trylast=True)
    def after_context_created(self, context: Any) -> None:
        loader, given = context.config_loader, {}
        with contextlib.suppress(MissingConfigException):
            given = loader["credentials"]
        loader["credentials"] = {name: {} for name in _credential_names(loader["catalog"])} | given


def _credential_names(config: Mapping[str, Any]) -> Iterator[str]:
    """Yield the value of each `credentials` key, at any depth."""
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from _credential_names(value)
        elif key == "credentials":
            yield value


@contextlib.contextmanager
def open_session(project: Path, args: argparse.Namespace, *hooks: object) -> Iterator[KedroSession]:
    """Open a Kedro session with the chosen environment and parameters, and with `hooks` added."""
    bootstrap_project(project)
    own_hooks = settings.HOOKS
    settings.HOOKS = (*own_hooks, *hooks, _FillMissingCredentials())
    params: Any = OmegaConf.to_container(OmegaConf.from_dotlist(param_pairs(args.params)))
    session = KedroSession.create(project, save_on_close=False, env=args.env, runtime_params=params)
    settings.HOOKS = own_hooks
    with session:
        yield session


def base_name(dataset: str) -> str:
    """Return a data set's name without its transcoding suffix.

    `table@pandas` and `table@spark` are two views of the one file `table`.
    """
    return dataset.partition("@")[0]


def local_path_key(config: Mapping[str, Any]) -> str | None:
    """Return the key of a catalogue entry that names a path on this machine, if it has one."""
    paths = {key: config[key] for key in _PATH_KEYS if isinstance(config.get(key), str)}
    return next((key for key, path in paths.items() if Path(path).is_absolute()), None)


def catalogue_entry(catalog: Any, name: str) -> dict[str, Any] | None:
    """Return a data set's configuration, or None if Kedro would keep it in memory."""
    if name not in catalog:
        return None
    config = dict(catalog.config_resolver.resolve_pattern(name))
    if str(config.get("type")).endswith("CachedDataset"):  # no cache outlives a step
        config = {**config["dataset"], "versioned": config.get("versioned", False)}
    return None if str(config.get("type")).endswith("MemoryDataset") else config
