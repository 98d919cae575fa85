"""Run the container tool that this machine has."""

import os
import re
import shutil
import subprocess
import tempfile
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from jobs.findings import refusal
from jobs.image._logins import Login as Login
from jobs.image._logins import private_login
from jobs.progress import Progress
from jobs.spec.job import Build

BUILDERS = ("docker", "podman", "buildah")
RUNNERS = ("docker", "podman")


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

    def check_login(self, login: Login) -> None:
        """Refuse unless the tool can log in to the registry. The user's logins stay as they are."""
        # Given no user, Podman and buildah try the login that they have, and store nothing.
        command, password = [self.program, "login", login.server], ""
        if self.program == "docker":
            command += [f"--username={login.user}", "--password-stdin"]
            password = login.password
        with private_login(self.program, login) as variables:
            done = subprocess.run(
                command,
                env=os.environ | variables,
                input=password,
                capture_output=True,
                errors="replace",
            )
        if done.returncode:
            # The other two say only that they wanted to ask for another login.
            cause = f" ({' '.join(done.stderr.split())})" if self.program == "docker" else ""
            raise refusal(
                "",
                f"{self.program} can't log in to {login.server}{cause}. Check that it can reach "
                "the registry and trusts its certificate, and that you may push to it, which takes "
                "the role AcrPush.",
            )

    def push(self, tag: str, target: str, login: Login, progress: Progress) -> str:
        """Push a local image to a registry as `target`, and return its digest."""
        self._run(["tag", tag, target], progress)
        with private_login(self.program, login) as variables, tempfile.TemporaryDirectory() as work:
            if self.program != "docker":
                file = Path(work, "digest")
                self._run(["push", f"--digestfile={file}", target], progress, variables)
                return file.read_text().strip()
            lines = self._run(["push", target], progress, variables)
        digest = re.search(r"digest: (sha256:\w+)", "\n".join(lines))
        if not digest:
            raise refusal(
                "docker push",
                "It didn't name the image's digest. If this `docker` is Podman, set "
                "AMLSTACK_CONTAINER_TOOL=podman.",
            )
        return digest[1]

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
            try:
                for line in process.stdout or ():
                    last.append(line.rstrip())
                    progress.say(f"  {last[-1]}")
            except BaseException:
                process.terminate()  # Leaving the block waits for the tool.
                raise
        if process.returncode:
            raise refusal(
                f"{self.program} {arguments[0]}",
                f"It failed with exit code {process.returncode}. The lines above say why.",
            )
        return list(last)
