"""Write a small project: a Pulumi program with its stacks, an image, a job and a script."""

import importlib.metadata
import json
import os
import re
from pathlib import Path

from jobs.findings import Findings
from jobs.shipped import IMAGE_FOLDER, PACKAGES_FOLDER, PROJECT_FOLDER, STARTER_FOLDER
from jobs.spec.job import experiment_named_after

# Any repository may have these, and its own will do.
_COMMON = (".gitignore", "README.md", "requirements.txt")


def write_project(folder: Path, findings: Findings, *, github: bool) -> list[str]:
    """Write the project's files, and return their names.

    It writes nothing if that would replace a file of the user's.
    """
    files = _project_files(experiment_named_after(folder.resolve()))
    program = folder / "__main__.py"
    if github and program.is_file() and b"infra.components.platform" in program.read_bytes():
        files = {}  # the project was written before, and may have been edited since
    files |= _github_files() if github else {}
    present = [name for name in files if os.path.lexists(folder / name)]
    for name in present:
        _check_clash(folder / name, files[name], findings)
    for parent in sorted({each for name in files for each in (folder / name).parents}):
        if os.path.lexists(parent) and not parent.is_dir():
            findings.refuse(str(parent), "This must be a folder. Move it aside, or name another.")
    findings.raise_if_refused()
    if (folder / "infra" / "__init__.py").exists():
        findings.warn(
            str(folder / "infra"),
            "Pulumi would import this in place of amlstack's `infra`. Keep the project in a "
            "folder of its own.",
        )
    missing = [name for name in sorted(files) if name not in present]
    for name in missing:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(files[name].encode())
    return missing


def _check_clash(file: Path, ours: str, findings: Findings) -> None:
    """Report a file that exists with other content than we would write."""
    if file.is_file() and file.read_bytes() == ours.encode():
        return
    if file.name not in _COMMON:
        findings.refuse(str(file), "It exists. Move it aside, or name another folder.")
    elif file.name == "README.md":
        findings.note(str(file), "This file exists, and is left as it is.")
    else:
        findings.note(
            str(file),
            f"This file exists, and is left as it is. It should have: "
            f"{', '.join(ours.splitlines())}",
        )


def _project_files(name: str) -> dict[str, str]:
    """Return the text of each file, for a Pulumi project of this name.

    With our name, two projects would share the state of their `dev` stacks.
    """
    files = {
        file.name: re.sub(
            r"(?m)^name: amlstack$|\bamlstack:(?=\w)",
            lambda match: f"{name}:" if match[0][-1] == ":" else f'name: "{name}"',
            _read(file),
        )
        for file in (*PROJECT_FOLDER.glob("Pulumi*.yaml"), PROJECT_FOLDER / "__main__.py")
    }
    files |= {
        f"docker/{file.name}": _read(file) for file in IMAGE_FOLDER.iterdir() if file.is_file()
    }
    files |= {
        each: _read(STARTER_FOLDER / each) for each in ("README.md", "job.yml", "src/train.py")
    }
    files["job.yml"] = files["job.yml"].replace("name: starter", f'name: "{name}"')
    return files | {".gitignore": ".amlstack/\n.venv/\n", "requirements.txt": f"{_requirement()}\n"}


def _github_files() -> dict[str, str]:
    pack = PACKAGES_FOLDER / "infra" / "policy"
    return {
        ".github/workflows/amlstack.yml": _read(STARTER_FOLDER / "workflow.yml"),
        "policy/__main__.py": _read(STARTER_FOLDER / "policy.py"),
        **{
            f"policy/{name}": _read(pack / name)
            for name in ("PulumiPolicy.yaml", "requirements.txt")
        },
    }


def _read(file: Path) -> str:
    return file.read_text(encoding="utf-8")


def _requirement() -> str:
    """Return the requirement for this very amlstack. A bare name could fetch a stranger's."""
    installed = importlib.metadata.distribution("amlstack")
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    if not origin:
        return f"amlstack=={installed.version}"
    url = re.sub(r"(?<=://)(?!git@)[^/@]+@|\?.*", "", origin["url"])  # either may be a token
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    return f"amlstack @ {url}"
