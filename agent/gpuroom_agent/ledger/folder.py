"""The folder that all of a machine's users share.

It is sticky, like /tmp, so nobody can change or remove another user's file. Anyone can write there, so nothing in it is
trusted: a file must be regular, small and well formed, and it speaks for its owner only.
"""

import contextlib
import errno
import fcntl
import os
import stat
import time
from collections.abc import Callable, Iterator
from typing import Generic, NamedTuple, TypeVar

import msgspec

from gpuroom_agent.processes.accounts import user_name
from gpuroom_core.errors import GpuroomError
from gpuroom_core.wire.scrubbing import decode_printable

S = TypeVar("S", bound=msgspec.Struct)

_MAX_FILES = 10_000
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class FolderError(GpuroomError):
    """The claims folder cannot be read, written or locked."""


class SharedFile(NamedTuple, Generic[S]):
    name: str
    content: S
    owner_uid: int
    is_locked: bool

    def user(self, label: str | None) -> str | None:
        """Only root may name another user."""
        return label if self.owner_uid == 0 else user_name(self.owner_uid)


class ClaimsFolder:
    def __init__(self, path: str | None = None, clock: Callable[[], float] = time.time) -> None:
        # Not TMPDIR, which differs between users and Slurm jobs.
        self.path, self.clock = path or os.environ.get("GPUROOM_CLAIMS_DIR") or "/tmp/gpuroom-claims", clock

    @contextlib.contextmanager
    def locked(self, timeout_s: float) -> Iterator[None]:
        """Lock the folder itself, so that every user can take the lock and there is no lock file to remove."""
        with self._open() as folder:
            deadline = time.monotonic() + timeout_s
            while not _try_lock(folder, fcntl.LOCK_EX):
                if time.monotonic() > deadline:
                    raise FolderError(f"A process keeps {self.path} locked. `fuser -v` on it says which.")
                time.sleep(0.01)
            yield

    def read(self, suffix: str, kind: type[S], max_bytes: int) -> Iterator[SharedFile[S]]:
        """The files with this suffix that hold a `kind`. All others are ignored."""
        with self._open() as folder:
            for name in [name for name in os.listdir(folder) if name.endswith(suffix)][:_MAX_FILES]:
                try:
                    file = _read(folder, name, kind, max_bytes)
                except (OSError, ValueError, RecursionError, msgspec.DecodeError):
                    continue
                if file:
                    yield file

    def changed_at_ns(self) -> int | None:
        """When a file was last added, replaced or removed. None if that is unknown."""
        try:
            return os.stat(self.path).st_mtime_ns
        except OSError:
            return None

    def write(self, name: str, content: msgspec.Struct, mode: int) -> None:
        os.close(self._write(name, content, mode, lock=False))

    def write_locked(self, name: str, content: msgspec.Struct, mode: int) -> int:
        """Returns a descriptor. The file is locked until that is closed, or until this process ends."""
        return self._write(name, content, mode, lock=True)

    def remove(self, name: str) -> None:
        """Does nothing if the file is gone, or is another user's."""
        with contextlib.suppress(FolderError), self._open() as folder:
            os.unlink(name, dir_fd=folder)

    def _write(self, name: str, content: msgspec.Struct, mode: int, *, lock: bool) -> int:
        temporary_name = f"{os.urandom(8).hex()}.draft"
        with self._open() as folder:
            descriptor = os.open(temporary_name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
            try:
                if lock:
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
                os.fchmod(descriptor, mode)  # regardless of the umask
                with open(descriptor, "wb", closefd=False) as file:
                    file.write(msgspec.json.encode(content))
                os.replace(temporary_name, name, src_dir_fd=folder, dst_dir_fd=folder)
            except BaseException:
                os.close(descriptor)
                with contextlib.suppress(OSError):
                    os.unlink(temporary_name, dir_fd=folder)
                raise
            return descriptor

    @contextlib.contextmanager
    def _open(self) -> Iterator[int]:
        try:
            with contextlib.suppress(FileExistsError):
                os.mkdir(self.path)
            folder = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                status = os.fstat(folder)
                # Change the mode only of our own empty folder, because GPUROOM_CLAIMS_DIR may be set by mistake.
                if status.st_uid == os.getuid() and stat.S_IMODE(status.st_mode) != 0o1777 and not os.listdir(folder):
                    os.fchmod(folder, 0o1777)
                yield folder
            finally:
                os.close(folder)
        except OSError as error:
            fix = (
                "Free some space on that disk."
                if error.errno in _DISK_FULL
                else "It must be a real folder of mode 1777; GPUROOM_CLAIMS_DIR moves it."
            )
            raise FolderError(f"Cannot keep claims in {self.path}: {error.strerror}. {fix}") from None


def _read(folder: int, name: str, kind: type[S], max_bytes: int, *, again: bool = True) -> SharedFile[S] | None:
    with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file:
        is_locked = not _try_lock(file.fileno(), fcntl.LOCK_SH)
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):
            return None
        # Its writer has just replaced it, and now holds the lock of the new file.
        if status.st_nlink == 0 and again:
            return _read(folder, name, kind, max_bytes, again=False)
        content = decode_printable(file.read(min(status.st_size, max_bytes)), kind)
        return SharedFile(name, content, status.st_uid, is_locked or status.st_nlink == 0)


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
