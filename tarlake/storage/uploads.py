"""Uploads to S3, of which each request is retried. One failure would end those of s3fs's own files."""

import io
from typing import Any

from tarlake.errors import MissingFileError
from tarlake.storage.store import Store

PART_BYTES = 32 << 20


class Upload:
    """An object that is written front to back, and appears whole when it is closed."""

    def __init__(self, store: Store, path: str) -> None:
        self._store = store
        self._path = path
        self._buffer = io.BytesIO()
        self._size = 0
        self._begun: dict[str, Any] = {}  # the answer that began a multipart upload
        self._parts: list[dict[str, Any]] = []

    def write(self, data: bytes | bytearray | memoryview) -> None:
        """All parts but the last have one size, as Cloudflare R2 demands."""
        rest = memoryview(data).cast("B")
        self._size += len(rest)
        while rest:
            written = self._buffer.write(rest[: PART_BYTES - self._buffer.tell()])
            rest = rest[written:]
            if self._buffer.tell() == PART_BYTES:
                self._send_part()

    def close(self) -> None:
        if not self._begun:
            data = self._buffer.getvalue()
            self._store.request(
                "write", self._path, lambda filesystem, name: filesystem.pipe_file(name, data)
            )
            self._buffer.close()
            return
        if self._buffer.tell():
            self._send_part()
        listed = {"Parts": self._parts}
        try:
            self._call("complete_multipart_upload", "ETag", UploadId=self._id, MultipartUpload=listed)
        except MissingFileError:
            # If the answer to an earlier try was lost, the upload is gone because it has become the object.
            if self._store.size(self._path) != self._size:
                raise

    def discard(self) -> None:
        self._buffer.close()
        if self._begun:
            self._call("abort_multipart_upload", "ResponseMetadata", UploadId=self._id)

    @property
    def _id(self) -> str:
        return str(self._begun["UploadId"])

    def _send_part(self) -> None:
        if not self._begun:
            self._begun = self._call("create_multipart_upload", "UploadId")
        number = len(self._parts) + 1
        body = self._buffer.getvalue()
        answer = self._call("upload_part", "ETag", UploadId=self._id, PartNumber=number, Body=body)
        part = {"PartNumber": number, "ETag": answer["ETag"]}
        checksum = f"Checksum{self._begun.get('ChecksumAlgorithm')}"  # if the storage options ask for one
        if checksum in answer:
            part[checksum] = answer[checksum]
        self._parts.append(part)
        self._buffer = io.BytesIO()

    def _call(self, method: str, expected: str, **arguments: Any) -> dict[str, Any]:
        """S3 may send its 200 before it has done the work, so only an answer with `expected` is a success."""

        def send(filesystem: Any, name: str) -> dict[str, Any]:
            bucket, key, _ = filesystem.split_path(name)
            answer: dict[str, Any] = filesystem.call_s3(method, Bucket=bucket, Key=key, **arguments)
            if expected not in answer:
                raise ConnectionError(f"the answer to {method} has no {expected}")
            return answer

        return self._store.request("write", self._path, send)
