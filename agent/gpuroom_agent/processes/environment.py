"""Read the few variables that say which job a process belongs to, even if the process has overwritten them."""

from collections.abc import Mapping, Sequence

from gpuroom_agent.processes.proc_files import read_text
from gpuroom_agent.processes.slurm import SLURM_PREFIXES
from gpuroom_core.placement.claims import CLAIM_VARIABLE

RANK_VARIABLE = "LOCAL_RANK"
NOTEBOOK_VARIABLE = "JPY_SESSION_NAME"
# No other variable is kept, because it can hold a secret.
_KEPT_PREFIXES = (f"{CLAIM_VARIABLE}=", f"{RANK_VARIABLE}=", f"{NOTEBOOK_VARIABLE}=", *SLURM_PREFIXES)


def read_job_variables(pid: int, ancestors: Sequence[int], known: Mapping[str, str]) -> dict[str, str]:
    """`known` is the result of the previous read of this process.

    To make room for a title, `setproctitle` overwrites all or a part of /proc/PID/environ. The missing values are then
    taken from the previous read, or else from the ancestors, up to the first one whose environment is whole.
    """
    text = read_text(pid, "environ")
    variables = {**known, **kept_variables(text)}
    for ancestor in ancestors:
        if not _is_overwritten(text):
            break
        text = read_text(ancestor, "environ")
        variables = kept_variables(text) | variables
    return variables


def kept_variables(text: str, prefixes: tuple[str, ...] = _KEPT_PREFIXES) -> dict[str, str]:
    # If a name occurs twice, a program gets the first value.
    entries = (entry.partition("=") for entry in reversed(text.split("\0")) if entry.startswith(prefixes))
    return {name: value for name, _, value in entries}


def _is_overwritten(text: str) -> bool:
    """The rest of a title's room is filled with zero bytes or with spaces. A whole environment has NAME=VALUE first."""
    return bool(text) and ("\0\0" in text or "=" not in text.partition("\0")[0])
