"""Imports against the job's environment: before a job goes to Azure, and after a rehearsal."""

import importlib.metadata
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from jobs.plan._packages import names
from jobs.plan._packages.comparison import compare_with_rehearsal
from jobs.plan._packages.image import Image
from jobs.shipped import IMAGE_FOLDER, builtin_names
from jobs.spec.job import Build, Environment
from tests.project import REPOSITORY

INSTALLED = Path(np.__file__).parents[1]
OUR_IMAGE = f"{{build: {{path: {IMAGE_FOLDER}}}}}"


def lacking(project, job="train.py", **flags):
    """Return the place and the package of each warning. There must be no other."""
    said = [each for each in project.findings(job=job, **flags) if ": note: " not in each]
    found = [re.match(r"(.*): warning: The job imports ([\w.]+),", each) for each in said]
    assert all(found), said
    return [f"{each[1]} {each[2]}" for each in found]


def job_file(project, command, environment=OUR_IMAGE):
    project.write("job.yml", f"code: .\nenvironment: {environment}\ncommand: >-\n  {command}\n")
    return "job.yml"


def test_a_missing_package_is_named_once_with_its_place_and_what_to_install(project):
    project.write("train.py", "import os, torch\nfrom skimage import io\nimport skimage.color")
    assert project.findings(job="train.py")[-1] == (
        "train.py:2: warning: The job imports skimage, which its image doesn't have. Add "
        "scikit-image to the project's requirements or to the image's Dockerfile."
    )
    assert lacking(project) == ["train.py:2 skimage"]


@pytest.mark.parametrize(
    "code",
    [
        "if __name__ == '__main__':\n    import absent",
        "def main():\n    import absent\nif __name__ == '__main__':\n    sys.exit(main())",
        "try:\n    import absent\nexcept KeyError:\n    pass",
        "try:\n    import absent\nexcept ImportError:\n    sys.exit('Install it.')",
        "'Get it with pip install absent.'\nimport absent\nmain()",
        "class Model:\n    import absent",
        "with open('a'):\n    import absent",
        "if not ready: sys.exit(2)\nimport absent",
        "\ufeff# é\r\nimport absent\r\n",
    ],
)
def test_an_import_that_surely_runs_warns(project, code):
    project.write("train.py", code.encode())
    assert lacking(project) == ["train.py:2 absent"]


@pytest.mark.parametrize(
    "code",
    [
        "try:\n    import absent\nexcept (OSError, ImportError):\n    import absent_too",
        "try:\n    import absent\nexcept:\n    pass\nelse:\n    import absent_too",
        "with contextlib.suppress(ModuleNotFoundError):\n    import absent",
        "if TYPE_CHECKING:\n    import absent",
        "if args.plot:\n    import absent",
        "def plot():\n    import absent\nif args.plot:\n    plot()",
        "def main():\n    if not args.plot:\n        return\n    import absent\nmain()",
        "def rows():\n    import absent\n    yield 1\nrows()",
        "if args.quick:\n    sys.exit()\nimport absent",
        "subprocess.run([sys.executable, '-m', 'pip', 'install', 'absent'])\nimport absent",
        "sys.path.append(args.library)\nimport absent",
        "import cv2, PIL.Image, yaml, mlflow, torchaudio, IPython, tomllib, distutils",
        "import azureml.mlflow, google.protobuf\nfrom azure.storage import blob",
        "import amlstack_runtime.checkpoints",
        "import absent\nthis is no Python at all",
        "import absent\0",
        "x = " + "(" * 5000,
    ],
    ids=range(17),
)
def test_optional_imports_and_what_the_image_has_are_silent(project, code):
    project.write("train.py", code)
    assert lacking(project) == []


def test_only_the_code_that_the_job_reaches_counts(project):
    project.write("pyproject.toml")
    project.write("train.py", "import helper\nfrom mine.models import net")
    project.write("helper.py", "import train\nif __name__ == '__main__':\n    import unused")
    project.write("src/mine/__init__.py", "from . import data")
    project.write("src/mine/data.py", "import sklearn")
    project.write("src/mine/models/net.py", "from ..layers import *")
    project.write("src/mine/layers.py", "import os\nimport scipy")
    project.write("src/mine/sklearn.py")
    for unreached in ("tests/test_it.py", "plot.py", "src/mine/serve.py"):
        project.write(unreached, "import unused")
    assert sorted(lacking(project)) == ["src/mine/data.py:1 sklearn", "src/mine/layers.py:2 scipy"]


