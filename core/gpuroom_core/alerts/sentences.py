"""Word an alert from its facts. Figures that are no longer current are in the past tense, and have no countdown."""

import re
from typing import NamedTuple

from gpuroom_core.alerts import facts
from gpuroom_core.alerts.finding import Finding
from gpuroom_core.process_names import name_process
from gpuroom_core.text import counted, some_of
from gpuroom_core.units import format_bytes, format_duration, format_growth
from gpuroom_core.wire.report import ScheduledJob

LEAK_ACTION = (
    "Save a checkpoint. Then look for something kept from every step, such as a loss summed without .item(); "
    "a smaller batch only delays the end."
)
# An alert of database format 5 or older has only its sentences.
_OLD_COUNTDOWN = re.compile(r" (At that rate the GPU is full|It is climbing) .*")
_NAMED_CLAIMS = 4
_NAMED_GPUS = 16


class Words(NamedTuple):
    summary: str
    action: str


class _Context(NamedTuple):
    node: str
    gpu_label: str | None
    oom_in_s: float | None
    is_past: bool

    @property
    def place(self) -> str:
        return f"{self.node} GPU {self.gpu_label}".lstrip()  # A log has no node name.

    def verb(self, present: str, past: str) -> str:
        return past if self.is_past else present

    def holds(self, holder: facts.Holding) -> str:
        return f"{name_process(holder.identity)} {self.verb('holds', 'held')} {format_bytes(holder.used_bytes)}"


def word_finding(finding: Finding, node: str, *, is_past: bool = False) -> Words:
    at = _Context(node, finding.gpu_label, None if is_past else finding.oom_in_s, is_past)
    summary, action = _word_facts(finding, at)
    # With an exporter there are no processes, and only this says whose GPU it is.
    if finding.facts and finding.job and finding.uuid and not finding.process_id:
        summary += f" The GPU {at.verb('belongs', 'belonged')} to {finding.job.title}."
    return Words(summary, action)


def when_full(oom_in_s: float) -> str:
    return f"in about {format_duration(oom_in_s)}" if oom_in_s >= 1 else "at any moment"


def _word_facts(finding: Finding, at: _Context) -> Words:
    match finding.facts:
        case facts.NearOom() as found:
            return _near_oom(found, at)
        case facts.WasNearOom() as found:
            return _was_near_oom(found, at)
        case facts.Leak() as found:
            return _leak(found, at)
        case facts.IdleHolder() as found:
            return _idle_holder(found, at)
        case facts.StrayContext() as found:
            return _stray_context(found, at)
        case facts.IdleAllocation() as found if finding.job:
            return _idle_allocation(found, finding.job, at)
        case facts.BrokenClaim() as found:
            return _broken_claim(found, at)
        case facts.Overbooked() as found:
            return _overbooked(found, at)
        case facts.HardwareFault() as found:
            return _hardware_fault(found, at)
    return Words(_OLD_COUNTDOWN.sub("", finding.summary) if at.is_past else finding.summary, finding.action)


def _near_oom(found: facts.NearOom, at: _Context) -> Words:
    parts = [
        f"{at.place} {at.verb('is', 'was')} {found.peak_bytes / found.usable_bytes:.0%} full at its peak: "
        f"{format_bytes(found.peak_bytes)} of {format_bytes(found.usable_bytes)}"
    ]
    holders = [at.holds(holder) for holder in found.holders if holder.used_bytes is not None]
    if found.unlisted_bytes is not None:
        holders.append(f"{format_bytes(found.unlisted_bytes)} {at.verb('belongs', 'belonged')} to no listed process")
    if holders:
        parts.append("; ".join(holders))
    if job := found.outgrowing:
        has_passed = job.used_bytes > job.claimed_bytes
        verb = at.verb("has passed", "had passed") if has_passed else f"{at.verb('is', 'was')} growing out of"
        parts.append(f"The job of {_name_job(job)} {verb} its claim of {format_bytes(job.claimed_bytes)}")
    climb = f" at {format_growth(found.climb_bytes_per_s)}" if found.climb_bytes_per_s else ""
    if at.oom_in_s is not None:
        parts.append(f"It is climbing{climb} and will be full {when_full(at.oom_in_s)}")
    elif climb:
        parts.append(f"It was climbing{climb}")
    elif found.is_rising:
        parts.append(f"Its memory {at.verb('is', 'was')} still moving")
    action = (
        "Move one of the jobs to another GPU; `gpuroom pick` finds one."
        if found.is_shared
        else "Save a checkpoint, and start nothing else on this GPU. A smaller batch makes room."
    )
    return Words(". ".join(parts) + ".", action)


def _was_near_oom(found: facts.WasNearOom, at: _Context) -> Words:
    parts = [
        f"{at.place} was {found.peak_bytes / found.usable_bytes:.0%} full until a job left it",
        f"It {at.verb('is now', 'was then')} {found.used_bytes / found.usable_bytes:.0%} full",
        "; ".join(at.holds(holder) for holder in found.holders if holder.used_bytes is not None),
    ]
    return Words(". ".join(filter(None, parts)) + ".", "Nothing needs doing, unless another job fills it again.")


def _leak(found: facts.Leak, at: _Context) -> Words:
    if found.holder:
        subject = f"{at.holds(found.holder)} on {at.place}"
    else:
        whose = " for no listed process" if found.lists_processes else ""
        subject = f"{at.place} {at.verb('holds', 'held')} {format_bytes(found.unlisted_bytes)}{whose}"
    growth = f"{format_growth(found.growth.bytes_per_s)} for {format_duration(found.growth.seen_s)}"
    countdown = "" if at.oom_in_s is None else f" At that rate the GPU is full {when_full(at.oom_in_s)}."
    return Words(f"{subject} and {at.verb('has', 'had')} grown by {growth}.{countdown}", LEAK_ACTION)


