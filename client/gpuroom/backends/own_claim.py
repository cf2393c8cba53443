"""The claim of one launch: its key, and its file in the node's claims folder."""

import os
import threading

from msgspec import structs

from gpuroom_agent.ledger.claim_files import CLAIM_SUFFIX, ClaimFile
from gpuroom_agent.ledger.folder import ClaimsFolder
from gpuroom_agent.ledger.job_process import JobProcess
from gpuroom_core.placement.claim_keys import id_of_secret, secret_of_key
from gpuroom_core.wire.claim import Claim


class OwnClaim:
    """The methods that write raise FolderError. They may be called from any thread."""

    def __init__(self, folder: ClaimsFolder, *, lasts_with_job: bool) -> None:
        """Without `lasts_with_job`, a granted claim is never renewed, and lasts until it expires."""
        self.folder, self._lasts_with_job = folder, lasts_with_job
        self.is_on_this_node = True  # if not, it gets no file
        self.claim: Claim | None = None  # as its file has it, or should have it
        self._job: JobProcess | None = None
        self._lock_descriptor: int | None = None
        self._mutex = threading.RLock()
        self.start_again()

    @property
    def id(self) -> str:
        return self._id_and_secret[0] if self._id_and_secret else id_of_secret(self.secret)

    @property
    def secret(self) -> str:
        return self._id_and_secret[1] if self._id_and_secret else secret_of_key(self.key)

    def start_again(self) -> None:
        """Become a new claim, at the end of the queue."""
        self.remove_file()
        self.key = os.urandom(20).hex()
        self._id_and_secret: tuple[str, str] | None = None
        self.created_at = self.folder.clock()
        self.server_url: str | None = None  # of the server that knows it
        self.is_unanswered = False  # it was sent to a server, which may have granted it without our knowledge

    def adopt(self, claim_id: str, secret: str, server_url: str) -> None:
        """A server has just created the claim. That of 512f7a3 ignores the key, and chooses an id by itself."""
        if self.claim and claim_id != self.id:
            self.remove_file()
        self._id_and_secret, self.server_url, self.created_at = (claim_id, secret), server_url, self.folder.clock()

    def write_file(self, claim: Claim) -> None:
        with self._mutex:
            self.claim, name = claim, claim.id + CLAIM_SUFFIX
            uses_lock = self._lasts_with_job or claim.waiting
            content = ClaimFile(**structs.asdict(claim), uses_lock=uses_lock, job=self._job, server=self.server_url)
            if uses_lock:
                self._replace_lock(self.folder.write_locked(name, content, 0o644))
            else:
                self.folder.write(name, content, 0o644)
                self._replace_lock(None)

    def renew_file(self) -> None:
        """This also brings back a file that someone has deleted."""
        with self._mutex:
            if self.claim:
                self.write_file(structs.replace(self.claim, expires_at=self.folder.clock() + self.claim.ttl_s))

    def note_job(self, pid: int) -> None:
        """From now on the claim also lasts while this process does, even if the launch is killed."""
        self._job = JobProcess.of(pid)
        self.renew_file()

    def name_own_process(self, pid: int) -> None:
        """The job is this process and its descendants. The other children of the launch are other jobs."""
        with self._mutex:
            self.claim = self.claim and structs.replace(self.claim, pid=pid)

    def remove_file(self) -> None:
        with self._mutex:
            if self.claim:
                self.folder.remove(self.claim.id + CLAIM_SUFFIX)
            self.claim = None
            self._replace_lock(None)

    def _replace_lock(self, descriptor: int | None) -> None:
        previous, self._lock_descriptor = self._lock_descriptor, descriptor
        if previous is not None:
            os.close(previous)
