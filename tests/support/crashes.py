"""A write that meets a fault at a chosen step, where a step is any call that changes the store.

Run as `python -m tests.support.crashes ROOT MODE`, it kills a write at each step in turn, one dataset
`ROOT/<step>` for each, and prints how many there were.
"""

import itertools
import os
import signal
import sys
from contextlib import ExitStack, contextmanager
from unittest import mock

import s3fs

from tarlake import Writer
from tarlake.storage.outputs import Output
from tests.support.writing import TWO_RECORDS, write_keys

OLD, NEW = ["old1", "old2"], ["new1", "new2", "new3"]
BEFORE = {"create": [], "append": OLD, "overwrite": OLD}
AFTER = {"create": NEW, "append": OLD + NEW, "overwrite": NEW}


class _WatchedFile:
    def __init__(self, file, step):
        self._file, self._step = file, step

    def write(self, data):
        self._file.write(data[: len(data) // 2])
        self._file.flush()
        self._step("write")
        self._file.write(data[len(data) // 2 :])

    def __getattr__(self, name):
        return getattr(self._file, name)


@contextmanager
def watched(step):
    """Call `step(name)` before each change to a disk or to S3, and in the middle of each write to a file."""

    def before(name, function):
        def call(*args, **options):
            step(name)
            return function(*args, **options)

        return call

    def open_output(output, store, *others, original=Output.__init__):
        original(output, store, *others)
        if store.is_local:
            output._file = _WatchedFile(output._file, step)

    async def call_s3(self, method, *args, original=s3fs.S3FileSystem._call_s3, **options):
        if not method.startswith(("get", "head", "list")):
            step(method)
        return await original(self, method, *args, **options)

    with ExitStack() as patches:
        for name in ("mkdir", "fsync", "link", "unlink", "remove"):
            patches.enter_context(mock.patch.object(os, name, before(name, getattr(os, name))))
        upload = before("upload", s3fs.S3File._call_s3)
        patches.enter_context(mock.patch.object(s3fs.S3File, "_call_s3", upload))
        patches.enter_context(mock.patch.object(Output, "__init__", open_output))
        patches.enter_context(mock.patch.object(s3fs.S3FileSystem, "_call_s3", call_s3))
        yield


def prepare(url, mode):
    if BEFORE[mode]:
        write_keys(url, BEFORE[mode])


def write_new(url, mode):
    with Writer(url, mode, shard_size=TWO_RECORDS) as writer:
        writer.add_asset("vocab", b"words")
        for key in NEW:
            writer.write(key, {"txt": key})


def _is_killed(url, mode, fatal_step):
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL), f"The write at {url} failed by itself."
        return status != 0
    steps = itertools.count()
    prepare(url, mode)
    with watched(lambda name: next(steps) == fatal_step and os.kill(os.getpid(), signal.SIGKILL)):
        write_new(url, mode)
    os._exit(0)


if __name__ == "__main__":
    root, mode = sys.argv[1:]
    print(next(step for step in itertools.count() if not _is_killed(f"{root}/{step}", mode, step)))
