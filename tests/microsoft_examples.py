"""Microsoft's example jobs, which come without their code, data and build contexts."""

import csv
import re

_LOCAL_PATH = re.compile(r"(?m)^\s*(code|path|conda_file): +(?!\$|\w+:|git)(\S+)")


def example_jobs(project, conformance_dir, *types):
    source = conformance_dir / "azureml-examples"
    examples = project.folder / "cli" / "jobs"
    for file in source.rglob("*.y*ml"):
        copy = project.write(examples / file.relative_to(source), file.read_bytes())
        for key, path in _LOCAL_PATH.findall(file.read_text()):
            _make_up(project, copy.parent / path, key)
    with (source / "jobs.tsv").open() as listing:
        rows = list(csv.DictReader(listing, delimiter="\t"))
    assert len(rows) == 61
    return [examples / row["file"] for row in rows if not types or row["type"] in types]


def _make_up(project, path, key):
    if path.suffix in (".csv", ".txt", ".yaml", ".yml"):
        if not path.exists():
            project.write(path.resolve(), "dependencies: [python]" if key == "conda_file" else "1")
    elif key == "code":
        for script in ("main.py", "sampleword.py", "titanic.py", "wordcount.py"):
            project.write(path.resolve() / script)
    else:
        project.write(
            path.resolve() / ("Dockerfile" if "docker" in path.name else "MLmodel"), "FROM x"
        )