@pytest.mark.parametrize(
    "first", ["git clone https://h.invalid/made", "protoc --python_out=. made.proto", "unzip a.zip"]
)
def test_an_earlier_program_may_bring_a_module(project, first):
    project.write("train.py", "import made, skimage")
    job = job_file(project, f"{first} && python train.py")
    assert lacking(project, job) == ["train.py:1 skimage"]


def test_a_module_that_the_command_misnames_has_one_warning(project):
    project.write("src/train.py")
    found = project.findings("code=src", job=job_file(project, "python -m src.train"))
    assert ["so write `-m train`" in each for each in found if ": warning: " in each] == [True]


def test_an_import_of_an_ignored_file_names_it(project):
    project.write(".gitignore", "data/\ntimm/\nlocal.py")
    project.write("train.py", "from data.rows import a, b\nimport mine, timm")
    project.write("mine/__init__.py", "from .data import images\nif fast: from . import local")
    for ignored in ("data/rows.py", "mine/data/images.py", "mine/local.py", "timm/__init__.py"):
        project.write(ignored)
    found = [each for each in project.findings(job="train.py") if ": warning: " in each]
    assert [each.partition(", which an ignore file leaves out")[0] for each in found] == [
        "train.py:1: warning: The job imports data/rows.py",
        "mine/__init__.py:1: warning: The job imports mine/data/images.py",
    ]


def test_a_package_in_a_folder_that_python_doesn_t_search_is_pointed_out(project):
    project.write("train.py", "import mine")
    project.write("lib/mine/__init__.py")
    assert (
        "the module in lib/, put that folder on PYTHONPATH" in project.findings(job="train.py")[-1]
    )


def test_a_namespace_is_told_apart_and_amlstack_is_on_no_node(project):
    project.write("train.py", "from azureml.core import Run\nfrom azure.ai import ml")
    assert lacking(project) == ["train.py:1 azureml.core", "train.py:2 azure.ai.ml"]
    project.write("train.py", "import amlstack")
    assert "amlstack isn't installed on a node" in project.findings(job="train.py")[-1]


@pytest.mark.parametrize(
    ("requirements", "missing"),
    [
        ("Scikit_Image", ["sklearn"]),  # It brings scipy.
        ("scikit-image\nscikit-learn==1.0", []),
        ("einops\nopencv-python\ntorch", ["skimage", "scipy", "sklearn"]),
        ("scikit-learn; sys_platform == 'win32'", ["skimage", "scipy", "sklearn"]),
        ("not-installed-here", []),  # It may bring anything.
        ("git+https://h.invalid/o/unnamed.git", []),
    ],
)
def test_requirements_count_with_what_they_bring(project, requirements, missing):
    project.write("train.py", "import skimage, scipy, sklearn")
    project.write("requirements.txt", requirements)
    assert lacking(project) == [f"train.py:1 {name}" for name in missing]


@pytest.mark.parametrize(
    ("command", "warns"),
    [
        ("python -u code/a.py --config code/b.py", True),
        ("cd code && torchrun --nproc-per-node 1 a.py", True),
        ("python -m torch.distributed.run -m code.a", True),
        ("bash -c 'A=1 python code/a.py'", True),
        ("bash run.sh", True),
        ("pip install -q einops && python code/a.py", True),
        ("python -m pip install -U scikit-image && python code/a.py", False),
        ("pip install -r more.txt; python code/a.py", False),
        ("pip install -e . && python code/a.py", False),
        ("source /opt/env/bin/activate && python code/a.py", False),
        ("uv run python code/a.py", False),
        ("cat code/a.py", False),
        ("python tools/format --file code/a.py", False),
        ("export PATH=/opt/conda/bin:$PATH; python code/a.py", False),
        ("export PATH=/usr/local/cuda/bin:$PATH; python code/a.py", True),
        ("S=code/a.py; python $S", True),
        ("pushd code; python a.py; popd", True),
        ('if [ -n "$PLOT" ]; then python code/a.py; fi', False),
        ("PIP='pip install'; $PIP scikit-image && python code/a.py", False),
        ("python setup.py develop && python code/a.py", False),
    ],
)
def test_the_command_says_what_runs_and_may_install_more(project, command, warns):
    project.write("code/a.py", "import skimage")
    project.write("code/b.py", "import unused")
    project.write("setup.py")
    project.write("tools/format")
    project.write("run.sh", "set -e\npython code/a.py")
    project.write("more.txt", "scikit-image")
    assert lacking(project, job_file(project, command)) == ["code/a.py:1 skimage"] * warns


