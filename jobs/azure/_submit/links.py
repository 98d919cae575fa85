"""Link jobs: a new job's properties name earlier ones, and a file names a job's successor."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from jobs._links import Links

if TYPE_CHECKING:  # It loads the storage SDK, which a dry run doesn't need.
    from jobs.azure._service.our_files import OurFiles

EARLIER_JOBS_PROPERTY, RESUMES_PROPERTY = "amlstack.earlier_jobs", "amlstack.resumes"
_LONGEST_PROPERTY = 1000


def link_properties(earlier_jobs: Sequence[str], resume: str | None) -> dict[str, str]:
    """Return what a new job records of earlier ones. Of too many names, the last are kept."""
    names = ",".join(earlier_jobs)
    while len(names) > _LONGEST_PROPERTY:
        names = names.partition(",")[2]
    return {EARLIER_JOBS_PROPERTY: names, RESUMES_PROPERTY: resume or ""}


class StoredLinks:
    """The links of a workspace's jobs, which lie beside the plans."""

    resumes_in_place = True

    def __init__(self, files: "OurFiles") -> None:
        self._files = files

    def read(self, name: str) -> Links:
        return Links.parse(self._files.read(_path_of(name)))

    def write(self, name: str, links: Links) -> None:
        self._files.put(_path_of(name), links.model_dump_json().encode())


def _path_of(name: str) -> str:
    return f"links/{name.lower()}.json"
