import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobs.spec.overrides import parse_override


@pytest.fixture(autouse=True)
def job(project):
    project.write("jobs-here/data/a")
    project.write("other data/b")
    project.job("""
        command: echo ${{inputs.epochs}} ${{inputs.data}} $[[--tag ${{inputs.tag}}]]
        inputs:
          epochs: 1
          data: {type: uri_folder, path: jobs-here/data}
        resources: {locations: [eastus]}
        limits: {timeout: 5}
    """)


def test_keys_are_spelt_as_in_az(project):
    job = project.plan(
        "inputs.epochs=a=b",
        'inputs.tag={"a": 1}',
        "tags.git.note=1.10",
        "resources.locations[0]=westus",
        "distribution={type: pytorch, process_count_per_instance: 2}",
        "limits.timeout=null",
        "display_name=[draft]",
    ).job
    assert (job.inputs["epochs"], job.inputs["tag"]) == ("a=b", '{"a": 1}')
    assert job.tags == {"git.note": "1.10"}
    assert job.resources.to_data() == {"locations": ["westus"]}
    assert (job.processes_per_node, job.limits.timeout, job.display_name) == (2, None, "[draft]")


@pytest.mark.parametrize("key", ["inputs.data.path", "inputs.data"])
def test_a_path_starts_from_the_shell(project, monkeypatch, key):
    monkeypatch.chdir(project.folder / "jobs-here")
    data = project.plan(f"{key}=../other data", job="../job.yml").job.inputs["data"]
    assert (data.type, data.path) == ("uri_folder", str(project.folder / "other data"))


@pytest.mark.parametrize(
    ("pair", "finding"),
    [
        ("inputs.epoch=3", "--set inputs.epoch: error: The command doesn't use an input 'epoch'"),
        (
            "input.epochs=3",
            "--set input.epochs: error: Unknown key 'input'. Did you mean 'inputs'?",
        ),
        ("epochs=3", "--set epochs: error: Unknown key 'epochs'. Did you mean 'inputs.epochs'?"),
        ("inputs.tagg=3", "--set inputs.tagg: error: "),
        ("resources.instance_count=0", "--set resources.instance_count: error: "),
        ("inputs.data.path=gone", "--set inputs.data.path: error: "),
        ("resources.locations[1]=x", "--set resources.locations[1]: error: "),
        ("inputs.epochs=\udcff", "--set inputs.epochs: error: The value isn't UTF-8"),
        ("epochs", "--set: error: 'epochs' has no value"),
        ("a..b=1", "--set: error: 'a..b' isn't a valid key"),
        ("a." * 40 + "a=1", "--set: error: A key is nested"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_mistake_names_the_flag(project, pair, finding):
    (found,) = project.findings(pair)
    assert found.startswith(finding)


@given(st.lists(st.from_regex(r"[a-z_]{1,5}x", fullmatch=True), min_size=1, max_size=4), st.text())
def test_the_value_is_all_that_follows_the_first_equals_sign(keys, value):
    assert parse_override(f"{'.'.join(keys)}={value}") == (tuple(keys), value)


SECTIONS = ["inputs", "outputs", "environment", "resources", "tags", "distribution", "command"]
KEYS = [*SECTIONS, "data", "path", "type", "value", "build", "conda_file", "locations[0]", "x"]
VALUES = ["", "null", "1", "x", ".", "[]", "{}", "[[1]]", "{a: {b: }}", "{path: }", "{", "file:."]


@given(
    st.lists(
        st.tuples(
            st.sampled_from(SECTIONS),
            st.lists(st.sampled_from(KEYS), max_size=3),
            st.sampled_from(VALUES),
        ),
        max_size=3,
    )
)
def test_any_override_gives_findings_and_never_an_exception(project, changes):
    pairs = [f"{'.'.join([section, *keys])}={value}" for section, keys, value in changes]
    assert all(
        finding.startswith(("--set", "job.yml", str(project.folder)))
        for finding in project.findings(*pairs)
    )
