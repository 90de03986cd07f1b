"""``flaky://``: a store on the local disk that fails when a file of faults says so.

Each file in the folder ``FLAKY_FAULTS`` is one fault, taken by the next operation that it fits.
"""

import contextlib
import errno
import os
import uuid

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

ERRORS = {"reset": errno.ECONNRESET, "busy": errno.EIO, "full": errno.ENOSPC}


def maybe_fail(writing):
    folder = os.environ["FLAKY_FAULTS"]
    for name in os.listdir(folder):
        kind = name.partition("-")[0]
        if writing or kind != "full":
            try:
                os.remove(os.path.join(folder, name))
            except FileNotFoundError:
                continue
            raise OSError(ERRORS[kind], f"injected: {os.strerror(ERRORS[kind])}")


class FlakyStore(AbstractFileSystem):
    """Like an object store, it writes each file whole or not at all, and cannot rename."""

    protocol = "flaky"
    root_marker = "/"
    disk = LocalFileSystem(auto_mkdir=True)

    def info(self, path, **_):
        maybe_fail(False)
        return self.disk.info(self._strip_protocol(path))

    def ls(self, path, detail=True, **_):
        maybe_fail(False)
        return self.disk.ls(self._strip_protocol(path), detail)

    def find(self, path, **options):
        maybe_fail(False)
        return self.disk.find(self._strip_protocol(path), **options)

    def _open(self, path, mode="rb", **_):
        assert mode == "rb"
        maybe_fail(False)
        return self.disk.open(self._strip_protocol(path), mode)

    def cat_file(self, path, start=None, end=None, **_):
        maybe_fail(False)
        return self.disk.cat_file(self._strip_protocol(path), start, end)

    def pipe_file(self, path, value, **_):
        maybe_fail(True)
        path = self._strip_protocol(path)
        upload = os.path.join(os.environ["FLAKY_FAULTS"], "..", f"upload-{uuid.uuid4().hex}")
        self.disk.pipe_file(upload, value)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.replace(upload, path)

    def put_file(self, source, path, **_):
        self.pipe_file(path, self.disk.cat_file(source))

    def cp_file(self, source, path, **_):
        self.pipe_file(path, self.cat_file(source))

    def rm_file(self, path):
        maybe_fail(False)
        path = self._strip_protocol(path)
        os.remove(path)
        with contextlib.suppress(OSError):  # an object store has no empty folders
            os.removedirs(os.path.dirname(path))