def _idle_holder(found: facts.IdleHolder, at: _Context) -> Words:
    return Words(
        f"{at.holds(found.holder)} on {at.place} "
        f"and {at.verb('has', 'had')} done no work for {format_duration(found.idle_s)}.",
        "If it hangs or is forgotten, its owner can end it to free the memory: "
        f"`kill {found.holder.identity.pid}` on that node.",
    )


def _stray_context(found: facts.StrayContext, at: _Context) -> Words:
    summary = (
        f"{at.holds(found.holder)} on {at.place} and {at.verb('does', 'did')} nothing there; "
        f"its job {at.verb('works', 'worked')} on GPU {', '.join(found.job_gpu_labels)}. That is a stray CUDA context, "
        f"and it {at.verb('takes', 'took')} {format_bytes(found.holder.used_bytes)} from other jobs."
    )
    action = (
        f"The job already runs under gpuroom, so look in its code for what opens GPU {at.gpu_label}, "
        "such as `torch.load` without `map_location`."
        if found.holder.identity.claim_id
        else f"Start the job with `gpuroom run`, or with CUDA_VISIBLE_DEVICES={','.join(found.job_gpu_labels)}, "
        f"so that it cannot see GPU {at.gpu_label}."
    )
    return Words(summary, action)


def _idle_allocation(found: facts.IdleAllocation, job: ScheduledJob, at: _Context) -> Words:
    has, them = at.verb("has", "had"), "them" if len(found.idle_labels) > 1 else "it"
    owners = ", ".join(f"{kind} {name}" for kind, name in (("user", job.user), ("account", job.account)) if name)
    summary = (
        f"{job.title[0].upper()}{job.title[1:]}{f' ({owners})' if owners else ''} {has} "
        f"{counted(found.given_count, 'GPU')} on {at.node}, and {has} done no work on GPU "
        f"{some_of(list(found.idle_labels), _NAMED_GPUS)} for {format_duration(found.idle_s)}."
    )
    if not found.was_opened:
        summary += f" No process of the job {has} opened {them}."
    uses_some = len(found.idle_labels) < found.given_count
    fix = "ask for fewer GPUs next time" if uses_some else "end the job if it is no longer needed"
    return Words(summary, f"No other job can have {them} meanwhile, so {fix}. `gpuroom job {job.id}` has the figures.")


def _broken_claim(found: facts.BrokenClaim, at: _Context) -> Words:
    job, count = found.job, found.process_count
    subject = _name_job(job) if count == 1 else f"The job of {_name_job(job)}, with its {count} processes,"
    size = format_bytes(job.used_bytes) if job.used_bytes else "memory"
    summary = f"{subject} {at.verb('holds', 'held')} {size} on {at.place}, "
    if found.given_labels:
        summary += f"but it was given GPU {', '.join(found.given_labels)}."
        action = (
            "Its owner should start it again without whatever chooses another GPU, such as a script that sets "
            "CUDA_VISIBLE_DEVICES, or `deepspeed --num_gpus`."
        )
    else:
        summary += f"which is more than its claim of {format_bytes(job.claimed_bytes)}."
        action = (
            "Its owner should start it again with a larger --mem, or make it use less. "
            "`gpuroom run --limit` keeps a job within its --mem."
        )
    if found.has_no_size:
        summary += " It asked for no size, so its claim is the room that the GPU had when it started."
    if found.is_guess:
        summary += " Only its start time connects it with that claim."
    if found.harmed:
        takes = at.verb("takes room that others have", "took room that others had")
        summary += f" It {takes} claimed: {_name_claims(found.harmed)}."
        action += " The other jobs can run out of memory until then, so they should save a checkpoint."
    return Words(summary, action)


def _overbooked(found: facts.Overbooked, at: _Context) -> Words:
    claimed_bytes = sum(job.claimed_bytes for job in found.jobs)
    return Words(
        f"The claims on {at.place} {at.verb('add', 'added')} up to {format_bytes(claimed_bytes)}, but it has only "
        f"{format_bytes(found.usable_bytes)}: {_name_claims(found.jobs)}.",
        "These jobs can run out of memory although they stay within their claims. "
        "Save a checkpoint, and start one of them again, so that it gets other room.",
    )


def _hardware_fault(found: facts.HardwareFault, at: _Context) -> Words:
    if at.gpu_label is None:
        action = "Run `gpuroom doctor` on that node."
        if found.is_exported:
            action = "The GPUs may be fine. No job is sent there until the exporter works again."
        return Words(f"No GPU of {at.node} {at.verb('can', 'could')} be read: {found.fault}.", action)
    action = "Run `gpuroom doctor` on that node; `gpuroom drain --release` allows a reset."
    if found.is_exported:
        tool = "amd-smi" if found.vendor == "AMD" else "nvidia-smi"
        action = f"Run `{tool}` on that node, and read the log of its exporter."
    return Words(f"{at.place} {at.verb('is', 'was')} unhealthy: {found.fault}.", f"No job is sent there. {action}")


def _name_claims(jobs: tuple[facts.ClaimedJob, ...]) -> str:
    names = [f"{format_bytes(job.claimed_bytes)} for {_name_job(job)}" for job in jobs[:_NAMED_CLAIMS]]
    return "; ".join(names) + (f"; and {len(jobs) - len(names)} more" if len(jobs) > len(names) else "")


def _name_job(job: facts.ClaimedJob) -> str:
    return name_process(job.process.identity) if job.process else f"a job of {job.user or 'an unknown user'}"
