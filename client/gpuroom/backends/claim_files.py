"""Claims without a server: one file for each, in a folder that all of a machine's users share.

The folder is sticky, like /tmp, so nobody can change or remove another user's claim. Anyone can write there, so nothing
in it is trusted: a file must be regular, small and well formed, and the claim's user is the file's owner.
"""

import contextlib
import fcntl
import os
import stat
import time
from collections.abc import Iterator

import msgspec

from gpuroom_agent.processes.accounts import user_name
from gpuroom_core.errors import GpuroomError
from gpuroom_core.placement.claims import Claim
from gpuroom_core.units import HOUR_S, KIB, MAX_BYTES
from gpuroom_core.wire.scrubbing import decode_printable

_SUFFIX = ".claim1"  # claim file format 1
_MAX_FILE_BYTES = 64 * KIB
_MAX_FILES = 10_000
_LOCK_TIMEOUT_S = 20


class ClaimFiles:
    def __init__(self) -> None:
        # Not TMPDIR, which differs between users and Slurm jobs.
        self._path = os.environ.get("GPUROOM_CLAIMS_DIR") or "/tmp/gpuroom-claims"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder itself, so that every user can take the lock and there is no lock file to remove."""
        with self._folder() as folder:
            deadline = time.monotonic() + _LOCK_TIMEOUT_S
            while True:
                try:
                    fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    if time.monotonic() > deadline:
                        raise GpuroomError(
                            f"A process keeps {self._path} locked. `fuser -v` on it says which."
                        ) from None
                    time.sleep(0.01)
            yield

    def live(self, now: float) -> list[Claim]:
        """Oldest first. Also deletes claims that expired over an hour ago, if permissions allow it."""
        claims = []
        with self._folder() as folder:
            for name in [name for name in os.listdir(folder) if name.endswith(_SUFFIX)][:_MAX_FILES]:
                claim = _read(folder, name)
                if claim and now < claim.expires_at <= now + HOUR_S:
                    claims.append(claim)
                elif claim and claim.expires_at < now - HOUR_S:
                    with contextlib.suppress(OSError):
                        os.unlink(name, dir_fd=folder)
        return sorted(claims, key=lambda claim: (claim.created_at, claim.id))

    def write(self, claim: Claim) -> None:
        temporary_name = f"{os.urandom(8).hex()}.draft"
        with self._folder() as folder:
            descriptor = os.open(temporary_name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
            try:
                with open(descriptor, "wb") as file:
                    os.fchmod(descriptor, 0o644)  # regardless of the umask, because other users must read it
                    file.write(msgspec.json.encode(claim))
            except OSError:
                os.unlink(temporary_name, dir_fd=folder)
                raise
            os.replace(temporary_name, claim.id + _SUFFIX, src_dir_fd=folder, dst_dir_fd=folder)

    def remove(self, claim_id: str) -> None:
        with self._folder() as folder, contextlib.suppress(FileNotFoundError):
            os.unlink(claim_id + _SUFFIX, dir_fd=folder)

    @contextlib.contextmanager
    def _folder(self) -> Iterator[int]:
        try:
            with contextlib.suppress(FileExistsError):
                os.mkdir(self._path)
            folder = os.open(self._path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                status = os.fstat(folder)
                # Change the mode only of our own empty folder, because GPUROOM_CLAIMS_DIR may be set by mistake.
                if status.st_uid == os.getuid() and stat.S_IMODE(status.st_mode) != 0o1777 and not os.listdir(folder):
                    os.fchmod(folder, 0o1777)
                yield folder
            finally:
                os.close(folder)
        except OSError as error:
            raise GpuroomError(
                f"Cannot keep claims in {self._path}: {error.strerror}. "
                "It must be a real folder of mode 1777; GPUROOM_CLAIMS_DIR moves it."
            ) from None


def _read(folder: int, name: str) -> Claim | None:
    try:
        with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                return None
            claim = decode_printable(file.read(_MAX_FILE_BYTES), Claim)
    except (OSError, ValueError, RecursionError, msgspec.DecodeError):
        return None
    size = claim.request.size
    amounts = [*claim.held_bytes.values(), size.fixed_bytes if size else 0]
    valid = all(0 <= amount <= MAX_BYTES for amount in amounts) and (not size or 0 <= size.card_ratio <= 1)
    if not valid or claim.request.count < 1 or not 0 < claim.created_at < 1e10 or name != claim.id + _SUFFIX:
        return None
    return claim if status.st_uid == 0 else msgspec.structs.replace(claim, user=user_name(status.st_uid))
