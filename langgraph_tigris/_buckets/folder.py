"""A bucket in a folder. A write is a rename, and is on disk before it is acknowledged.

Files are replaced and never changed, so a hard link can keep one for a snapshot. Other processes remove
directories as they empty them, so whatever creates a file retries when its directory vanishes.
"""

import errno
import heapq
import os
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from langgraph_tigris._buckets.local import LocalBucket
from langgraph_tigris._errors import ConfigurationError, NoSpaceError, UnavailableError
from langgraph_tigris._format.keys import TEMPORARY
from langgraph_tigris._io.bucket import oversized
from langgraph_tigris._io.requests import Body, Copy, CreateBucket, ObjectMeta, Put, Request

T = TypeVar("T")
_ATTEMPTS = 20
_WINDOWS = os.name == "nt"
_IN_USE_SECONDS = 0.05


class FolderBucket(LocalBucket):
    def __init__(self, root: str) -> None:
        self.root = Path(_verbatim(root) if _WINDOWS else root)

    def perform(self, request: Request[Any]) -> Any:
        try:
            # Windows refuses to replace or delete a file while a reader has it open.
            for _ in range(_ATTEMPTS if _WINDOWS else 0):
                with suppress(PermissionError):
                    return self._attempt(request)
                time.sleep(_IN_USE_SECONDS)
            return self._attempt(request)
        except OSError as error:
            where = f"{type(request).__name__} in folder {str(self.root)!r} failed: {error.strerror}."
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise NoSpaceError(f"{where} Free some space and try again.") from error
            if error.errno in (errno.EMFILE, errno.ENFILE, errno.EIO):
                raise UnavailableError(f"{where} Check the disk and the limit on open files.") from error
            raise ConfigurationError(f"{where} Name a folder that this user may read and write.") from error

    def _attempt(self, request: Request[Any]) -> Any:
        return _make(self.root) if isinstance(request, CreateBucket) else super().perform(request)

    def read(self, key: str, span: tuple[int, int] | None = None) -> Body | None:
        try:
            with open(self.root / key, "rb") as file:
                status = os.fstat(file.fileno())
                start, end = (min(at, status.st_size) for at in span or (0, status.st_size))
                if error := oversized(key, end - start):
                    raise error
                file.seek(start)
                return Body(file.read(max(end - start, 0)), _etag(status))
        except FileNotFoundError:
            return None

    def exists(self, key: str) -> bool:
        return (self.root / key).exists()

    def put(self, request: Put) -> str | None:
        if request.create_only and self.exists(request.key):
            with suppress(FileNotFoundError):
                # Whoever wrote it may not have synced its name yet.
                _sync((self.root / request.key).parent)
                return None
        # Two who race for an immutable key write the same content. A rename serves them, and needs no hard links.
        return self.write(request.key, request.data, request.if_absent)

    def write(self, key: str, data: bytes, if_absent: bool) -> str | None:
        def store(path: Path) -> str | None:
            temporary = path.with_name(TEMPORARY + secrets.token_hex(8))
            try:
                with open(temporary, "xb") as file:
                    file.write(data)
                    file.flush()
                    # The kernel's own stamp is too coarse to tell two quick writes apart in the ETag.
                    now = time.time_ns()
                    os.utime(temporary, ns=(now, now))
                    os.fsync(file.fileno())
                etag = _etag(temporary.stat())
                (os.link if if_absent else os.replace)(temporary, path)
                return etag
            except FileExistsError:
                return None
            finally:
                temporary.unlink(missing_ok=True)

        return self._create(key, store)

    def copy(self, request: Copy) -> bool:
        if not request.link:
            return super().copy(request)

        def link(path: Path) -> bool:
            if not self.exists(request.source):
                return False
            path.unlink(missing_ok=True)
            os.link(self.root / request.source, path)
            return True

        return self._create(request.key, link)

    def _create(self, key: str, create: Callable[[Path], T]) -> T:
        path = self.root / key
        for _ in range(_ATTEMPTS):
            with suppress(FileNotFoundError):
                _make(path.parent)
                result = create(path)
                _sync(path.parent)
                return result
        raise UnavailableError(f"The directory of {key!r} keeps being removed. Try again.")

    def remove(self, keys: list[str]) -> None:
        paths = [self.root / key for key in keys]
        for path in paths:
            path.unlink(missing_ok=True)
        for directory in {path.parent for path in paths}:
            # An empty directory would go on naming a deleted thread.
            with suppress(OSError):
                while directory != self.root:
                    directory.rmdir()
                    directory = directory.parent
            with suppress(FileNotFoundError):
                _sync(directory)

    def scan(self, prefix: str, after: str) -> Iterator[ObjectMeta]:
        return self._scan(prefix[: prefix.rfind("/") + 1], prefix, after)

    def _scan(self, directory: str, prefix: str, after: str) -> Iterator[ObjectMeta]:
        start = prefix[len(directory) :]
        try:
            with os.scandir(self.root / directory) as entries:
                names = [_as_in_a_key(entry) for entry in entries if entry.name.startswith(start)]
        except FileNotFoundError:
            return
        if after.startswith(directory):
            reached = after[len(directory) :].partition("/")[0]
            names = [name for name in names if name >= reached]
        # Most listings stop after a few keys, and a heap puts only those in order.
        heapq.heapify(names)
        while names:
            key = directory + heapq.heappop(names)
            if key.endswith("/"):
                if key > after or after.startswith(key):
                    yield from self._scan(key, prefix, after)
            elif key > after:
                with suppress(FileNotFoundError):
                    status = os.stat(os.path.join(self.root, key.replace("/", os.sep)))
                    yield ObjectMeta(key, status.st_size, _etag(status), status.st_mtime)


def _as_in_a_key(entry: os.DirEntry[str]) -> str:
    return f"{entry.name}/" if entry.is_dir() else entry.name


def _verbatim(path: str) -> str:
    """In this form, Windows takes paths over 260 characters, and names such as that of a thread "con" or "nul"."""
    if path.startswith("\\\\?\\"):
        return path
    return "\\\\?\\UNC" + path[1:] if path.startswith("\\\\") else "\\\\?\\" + path


def _etag(status: os.stat_result) -> str:
    return f"{status.st_ino:x}-{status.st_mtime_ns:x}-{status.st_size:x}"


def _make(directory: Path) -> None:
    if not directory.is_dir():
        _make(directory.parent)
        try:
            directory.mkdir()
        except FileExistsError:
            # Another process may have made it. A link to nowhere, such as an unmounted disk, will never do.
            if directory.is_file() or directory.is_symlink():
                raise
        _sync(directory.parent)


def _sync(directory: Path) -> None:
    # Windows cannot open a directory.
    if _WINDOWS:
        return
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