@pytest.mark.parametrize(
    ("added", "warns"),
    [
        ("", True),
        ("RUN apt-get update && apt-get install -y ffmpeg", True),
        ("RUN pip install --no-cache-dir \\\n  # for images\n  scikit-image", False),
        ("COPY more.txt /tmp/more.txt\nRUN pip install -r /tmp/more.txt", False),
        ("COPY vendored /usr/lib/python3/dist-packages", False),
        ("FROM another", False),
    ],
)
def test_a_copy_of_our_image_counts_with_what_its_dockerfile_adds(project, added, warns):
    shutil.copytree(IMAGE_FOLDER, "docker")
    project.write("docker/Dockerfile", f"{(IMAGE_FOLDER / 'Dockerfile').read_text()}{added}\n")
    project.write("docker/more.txt", "scikit-image")
    project.write("train.py", "import skimage")
    job = job_file(project, "python train.py", "{build: {path: docker}}")
    assert lacking(project, job) == ["train.py:1 skimage"] * warns


@pytest.mark.parametrize("environment", ["{image: python}", "azureml:curated:1"])
def test_an_unknown_image_is_silent(project, environment):
    project.write("train.py", "import skimage")
    assert lacking(project, job_file(project, "python train.py", environment)) == []


def test_a_conda_environment_has_only_what_its_file_brings(project):
    project.write("train.py", "import torch, sympy, pandas, pytz, cv2\nimport mlflow")
    conda = "dependencies: [python=3.10, cudatoolkit, 'pytorch::pytorch=2.1=cpu*', pandas 1.5, "
    job = job_file(project, "python train.py", "{image: python, conda_file: conda.yml}")
    project.write("conda.yml", conda + "{pip: [opencv-python]}]")
    assert lacking(project, job) == ["train.py:2 mlflow"]
    assert "Add mlflow-skinny to the conda file." in project.findings()[-1]
    project.write("conda.yml", conda + "{pip: [opencv-python, azureml-mlflow]}]")
    assert lacking(project, job) == []


def test_our_own_jobs_are_silent(project):
    project.cli("init", "starter")
    examples = [*REPOSITORY.glob("examples/*/job.yml"), *REPOSITORY.glob("examples/*/pipeline.yml")]
    for job in [
        "starter/job.yml",
        *builtin_names(),
        *examples,
        REPOSITORY / "examples/acpt/ort.yml",
    ]:
        assert not [each for each in project.findings(job=job) if "The job imports" in each], job


def test_the_image_s_modules_are_known_on_a_machine_that_lacks_them():
    locked = Image.of(Environment(build=Build(path=str(IMAGE_FOLDER)))).packages()
    strays = {"benchmarks", "docs", "examples", "images", "test"}  # that wheels ship by mistake
    checked = 0
    for module, owners in importlib.metadata.packages_distributions().items():
        is_public = module.isidentifier() and module[0] != "_" and module not in strays
        if is_public and locked.keys() & {owner.lower().replace("_", "-") for owner in owners}:
            assert any(names.is_named_for(name, module) for name in locked), module
            checked += 1
    assert checked > 90


def rehearsed(project, loaded, places=None, *, job="train.py", ran=("train.py",), at=INSTALLED):
    found = compare_with_rehearsal(
        project.plan(job=job).job, ran, dict.fromkeys(loaded.split(), at), places or {}
    )
    return [str(each) for each in found]


def pretend_installed(folder, name, version):
    info = folder / f"{name}-{version}.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    (info / "RECORD").write_text(f"{name}/__init__.py,,\n")


