"""Run the container tool that this machine has."""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
from base64 import b64encode
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from jobs.findings import refusal
from jobs.progress import Progress
from jobs.spec.job import Build

BUILDERS = ("docker", "podman", "buildah")
RUNNERS = ("docker", "podman")


@dataclass(frozen=True)
class Login:
    """The credentials for a container registry."""

    server: str
    user: str
    password: str


@dataclass(frozen=True)
class Engine:
    """Docker, Podman or buildah, which is run through its command line."""

    program: str

    @classmethod
    def find(cls, choices: Sequence[str]) -> Self:
        """Return the first of these tools that works, or the one in AMLSTACK_CONTAINER_TOOL."""
        wanted = os.environ.get("AMLSTACK_CONTAINER_TOOL")
        for program in [wanted] if wanted else choices:
            # Docker's client is often there without its engine.
            if program in choices and shutil.which(program) and cls(program)._succeeds("info"):
                return cls(program)
        raise refusal(
            "AMLSTACK_CONTAINER_TOOL" if wanted else "",
            f"This needs a working {' or '.join(choices)}. Install or start one.",
        )

    def has(self, image: str) -> bool:
        """Return whether an image is on this machine."""
        return self._succeeds("inspect", "--type=image", image)

    def build(self, build: Build, tag: str, progress: Progress) -> None:
        """Build and tag an image for Azure's nodes, which are linux/amd64."""
        dockerfile = Path(build.path, build.dockerfile_path)
        arguments = ["build", "--platform=linux/amd64", f"--file={dockerfile}", f"--tag={tag}"]
        if self.program != "docker":
            arguments += ["--format=docker", "--layers"]  # The OCI format drops SHELL.
        self._run([*arguments, build.path], progress)

    def push(self, tag: str, target: str, login: Login, progress: Progress) -> str:
        """Push a local image to a registry as `target`, and return its digest."""
        self._run(["tag", tag, target], progress)
        with self._logged_in(login) as (folder, env):
            if self.program != "docker":
                digest = folder / "digest"
                self._run(["push", f"--digestfile={digest}", target], progress, env)
                return digest.read_text().strip()
            lines = self._run(["push", target], progress, env)
            return next(
                word for word in reversed(" ".join(lines).split()) if word.startswith("sha256:")
            )

    def remove_containers(self, label: str) -> None:
        """Stop and remove every container that has this label."""
        listed = subprocess.run(
            [self.program, "ps", "--all", "--quiet", f"--filter=label={label}"],
            capture_output=True,
            text=True,
        )
        containers = listed.stdout.split()
        if containers:
            self._succeeds("rm", "--force", *containers)

    @contextlib.contextmanager
    def _logged_in(self, login: Login) -> Iterator[tuple[Path, dict[str, str]]]:
        """Log in for one block, and yield a scratch folder and the variables for the tool.

        The token is in no argument, and no file keeps it afterwards.
        """
        if self.program == "docker":
            # Another DOCKER_CONFIG would also hide which engine the user's client talks to.
            command = [
                "docker",
                "login",
                login.server,
                f"--username={login.user}",
                "--password-stdin",
            ]
            subprocess.run(command, input=login.password, text=True, capture_output=True)
            try:
                yield Path(), {}
            finally:
                self._succeeds("logout", login.server)
            return
        with tempfile.TemporaryDirectory() as private:
            secret = b64encode(f"{login.user}:{login.password}".encode()).decode()
            file = Path(private, "auth.json")
            file.write_text(json.dumps({"auths": {login.server: {"auth": secret}}}))
            yield Path(private), {"REGISTRY_AUTH_FILE": str(file)}

    def _succeeds(self, *arguments: str) -> bool:
        return subprocess.run([self.program, *arguments], capture_output=True).returncode == 0

    def _run(
        self, arguments: list[str], progress: Progress, env: dict[str, str] | None = None
    ) -> list[str]:
        """Run the tool, pass its output to `progress`, and return the last lines of it."""
        last: deque[str] = deque(maxlen=5)
        with subprocess.Popen(
            [self.program, *arguments],
            env=os.environ | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        ) as process:
            for line in process.stdout or ():
                last.append(line.rstrip())
                progress.say(f"  {last[-1]}")
        if process.returncode:
            raise refusal(
                f"{self.program} {arguments[0]}",
                f"It failed with exit code {process.returncode}. The lines above say why.",
            )
        return list(last)
