"""Follow the claims on a job's node while it runs: for its warnings, and for its post-mortem."""

import contextlib
from collections import deque

from gpuroom.launch.selection import Selection
from gpuroom_agent.ledger.folder import FolderError
from gpuroom_agent.ledger.node_claims import read_node_claims
from gpuroom_agent.monitor import Observation
from gpuroom_core.alerts.claim_use import LEAVING_S, GpuClaims, measure_claims
from gpuroom_core.postmortem.claims_at_end import BEFORE_END_S, note_claim, worst_of
from gpuroom_core.wire.claim import Claim, PlacementRequest
from gpuroom_core.wire.report import ClaimAtEnd

# Every launch on the node reads every claim file, so the files are read less often than the driver.
_READ_EVERY_S = 5.0


class ClaimWatch:
    def __init__(self, selection: Selection, job_pid: int) -> None:
        self._own = selection.own
        self.own_id = selection.claim_id or f"pid {job_pid}"
        # A job without a claim was still given its GPUs.
        given = {gpu.uuid or "": 0 for gpu in selection.answer.gpus}
        self._no_claim = Claim(
            self.own_id, PlacementRequest(), None, self._own.created_at, 0, 0, job_pid, held_bytes=given
        )
        self._others: list[Claim] = []
        self._read_at, self._process_ids = float("-inf"), set[str]()
        self._claimed_at: dict[str, float] = {}  # by process id
        self._notes: deque[tuple[float, ClaimAtEnd]] = deque()

    def measure(self, observation: Observation, *, fresh: bool = False) -> dict[str, GpuClaims]:
        """Unless `fresh`, the other jobs' claims can be some seconds old."""
        gpus, at = observation.reading.gpus, observation.at
        process_ids = {process.id for gpu in gpus for process in gpu.processes or ()}
        if process_ids != self._process_ids or at - self._read_at > (0 if fresh else _READ_EVERY_S):
            self._others, self._read_at, self._process_ids = [], at, process_ids
            with contextlib.suppress(FolderError):  # The launch has already warned of a folder that it cannot use.
                self._others = [c for c in read_node_claims(self._own.folder, gpus).claims if c.id != self.own_id]
        own = self._own.claim or self._no_claim
        self._claimed_at = {id: last for id, last in self._claimed_at.items() if at - last < LEAVING_S}
        measured = measure_claims(gpus, [own, *self._others], self._own.folder.clock(), self._claimed_at)
        for claims in measured.values():
            self._claimed_at.update((process.id, at) for use in claims.given for process in use.processes)
        return measured

    def note(self, observation: Observation, measured: dict[str, GpuClaims]) -> None:
        at, own = observation.at, self._own.claim
        while self._notes and self._notes[0][0] < at - BEFORE_END_S:
            self._notes.popleft()
        for gpu in observation.reading.gpus:
            claims = measured.get(gpu.device.uuid)
            if own and claims and (claimed_bytes := own.held_bytes.get(gpu.device.uuid)):
                self._notes.append((at, note_claim(gpu, claims, self.own_id, claimed_bytes)))

    def at_end(self) -> list[ClaimAtEnd]:
        """One for each GPU of the claim."""
        notes = [note for _, note in list(self._notes)]
        labels = dict.fromkeys(note.gpu_label for note in notes)
        return list(filter(None, (worst_of(note for note in notes if note.gpu_label == label) for label in labels)))