def test_a_rehearsal_shows_imports_that_the_syntax_leaves_open(project):
    code = """
        import scipy
        def load():
            import skimage
        importlib.import_module(name)
        def never_called():
            import pytest
    """
    project.write("train.py", code)
    places = {"skimage": "train.py:3", "sklearn": "train.py:4", "mypy": "the command"}
    said = rehearsed(project, "scipy skimage sklearn pytest joblib mypy", places)
    assert [re.sub(r": warning: The job imports|,.*", "", each) for each in said] == [
        "train.py:3 skimage",
        "train.py:4 sklearn",
        "the command mypy",
        "train.py:1 scipy",  # which a library had loaded first
    ]
    project.write("requirements.txt", "scikit-image\nscikit-learn")
    assert rehearsed(project, "scipy skimage sklearn pytest joblib", places) == []


@pytest.mark.parametrize(
    "code",
    [
        "try:\n    import skimage\nexcept ImportError:\n    pass",
        "try:\n    importlib.import_module('skimage')\nexcept Exception:\n    pass",
        "if importlib.util.find_spec('skimage'):\n    import skimage",
        "def load():\n    import skimage\ntry:\n    load()\nexcept ImportError:\n    pass",
    ],
)
def test_a_rehearsal_passes_over_optional_imports(project, code):
    project.write("train.py", code)
    assert rehearsed(project, "skimage", {"skimage": "train.py:2"}) == []


def test_a_module_that_is_imported_optionally_has_only_optional_imports(project):
    project.write("extras.py", "import skimage")
    arguments = {"places": {"skimage": "extras.py:1"}, "ran": ["train.py", "extras.py", "gone.py"]}
    project.write("train.py", "try:\n    import extras\nexcept ImportError:\n    pass")
    assert rehearsed(project, "skimage", **arguments) == []
    project.write("train.py", "import extras")
    assert len(rehearsed(project, "skimage", **arguments)) == 1


def test_a_pin_that_this_machine_doesn_t_satisfy_warns(project):
    project.write("train.py", "import tqdm, mlflow, yaml")
    project.write("requirements.txt", "tqdm==4.50.0\nmlflow<3\npyyaml>=5\nfilelock==3.0")
    tqdm, mlflow = rehearsed(project, "tqdm mlflow yaml filelock")
    assert tqdm == (
        f"train.py:1: warning: The rehearsal imported tqdm {importlib.metadata.version('tqdm')}, "
        "but the job asks for tqdm==4.50.0. Install that here, or rehearse with --env container."
    )
    assert "asks for mlflow<3" in mlflow
    project.write("conda.yml", "dependencies: [python, tqdm=4.50, pyyaml=6]")
    job = job_file(project, "python train.py", "{image: python, conda_file: conda.yml}")
    (tqdm,) = rehearsed(project, "tqdm yaml", job=job)
    assert "asks for tqdm==4.50.*. Install that here, or rehearse with --env conda." in tqdm


def test_of_the_image_s_versions_only_another_major_of_a_core_library_warns(project, tmp_path):
    project.write("train.py", "import numpy, torch, tqdm, team_utils")
    assert rehearsed(project, "numpy torch tqdm team_utils") == []
    for name, version in {"numpy": "1.26.4", "torch": "2.8.0+cpu", "tqdm": "3.0"}.items():
        pretend_installed(tmp_path / "site", name, version)
    (said,) = rehearsed(project, "numpy torch tqdm", at=tmp_path / "site")
    assert "imported numpy 1.26.4, but the image has 2." in said
    ours = [f"training/{file.name}" for file in (REPOSITORY / "training").glob("*.py")]
    assert rehearsed(project, "numpy", job="quickstart", ran=ours, at=tmp_path / "site") == []
    project.write("requirements.txt", "numpy<2")
    assert rehearsed(project, "numpy torch tqdm", at=tmp_path / "site") == []


def test_a_script_in_a_branch_of_the_command_keeps_its_optional_imports(project):
    project.write("tools/plot.py", "try:\n    import extras\nexcept ImportError:\n    pass")
    project.write("tools/extras.py", "import skimage")
    job = job_file(project, 'if [ "$RANK" = 0 ]; then python tools/plot.py; fi')
    ran, places = ["tools/plot.py", "tools/extras.py"], {"skimage": "tools/extras.py:1"}
    assert rehearsed(project, "skimage", places, job=job, ran=ran) == []
    project.write("tools/plot.py", "import extras")
    assert len(rehearsed(project, "skimage", places, job=job, ran=ran)) == 1
