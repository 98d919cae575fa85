"""Each mistake gets one line with its place and its remedy."""

import pytest

from jobs.findings import Findings
from jobs.spec import yaml_reader
from jobs.spec._azure_only import AzureOnlyJob
from jobs.spec.validation import validate


def test_a_misspelt_key_gets_one_line(project):
    project.job("command: ls\ndistribution: {type: pytorch}\nresources:\n  instance_cout: 2")
    result = project.cli("check", "job.yml", status=2)
    assert result.stderr == (
        "job.yml:4: error: Unknown key 'resources.instance_cout'. Did you mean 'instance_count'?\n"
    )


def test_all_mistakes_come_at_once(project):
    project.job("""
        command: >-
          python train.py
          --lr ${{inputs.lr}}
          --epochs ${{inputs.epoch}}
        code: nowhere
        inputs:
          lr: 0.1
          epochs: 3
          lr: 0.2
        resources:
          instance_count: 4
        limits:
          timeout: 0
        experiment: one
    """)
    found = {finding.split(":")[1]: finding for finding in project.findings()}
    assert sorted(found, key=int) == ["4", "5", "9", "11", "13", "14"]
    assert "isn't declared. Did you mean 'epochs'?" in found["4"]
    assert "nowhere, which doesn't exist" in found["5"]
    assert "'lr' is given twice, here and on line 7" in found["9"]
    assert "4 nodes but has no distribution" in found["11"]
    assert "limits.timeout is 0. Make it 1 or more" in found["13"]
    assert "Did you mean 'experiment_name'?" in found["14"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("resources: {instance_count: 0}", "is 0. Make it 1 or more"),
        ("resources: {instance_count: -2}", "is -2. Make it 1 or more"),
        ("resources: {instance_count: two}", "Give a whole number"),
        ("resources: {instance_count: 1.5}", "Give a whole number"),
        ("resources: {instance_count: true}", "Give a whole number"),
        ("resources: {shm_size: 8GB}", "as in 8g"),
        ("resources: 2", "must be a mapping. Its keys are"),
        ("instance_count: 2", "It belongs under resources"),
        ("distribution: {type: mpi, process_count: 1}", "'process_count_per_instance'?"),
        ("Name: x", "Did you mean 'name'?"),
        ("limits: {timeout: 2h}", "whole number of seconds"),
        ("distribution: pytorch", "must be a mapping"),
        ("distribution: {type: pytoch}", "Did you mean 'pytorch'?"),
        ("distribution: {process_count_per_instance: 2}", "distribution.type is missing"),
        ("distribution: {type: pytorch, worker_count: 2}", "pytorch takes no worker_count"),
        ("distribution: {type: mpi, process_count_per_instance: 0}", "Make it 1 or more"),
        ("inputs: {learning-rate: 1}", "isn't a valid name under inputs"),
        ("inputs: {sizes: [1, 2]}", "Quote it if it is text"),
        ("inputs: {d: {type: uri_folder}}", "inputs.d.path is missing"),
        ("inputs: {d: {path: ., mode: mount}}", "Did you mean 'ro_mount'?"),
        ("inputs: {d: {path: ., optional: true}}", "Only a component's inputs have"),
        ("inputs: {d: {path: ~nobody-here/x}}", "doesn't exist"),
        (f"code: {'x' * 5000}", "doesn't exist"),
        ("outputs: {o: ./out}", "must be a mapping"),
        ("environment_variables: [A=1]", "a `name: value` line"),
        ("environment_variables: {A: [1]}", "must be a single value"),
        ("environment_variables: {A: []}", "must be a single value"),
        ("environment_variables: {A=B: 1}", "without spaces or ="),
        ("name: ../up", "Use letters, digits"),
        ("experiment_name: my run", "Use letters, digits"),
        (f"tags: {{a: {'x' * 1001}}}", "longer than the 1000"),
        ("services: {web: {prot: 1}}", "Did you mean 'port'?"),
        ("type: comand", "Did you mean 'command'?"),
        ("description: a: b", "isn't valid YAML"),
        ("description: 'open", "isn't valid YAML"),
        ('code: "C:\\Users\\me"', "in single quotes"),
        ("description: *.csv", "Quote it"),
        ("description: &a [*a]", "no complete anchor &a"),
        ("description: !!python/object:os.system x", "read as a YAML tag"),
        ('description: "\\0"', "isn't a valid character"),
        ("description: \x1b", "control character"),
        ("tags: {{a}}", "A key must be text"),
        ("\tname: x", "indented with a tab"),
        ("name:\u00a0x", "no-break space"),
        ("\u00a0\u00a0name: x", "no-break space"),
        ("```", "Markdown fence"),
    ],
    ids=lambda value: value[:40],
)
def test_a_mistake_on_line_2(project, line, message):
    project.write("job.yml", f"command: 'ls'\n{line}\nenvironment: {{image: python}}\n".encode())
    (finding,) = project.findings()
    assert finding.startswith("job.yml:2: error: ")
    assert message in finding


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no keys"),
        (b"- a\n", "holds no keys"),
        (b"command: ls\n", "environment is missing"),
        (b"environment: {image: a}\n", "command is missing"),
        (b"comand: ls\nenvironment: {image: a}\n", "Did you mean 'command'?"),
        (b"command: [ls]\nenvironment: {image: a}\n", "must be a single value"),
        (b"command: ls\nenvironment: python:3.11\n", "under `image:`"),
        (b"command: ls\nenvironment: {image: a, build: {path: .}}\n", "Keep one"),
        (b"command: ls\nenvironment: {build: {path: .}}\n", "Dockerfile, which doesn't exist"),
        (b"command: ls\nenvironment: {image: a, conda_file: c.yml}\n", "doesn't exist"),
        (b"jobs: {a: {command: ls}}\n", "environment is missing"),
        (b"command: a\n---\ncommand: b\n", "job.yml:3: error: A second document"),
        (
            "command: ls\ndescription: café\n".encode("cp1252"),
            "job.yml:2: error: This line is neither",
        ),
        (b"\xef\xbb\xbfcommand: ls\n\xe9: 1\n", "job.yml:2: error: This line is neither"),
    ],
)
def test_a_mistake_of_the_whole_file(project, content, message):
    project.write("job.yml", content)
    (finding,) = project.findings()
    assert message in finding


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("echo ${{outputs.model}}", "isn't declared. Add it under outputs"),
        ("echo ${{input.a}}", "Did you mean 'inputs'?"),
        ("echo ${{inputs.a}", "isn't a complete expression"),
        ("echo ${{a}}", "isn't a complete expression"),
        ("echo $[[--a ${{inputs.a}}", "isn't a complete expression"),
        ("echo ${{inputs.unset}}", "has no value"),
        ("echo ${inputs.a}", "isn't a complete expression"),
        ("echo {{ inputs.a }}", "isn't a complete expression"),
        (">-\n  python train.py\n    --lr 1", "job.yml:3: error: --lr starts a new line"),
        (">-\n  python train.py \\\n  --lr 1", "job.yml:3: error: The backslash before --lr"),
        ("echo ${{inputs.a}} $[[${{inputs.b}}]] ${{inputs.b-c}}", "isn't declared"),
        ("python\u00a0train.py '\u00a0'", "NO-BREAK SPACE"),
        ("python train.py \u2014lr 1", "EM DASH"),
    ],
)
def test_a_mistake_in_an_expression(project, command, message):
    project.job(f"command: {command}\ninputs: {{a: 1, unset: }}")
    (finding,) = project.findings()
    assert message in finding


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * (yaml_reader.MAX_BYTES + 1), "over 256 KiB"),
        ("a: " + "[" * 100_000, "over 32 levels"),
        ("a: [" + "1," * 100_000 + "]", "over 10,000 values"),
        (
            "a0: &a0 [x]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(20)),
            "aliases expanded",
        ),
        (f"a: &a {'x' * 100_000}\nb: [{'*a,' * 5000}]", "aliases expanded"),
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(2000)),
            "over 32 levels",
        ),
        (
            "a0: &a0 {k0: x}\n"
            + "".join(f"a{n + 1}: &a{n + 1} {{<<: *a{n}, k{n + 1}: x}}\n" for n in range(2000)),
            "over 10,000 values",
        ),
        ("a: &a {<<: *a}", "no complete anchor &a"),
    ],
    ids=[
        "size",
        "nesting",
        "values",
        "aliases",
        "aliased text",
        "aliased nesting",
        "merges",
        "recursive merge",
    ],
)
def test_limits(project, text, message):
    project.write("job.yml", text)
    (finding,) = project.findings()
    assert message in finding


