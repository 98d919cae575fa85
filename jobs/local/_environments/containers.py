"""Run a rank inside the job's image."""

import os
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

from pydantic import BaseModel

from jobs.local._nodes.variables import RUNTIME_FOLDER, SITE_FOLDER

# Only a shell in the container knows the image's PYTHONPATH, in front of which our folder goes.
# As on the host, the command runs in bash if the image has it.
_SHELL = (
    'export PYTHONPATH="$1${PYTHONPATH:+:$PYTHONPATH}"; '
    'exec "$(command -v bash || echo sh)" -c "$0"'
)


class Container(BaseModel):
    """An image, and the program that runs it, such as docker or podman."""

    program: str
    image: str

    def wrap(
        self,
        command: str,
        *,
        cwd: str,
        env: Mapping[str, str],
        mounts: Iterable[tuple[Path, bool]],
        gpus: bool,
        label: str,
    ) -> tuple[str, dict[str, str]]:
        """Return the host's command and variables that run `command` in a container.

        `mounts` gives each path that the container sees, and whether it may write there.
        """
        # The host's network and shared memory let the ranks of separate containers meet.
        arguments = ["run", "--rm", "--network=host", "--ipc=host", f"--label={label}"]
        arguments += [f"--workdir={cwd}", "--entrypoint=sh", "--stop-timeout=0"]
        if self.program == "docker":  # Otherwise the outputs would belong to root.
            arguments += [
                f"--user={os.getuid()}:{os.getgid()}",
                "--env=HOME=/tmp",
                "--env=USER=job",
            ]
        if gpus:
            arguments += [
                "--gpus=all" if self.program == "docker" else "--device=nvidia.com/gpu=all"
            ]
        for path, writable in (dict(mounts) | {SITE_FOLDER: False, RUNTIME_FOLDER: False}).items():
            fields = [
                "type=bind",
                f"source={path}",
                f"target={path}",
                *([] if writable else ["readonly"]),
            ]
            # The value of --mount is one line of CSV.
            quoted = ('"{}"'.format(field.replace('"', '""')) for field in fields)
            arguments += [f"--mount={','.join(quoted)}"]
        # Variables are passed by name, so that no value shows in the list of processes. The job's
        # PATH and HOME are spelt out, as they would mislead the tool itself and aren't secret.
        spelt_out = {name: value for name, value in env.items() if name in ("HOME", "PATH")}
        arguments += [f"--env={name}={value}" for name, value in spelt_out.items()]
        passed = {name: value for name, value in env.items() if name not in spelt_out}
        arguments += [f"--env={name}" for name in passed]
        arguments += ["--", self.image, "-c", _SHELL, command, str(SITE_FOLDER)]
        line = shlex.join([self.program, *arguments])
        return f"exec {line}", dict(os.environ) | passed


def label_of(token: str) -> str:
    """Return the label by which a job's containers are found."""
    return f"amlstack.job={token}"
