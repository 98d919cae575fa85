"""Choose the datastore in which we keep plans, build contexts and uploaded inputs."""

import functools
from collections.abc import Callable
from typing import TypeVar

from jobs.azure._service.blobs import BlobFolder
from jobs.azure._service.replies import DatastoreProperties
from jobs.azure._service.session import is_denial
from jobs.findings import RefusedError, refusal

T = TypeVar("T")
SYSTEM_DATASTORE = "workspaceblobstore"


def our_folder_in(datastore: str) -> str:
    """Return the URI of our folder in a datastore."""
    return f"azureml://datastores/{datastore}/paths/amlstack"


class OurFiles:
    """Our folder, which is in the default datastore if that has blobs and admits the user.

    Otherwise it is in workspaceblobstore. `az ml` uploads there whatever the default is, so its
    users need no access to any other. Where the two are the same, choosing takes no request.
    """

    def __init__(
        self,
        default: str,
        find_datastore: Callable[[str], DatastoreProperties | None],
        folder: Callable[[str], BlobFolder],
    ) -> None:
        self._default, self._find_datastore, self._folder = default, find_datastore, folder

    @functools.cached_property
    def datastores(self) -> list[str]:
        """The datastores that may have our files, the best first."""
        if self._default == SYSTEM_DATASTORE:
            return [SYSTEM_DATASTORE]
        stores = {name: self._find_datastore(name) for name in (self._default, SYSTEM_DATASTORE)}
        usable = [name for name, store in stores.items() if store and store.has_blobs]
        if not usable and stores[self._default]:
            raise refusal(
                self._default,
                "amlstack keeps its files in blobs, but this default datastore has none, and there "
                f"is no {SYSTEM_DATASTORE}. Make a blob or ADLS Gen2 datastore the default.",
            )
        with_secrets = [name for name, store in stores.items() if store and store.has_secrets]
        if with_secrets == [SYSTEM_DATASTORE]:
            usable.reverse()  # Any cluster can read inputs there, also one without an identity.
        if len(usable) > 1 and self._is_closed(usable[0]):
            return usable[1:]
        return usable or [self._default]  # If the default is gone, using it reports that.

    def _is_closed(self, datastore: str) -> bool:
        try:
            self._folder(our_folder_in(datastore)).list(most=1)
        except RefusedError:  # Behind a private endpoint, it may not even answer.
            return True
        return False

    def write(self, action: Callable[[str], T], *, for_a_build: bool = False) -> T:
        """Call `action` with our folder's URI, and try the next datastore if writing is denied.

        No source shows that Azure builds an image from anything but a blob container of the
        workspace's own account, so what is `for_a_build` goes in one.
        """
        names = self.datastores
        if for_a_build and len(names) > 1 and len({*map(self._account_of, names)}) > 1:
            names = [SYSTEM_DATASTORE]
        for name in names[:-1]:
            try:
                return action(our_folder_in(name))
            except RefusedError as refused:
                if not is_denial(refused):
                    raise
        return action(our_folder_in(names[-1]))

    def _account_of(self, datastore: str) -> tuple[str, str | None] | None:
        store = self._find_datastore(datastore)
        return (store.datastore_type, store.account_name) if store else None

    def find(self, look: Callable[[BlobFolder], T], also_in: str | None = None) -> T | None:
        """Return the first thing that `look` finds in any of our folders.

        `also_in` names a datastore that was the default earlier. A folder that is closed to the
        user is passed over, but its refusal is raised if nothing is found.
        """
        names = list(self.datastores)
        if also_in and also_in not in names and self._find_datastore(also_in):
            names.insert(0, also_in)
        denials = []
        for name in names:
            try:
                found = look(self._folder(our_folder_in(name)))
            except RefusedError as refused:
                if not is_denial(refused):
                    raise
                denials.append(refused)
                continue
            if found:
                return found
        if denials:
            raise denials[0]
        return None

    def read(self, path: str, also_in: str | None = None) -> bytes | None:
        """Return the bytes of one of our files, or None if no folder of ours has it."""
        return self.find(lambda folder: folder.read(path), also_in)

    def put(self, path: str, data: bytes) -> None:
        """Write one of our files."""
        self.write(lambda uri: self._folder(uri).write(path, data))
