"""The bytes of a tar on their way to the store."""

from tarlake.shards import tar
from tarlake.shards.checksums import FileHasher
from tarlake.storage.outputs import Output
from tarlake.storage.store import Store

_BUFFER_BYTES = 1 << 20


class TarFile:
    """Hashes what is appended, and writes it in whole, aligned buffers, which the kernel takes fastest."""

    def __init__(self, store: Store, path: str) -> None:
        self.size = 0
        self._store = store
        self._path = path
        self._output: Output | None = None
        self._hasher = FileHasher()
        self._buffer = memoryview(bytearray(_BUFFER_BYTES))

    def append(self, data: bytes | memoryview) -> None:
        filled = self.size % _BUFFER_BYTES
        self.size += len(data)
        if (end := filled + len(data)) < _BUFFER_BYTES:
            self._buffer[filled:end] = data
            return
        view = memoryview(data)
        head = _BUFFER_BYTES - filled
        tail = self.size % _BUFFER_BYTES
        self._buffer[filled:] = view[:head]
        self._emit(self._buffer)
        for start in range(head, len(view) - tail, _BUFFER_BYTES):
            self._emit(view[start : start + _BUFFER_BYTES])
        self._buffer[:tail] = view[len(view) - tail :]

    def finish(self, forget: bool) -> str:
        """End the tar, store it, and give its hash.

        Unless it `forget`s, a long write pushes all else out of the page cache and keeps needing fresh pages.
        """
        self.append(tar.END)
        self._emit(self._buffer[: self.size % _BUFFER_BYTES]).finish(forget)
        return self._hasher.hexdigest()

    def abandon(self) -> None:
        if self._output is not None:
            self._output.abandon()

    def _emit(self, data: memoryview) -> Output:
        if self._output is None:
            self._output = Output(self._store, self._path)
        self._hasher.update(data)
        self._output.write(data)
        return self._output
