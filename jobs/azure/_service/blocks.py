"""Upload one file from a single read, so that its checksum is that of the bytes which were sent."""

import base64
import hashlib
import io
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from azure.storage.blob import BlobBlock, BlobClient

from jobs.plan._files.snapshots import changed_meanwhile

BLOCK_BYTES = 8 * 2**20
PARALLEL_BLOCKS = 4
# A blob's blocks must all have ids of one length. This is the storage SDK's, which may have left
# blocks behind in an earlier release's upload.
_BLOCK_ID_LENGTH = 9

# A function that raises once a transfer is no longer wanted. As the SDK's hook, it gets arguments.
StopCheck = Callable[..., None]


@dataclass(frozen=True)
class FileUpload:
    """The upload of one file. It is refused, and leaves no blob, unless the file is as expected."""

    file: Path
    expected_sha256: str | None
    advance: Callable[[int], None]
    check_stop: StopCheck

    def read_whole(self) -> bytes:
        """Return the bytes of a small file."""
        data = self.file.read_bytes()
        self._checked(hashlib.sha256(data).hexdigest())
        return data

    def send(self, blob: BlobClient) -> None:
        """Write the file to a blob, which appears only when whole, with its checksum."""
        with self.file.open("rb") as stream:
            data = stream.read(BLOCK_BYTES)
            if len(data) < BLOCK_BYTES:
                metadata = self._checked(hashlib.sha256(data).hexdigest())
                blob.upload_blob(
                    data, overwrite=True, metadata=metadata, retry_hook=self.check_stop
                )
                self.advance(len(data))
                return
            digest, blocks = hashlib.sha256(), []
            sending: deque[Future[None]] = deque()
            with ThreadPoolExecutor(PARALLEL_BLOCKS) as pool:
                while data:
                    digest.update(data)
                    # Ids come from content, so two uploads to one blob can't mix their blocks.
                    block_id = base64.b64encode(digest.digest()).decode()[:_BLOCK_ID_LENGTH]
                    blocks.append(BlobBlock(block_id))
                    sending.append(pool.submit(self._send_block, blob, block_id, data))
                    if len(sending) == PARALLEL_BLOCKS:
                        sending.popleft().result()
                    data = stream.read(BLOCK_BYTES)
        for block in sending:
            block.result()
        metadata = self._checked(digest.hexdigest())
        blob.commit_block_list(blocks, metadata=metadata, retry_hook=self.check_stop)

    def _send_block(self, blob: BlobClient, block_id: str, data: bytes) -> None:
        self.check_stop()
        body = _StoppableBytes(data, self.check_stop)
        blob.stage_block(block_id, body, len(data), retry_hook=self.check_stop)
        self.advance(len(data))

    def _checked(self, sha256: str) -> dict[str, str]:
        """Return the metadata for what was read, or refuse if the file has changed."""
        if self.expected_sha256 not in (None, sha256):
            raise changed_meanwhile(self.file)
        return {"sha256": sha256}


class _StoppableBytes(io.BytesIO):
    """A request's body, which is sent in small pieces and can be broken off between any two."""

    def __init__(self, data: bytes, check_stop: StopCheck) -> None:
        super().__init__(data)
        self._check_stop = check_stop

    def read(self, size: int | None = -1, /) -> bytes:
        self._check_stop()
        return super().read(size)
