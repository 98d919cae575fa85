"""Microsoft's example jobs, which come without their code, data and build contexts."""

import csv


def command_examples(project, conformance_dir):
    source = conformance_dir / "azureml-examples"
    examples = project.folder / "cli" / "jobs"
    for file in source.rglob("*.y*ml"):
        project.write(examples / file.relative_to(source), file.read_bytes())
    with (source / "jobs.tsv").open() as listing:
        rows = list(csv.DictReader(listing, delimiter="\t"))
    files = [examples / row["file"] for row in rows if row["type"] == "command"]
    assert len(files) == 27
    project.write("cli/assets/model/mlflow-model/MLmodel", "flavors: {}")
    project.write(examples / "deepspeed/deepspeed-training/docker-context/Dockerfile", "FROM x")
    for file in files:
        project.write(file.parent / "src" / "main.py")
    return files
