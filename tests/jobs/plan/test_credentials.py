"""Tools' credential files stay out of snapshots and build contexts, and in data."""

import re
from pathlib import Path

from jobs.findings import Findings
from jobs.plan._files.tree import select_files

CREDENTIALS = """
    .aws/credentials .aws/config .aws/sso/cache/a.json .boto .s3cfg .oci/config rclone.conf
    .config/gcloud/credentials.db application_default_credentials.json credentials.json
    client_secret_1.apps.json .kube/config kubeconfig dev.kubeconfig .docker/config.json
    .terraform.d/credentials.tfrc.json terraform.tfstate .vault-token .config/gh/hosts.yml
    .pypirc .npmrc web/.npmrc .cargo/credentials.toml .config/pypoetry/auth.toml _netrc .pgpass
    kaggle.json Kaggle/KAGGLE.JSON .kaggle/access_token .dvc/config.local .databrickscfg
    .cache/huggingface/token .huggingface/token .mlflow/credentials .comet.config clearml.conf
    .ngc/config .modal.toml .streamlit/secrets.toml .env-prod .env_local
    .aws/credentials.bak .kube/config-prod kubeconfig.yml kaggle(1).json local.settings.json
    msal_token_cache.bin service_principal_entries.json .config/enroot/.credentials .cdsapirc
    .snowsql/config .runpod/config.toml .lambda_cloud/lambda_keys .config/vastai/vast_api_key
    .dlt/secrets.toml
    """.split()  # noqa: SIM905
ORDINARY = """
    config config.json config.local token token.json tokenizer.json credentials.py kaggle.py
    my_kaggle.json aws/config docker/config.json .docker/Dockerfile .dvc/config env.py
    .environment.yml env-prod.yml pkg/kubeconfig/__init__.py pkg/credentials/__init__.py
    huggingface/token.py gcloud/deploy.sh .streamlit/config.toml .cargo/config.toml
    msal_token_cache.py service_principal_entries.py kaggle_scores.json
    """.split()  # noqa: SIM905


def selected(folder):
    findings = Findings()
    return sorted(select_files(folder, "", findings)), " ".join(map(str, findings))


def test_each_credential_file_is_left_out_with_a_note_unless_it_is_asked_for(project):
    for number, name in enumerate(CREDENTIALS):
        code = project.folder / str(number)
        project.write(f"{number}/{name}", "x")
        files, said = selected(code)
        assert files == [], name
        left_out = re.search(r"note: Left out of the snapshot as secret: (\S+)\. To upload", said)[
            1
        ]
        assert Path(name).is_relative_to(left_out)
        project.write(f"{number}/.amlignore", f"!{left_out}")
        assert selected(code) == (sorted([".amlignore", name]), "")


def test_ordinary_files_with_similar_names_stay(project):
    for name in ORDINARY:
        project.write(name, "x")
    assert selected(project.folder) == (sorted(ORDINARY), "")


def test_a_package_managers_settings_are_secret_only_with_a_login(project):
    project.write("plain/pip.conf", "index-url = https://host.invalid/simple  # me@host.invalid")
    project.write("plain/.condarc", "channels: ['https://me:${TOKEN}@host.invalid/a']")
    project.write("login/pip.conf", "index-url = https://me:abc@host.invalid/simple")
    project.write("login/.condarc", "channels: [https://host.invalid/t/me-0123-4567/a]")
    project.write("login/.yarnrc.yml", 'npmAuthToken: "abc"')
    assert selected(project.folder)[0] == ["plain/.condarc", "plain/pip.conf"]


def test_a_link_does_not_disguise_a_credential_file(project):
    project.write("home/.aws/credentials", "x")
    project.write("src/train.py")
    Path("src/cloud").symlink_to("../home/.aws")
    Path("src/keys.ini").symlink_to("../home/.aws/credentials")
    files, said = selected(project.folder / "src")
    assert files == ["train.py"]
    assert "cloud/credentials, keys.ini." in said


def test_a_build_context_loses_them_and_data_keeps_them(project):
    project.write("job.yml", "command: ls\nenvironment: {build: {path: i}}\ninputs: {d: {path: d}}")
    project.write("i/Dockerfile", "FROM a")
    project.write("d/a.csv")
    names = [".aws/credentials", ".env-prod", ".kube/config", ".npmrc", ".pypirc", "kaggle.json"]
    versions = set()
    for name in names:
        project.write(f"i/{name}", "x")
        project.write(f"d/{name}", "x")
        plan = project.plan()
        versions.add(plan.versions.data["d"])
    assert [file.name for file in Path(plan.job.environment.build.path).iterdir()] == ["Dockerfile"]
    assert len(versions) == len(names)
    (note,) = project.findings()
    assert ", ".join(names) in note
