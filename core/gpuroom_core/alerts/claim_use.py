"""Compare what each job holds on a GPU with what it has claimed there."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec import Struct, structs

from gpuroom_core.placement.claims import match_processes
from gpuroom_core.units import GIB, MIB
from gpuroom_core.wire.claim import Claim
from gpuroom_core.wire.report import NO_JOB_BYTES, Gpu, Process

# A job's claim can end before the driver's list shows that its processes have gone.
LEAVING_S = 15.0


def tolerance_bytes(claimed_bytes: int) -> int:
    """A job counts as within its claim up to this much above it, because no cap covers the CUDA context exactly."""
    return min(GIB, max(256 * MIB, claimed_bytes // 20))


class ClaimUse(Struct, gc=False):
    """One job on one GPU."""

    claim: Claim
    claimed_bytes: int  # 0 if the job was not given this GPU
    processes: list[Process] = []
    used_bytes: int = 0  # a lower bound, unless `is_measured`
    is_guess: bool = False  # only the order in which the processes started connects them with the claim

    @property
    def is_measured(self) -> bool:
        return bool(self.processes) and all(process.used_bytes is not None for process in self.processes)

    @property
    def unused_bytes(self) -> int:
        return max(0, self.claimed_bytes - self.used_bytes)

    @property
    def is_over(self) -> bool:
        return self.used_bytes > self.claimed_bytes + tolerance_bytes(self.claimed_bytes)

    @property
    def largest(self) -> Process:
        return max(self.processes, key=lambda process: process.used_bytes or 0)

    def add(self, process: Process) -> None:
        self.processes.append(process)
        self.used_bytes += process.used_bytes or 0


class GpuClaims(Struct, gc=False):
    """The use of one GPU, divided among its claims."""

    given: list[ClaimUse]  # the claims on this GPU
    not_given: list[ClaimUse]  # the jobs that are here, but have claimed other GPUs
    unclaimed: list[Process]
    leaving: list[Process]  # their claim has just ended
    unlisted_bytes: int  # without what may belong to a claimed job that the driver does not show

    @property
    def promised_bytes(self) -> int:
        """What the GPU holds once every job has filled its claim."""
        jobs_bytes = sum(max(use.claimed_bytes, use.used_bytes) for use in (*self.given, *self.not_given))
        return jobs_bytes + sum(process.used_bytes or 0 for process in self.unclaimed) + self.unlisted_bytes

    @property
    def offenders(self) -> list[ClaimUse]:
        return [use for use in self.given if use.is_over] + self.not_given


def measure_claims(
    gpus: Sequence[Gpu], claims: Iterable[Claim], now: float, just_claimed_ids: Collection[str] = ()
) -> dict[str, GpuClaims]:
    """By UUID, for the GPUs that a claim concerns. `just_claimed_ids` are the processes that had a claim a moment ago.

    A claim of 0 bytes says only which GPUs a job was given.
    """
    by_id: dict[str, Claim] = {}
    by_pid: dict[int, list[Claim]] = defaultdict(list)
    by_uuid: dict[str, list[Claim]] = defaultdict(list)
    known_uuids = {gpu.device.uuid for gpu in gpus}
    for claim in claims:
        if (claim.pid or claim.expires_at > now) and not known_uuids.isdisjoint(claim.held_bytes):
            by_id[claim.id] = claim
            if claim.pid:
                by_pid[claim.pid].append(claim)
            for uuid, held_bytes in claim.held_bytes.items():
                by_uuid[uuid] += [claim] if held_bytes else []
    result = {}
    # A MIG parent lists its instances' processes again.
    for gpu in [gpu for gpu in gpus if not gpu.device.partitioned] if by_id else ():
        owned = [(process, _certain_claim(process, gpu, by_id, by_pid, now)) for process in gpu.processes or ()]
        if (here := by_uuid[gpu.device.uuid]) or any(claim for _, claim in owned):
            result[gpu.device.uuid] = _divide(gpu, here, owned, just_claimed_ids)
    return result


def _certain_claim(
    process: Process, gpu: Gpu, by_id: Mapping[str, Claim], by_pid: Mapping[int, list[Claim]], now: float
) -> Claim | None:
    identity, uuid = process.identity, gpu.device.uuid
    named = by_id.get(identity.claim_id or "")
    if named and uuid in named.held_bytes:
        return named
    # A process that names a claim is not part of another one that its parent holds. It can take one itself.
    pids = (identity.pid,) if identity.claim_id else (identity.pid, *identity.ancestors)
    related = next((by_pid[pid] for pid in pids if pid in by_pid), [])
    for claim in related:
        if uuid in claim.held_bytes:
            was_there = identity.pid in claim.earlier_pids or process.id in claim.earlier_process_ids
            return None if was_there and claim.pid != identity.pid else claim
    # A notebook may have opened this GPU before it took the claim.
    return named or next((c for c in related if process.age_s <= now - (c.granted_at or c.created_at)), None)


def _divide(
    gpu: Gpu, claims: list[Claim], owned: list[tuple[Process, Claim | None]], just_claimed_ids: Collection[str]
) -> GpuClaims:
    uuid, given = gpu.device.uuid, {claim.id: ClaimUse(claim, claim.held_bytes[gpu.device.uuid]) for claim in claims}
    not_given: dict[str, ClaimUse] = {}
    others = []
    for process, claim in owned:
        if claim and claim.id in given:
            given[claim.id].add(process)
        elif claim and uuid not in claim.held_bytes and _has_context(process):
            not_given.setdefault(claim.id, ClaimUse(claim, 0)).add(process)
        else:
            others.append(process)
    uses = list(given.values())
    if not all(use.processes for use in uses):
        uses = _join_claims_of_one_launcher(uses)
        others = _guess(gpu, [use for use in uses if not use.processes], others)
    unseen_bytes = sum(use.unused_bytes for use in uses if not use.is_measured)
    return GpuClaims(
        uses,
        list(not_given.values()),
        [process for process in others if process.id not in just_claimed_ids],
        [process for process in others if process.id in just_claimed_ids],
        max(0, (gpu.unlisted_bytes or 0) - unseen_bytes),
    )


def _has_context(process: Process) -> bool:
    """A graphics library lists a few MiB on every GPU that it only looks at."""
    return process.used_bytes is None or process.used_bytes >= NO_JOB_BYTES


def _join_claims_of_one_launcher(uses: list[ClaimUse]) -> list[ClaimUse]:
    """Ancestry cannot tell the claims of one process apart, so the processes that it finds may use all of them."""
    by_ancestry = {
        use.claim.pid: use for use in uses if any(process.identity.claim_id is None for process in use.processes)
    }
    joined = []
    for use in uses:
        if not use.processes and (first := by_ancestry.get(use.claim.pid)):
            first.claimed_bytes += use.claimed_bytes
        else:
            joined.append(use)
    return joined


def _guess(gpu: Gpu, empty: list[ClaimUse], processes: list[Process]) -> list[Process]:
    """Give processes to the claims that have none, as placement does. Returns the processes that are left."""
    if not empty or not processes:
        return processes
    by_id, left = {use.claim.id: use for use in empty}, []
    matches = match_processes(structs.replace(gpu, processes=processes), [use.claim for use in empty])
    for process in processes:
        identity, use = process.identity, by_id.get(matches.get(process.id, ""))
        # Outside a container, a process whose ancestors are known and lack the claim's PID is not its job.
        if use is None or identity.claim_id or (use.claim.pid and identity.ancestors and not identity.container):
            left.append(process)
        else:
            use.is_guess = True
            use.add(process)
    if any(use.is_over for use in empty):
        _pair_by_size(empty)
    return left


def _pair_by_size(uses: list[ClaimUse]) -> None:
    """Jobs do not reach the GPU in the order of their claims. Blame none if they fit in another order."""
    jobs = sorted(((use.used_bytes, use.processes) for use in uses), key=lambda job: job[0])
    pairs = list(zip(sorted(uses, key=lambda use: use.claimed_bytes), jobs, strict=True))
    if all(
        used_bytes <= use.claimed_bytes + tolerance_bytes(use.claimed_bytes)
        and all(_may_belong_to(use.claim, process) for process in processes)
        for use, (used_bytes, processes) in pairs
    ):
        for use, job in pairs:
            (use.used_bytes, use.processes), use.is_guess = job, True


def _may_belong_to(claim: Claim, process: Process) -> bool:
    return (
        bool(process.identity.container)
        or None in (claim.user, process.identity.user)
        or (claim.user == process.identity.user)
    )
