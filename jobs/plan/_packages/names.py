"""Map a module to its distribution, which is the package that pip installs."""

import functools
import importlib.metadata
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from packaging.utils import canonicalize_name

# The modules of our image whose names differ from their distributions', and other common ones.
# The first distribution is the one to suggest.
_DISTRIBUTIONS = {
    "Bio": "biopython",
    "OpenSSL": "pyopenssl",
    "PIL": "pillow pillow-simd",
    "absl": "absl-py",
    "attr": "attrs",
    "azure.profiles": "azure-common",
    "azureml.core": "azureml-core",
    "bs4": "beautifulsoup4",
    "cpuinfo": "py-cpuinfo",
    "cuda": "cuda-bindings cuda-python",
    "cv2": "opencv-python-headless opencv-python opencv-contrib-python "
    "opencv-contrib-python-headless",
    "databricks": "databricks-sdk",
    "dateutil": "python-dateutil",
    "distutils": "setuptools",
    "dns": "dnspython",
    "dotenv": "python-dotenv",
    "etcd": "python-etcd",
    "functorch": "torch",
    "git": "gitpython",
    "google.oauth2": "google-auth",
    "google.protobuf": "protobuf",
    "grpc": "grpcio",
    "hydra": "hydra-core",
    "isympy": "sympy",
    "jwt": "pyjwt",
    "lightning_fabric": "pytorch-lightning lightning-fabric",
    "mlflow": "mlflow-skinny mlflow",
    "mpl_toolkits": "matplotlib",
    "nvidia": "torch",
    "opentelemetry": "opentelemetry-api",
    "pkg_resources": "setuptools",
    "pylab": "matplotlib",
    "pynvml": "nvidia-ml-py pynvml",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "torchgen": "torch",
    "yaml": "pyyaml",
}
# Common packages that have their distributions' own names, so that no other one brings them.
_SAME_NAME = (
    "albumentations boto3 datasets diffusers evaluate h5py jax keras librosa lightgbm omegaconf "
    "optuna peft plotly polars ray scipy seaborn sentencepiece tensorflow tokenizers transformers "
    "wandb xgboost"
)
# Several distributions install below each of these, and are named after the rest of the path.
_NAMESPACES = ("azure", "azureml", "google")
# A node's Python may be older or newer than this one.
_IN_OTHER_PYTHONS = (
    "aifc annotationlib asynchat asyncore audioop cgi cgitb chunk compression crypt distutils "
    "imghdr imp lib2to3 mailcap nis nntplib ossaudiodev pipes smtpd sndhdr spwd sunau telnetlib "
    "uu xdrlib"
)
_STANDARD = sys.stdlib_module_names | {"__main__", "test", *_IN_OTHER_PYTHONS.split()}


def is_standard(module: str) -> bool:
    """Return whether a module comes with Python."""
    return module.partition(".")[0] in _STANDARD


def package_of(module: str) -> str:
    """Return the part of a module's name that tells its distribution: `a` for `a.b`, as a rule."""
    parts = module.split(".")
    if parts[0] not in _NAMESPACES:
        return parts[0]
    has_a_group = len(parts) > 1 and parts[1] in ("ai", "cloud", "keyvault", "mgmt", "storage")
    return ".".join(parts[: 3 if has_a_group else 2])


def well_known_distributions(package: str) -> list[str]:
    """Return the distributions that are known to bring a package, with the usual one first."""
    if package in _SAME_NAME.split():
        return [package]
    return _DISTRIBUTIONS.get(package, "").split()


def is_named_for(distribution: str, package: str) -> bool:
    """Return whether a distribution's name alone shows that it brings a package."""
    if distribution in well_known_distributions(package):
        return True
    # azure.storage.filedatalake is in azure-storage-file-datalake.
    squeezed, wanted = _letters(distribution), _letters(package)
    if package.partition(".")[0] in _NAMESPACES:
        return squeezed.startswith(wanted)
    return squeezed == wanted


def variants_of(distribution: str) -> list[str]:
    """Return a distribution's name, and those of its other builds, such as a headless one."""
    builds = (names.split() for names in (_DISTRIBUTIONS["cv2"], _DISTRIBUTIONS["PIL"]))
    return [distribution, *next((names for names in builds if distribution in names), [])]


def _letters(name: str) -> str:
    return re.sub(r"[-_.]", "", name).lower()


class LocalPackages:
    """The distributions of this machine's Python, which tell what the same ones hold on a node."""

    def __init__(self, folders: Iterable[Path] = ()) -> None:
        self._path = list(dict.fromkeys([*map(str, folders), *sys.path]))
        self._owners: dict[str, Mapping[str, str]] = {}

    def get(self, name: str) -> importlib.metadata.Distribution | None:
        """Return the installed distribution of this name, if there is one."""
        return next(iter(importlib.metadata.distributions(name=name, path=self._path)), None)

    def owners(self, package: str) -> Mapping[str, str]:
        """Return the version of each installed distribution that has files of this package.

        The answer is kept, since a search reads megabytes and a job imports a package many times.
        """
        if package not in self._owners:
            self._owners[package] = self._find_owners(package)
        return self._owners[package]

    def _find_owners(self, package: str) -> dict[str, str]:
        path = package.replace(".", "/")
        found = (
            distribution.metadata
            for distribution, files in self._files
            if f"\n{path}/" in files or f"\n{path}." in files
        )
        named = [(canonicalize_name(each["Name"]), each["Version"]) for each in found if each]
        return dict(reversed(named))  # The first on the path is the one that Python imports.

    @functools.cached_property
    def _files(self) -> list[tuple[importlib.metadata.Distribution, str]]:
        """Each distribution, with the list of its files as text, which is quick to search."""

        def listing(distribution: importlib.metadata.Distribution) -> str:
            try:
                return "\n" + (distribution.read_text("RECORD") or "")
            except ValueError:  # It isn't UTF-8.
                return ""

        return [(each, listing(each)) for each in importlib.metadata.distributions(path=self._path)]
