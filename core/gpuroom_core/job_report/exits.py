"""How a Slurm job or a pod has ended."""

from gpuroom_core.postmortem.diagnosis import KILLED, STOP_SIGNALS
from gpuroom_core.wire.api import EndedJob
from gpuroom_core.wire.report import JobExit

# Slurm's reasons that say more than the exit status does.
_REASONS = {
    "TimeLimit": ("time_limit", "it reached its time limit"),
    "DeadLine": ("time_limit", "it reached its deadline"),
    "OutOfMemory": ("failed", "out of host RAM, not of GPU memory"),
    "Requeued": ("requeued", "Slurm will start it again, and these are the figures of its last run"),
    "NodeDown": ("failed", "one of its nodes failed"),
}


def describe_exit(exit: JobExit | None, oom: EndedJob | None) -> tuple[str, str, int | None]:
    """The state, a few words, and the exit status in the shell's form. `oom` is a process that died of GPU memory."""
    is_certain = oom is not None and oom.state == "failed"
    if exit is None:
        return "failed" if is_certain else "ended", oom.outcome if oom else "", None
    status = exit.shell_status
    if exit.reason in _REASONS:
        return *_REASONS[exit.reason], status
    if exit.signal and status in (*STOP_SIGNALS, KILLED):
        return "cancelled", f"signal {exit.signal}, from a person or from Slurm", status
    if status:
        return "failed", f"exit status {status}" + (f", {oom.outcome}" if oom else ""), status
    # A batch script has the status of its last command, which can hide the failure of an earlier one.
    return (
        ("failed", f"{oom.outcome}, although its script exited with 0", 0)
        if oom and is_certain
        else ("finished", "", 0)
    )