def test_flags_may_start_a_line_where_the_shell_allows_it(project):
    project.job(r"""
        command: |
          python train.py \
            --lr 1
          ARGS=(
            --lr 1
          )
          case $1 in
            --help) cat <<END
          --lr sets the rate
          END
          esac
    """)
    assert project.findings() == []


def test_an_endless_file_is_refused(project):
    assert "over 256 KiB" in project.findings(job="/dev/zero")[0]


def test_a_missing_file_gets_the_nearest(project):
    project.job("command: ls")
    assert "Did you mean 'job.yml'?" in project.findings(job="job.yaml")[0]
    assert "Did you mean 'quickstart'?" in project.findings(job="quick-start")[0]


def test_risky_things_warn(project):
    project.job("""
        command: echo $[[${{inputs.epoch}}]]
        inputs: {epochs: 1}
        outputs: {model: {path: ./model}}
        distribution: {type: pytorch}
        environment_variables:
          RANK: 0
          E: ${{inputs.epochs}}
    """)
    places = [finding.split(": ")[:2] for finding in project.findings()]
    assert sorted(places) == [[f"job.yml:{line}", "warning"] for line in (1, 3, 6, 7)]


def test_an_azure_only_job_keeps_its_kind_when_its_mistake_has_no_placeholder(project):
    file = project.write("job.yml", "rest: {type: spark}\nadditional_includes: ['']\n")
    findings = Findings()
    job = validate(AzureOnlyJob, yaml_reader.read_document(file, findings), findings)
    assert job.kind == "spark"
    (finding,) = findings
    assert "additional_includes[0] is empty" in finding.message
