"""The environment of a job: the caller's, and the variables that docs/running-jobs.md lists."""

import os
from collections.abc import Mapping
from pathlib import Path

import gpuroom_probe
from gpuroom.launch.run_options import Launch
from gpuroom.launch.selection import Selection
from gpuroom_probe.install import FOLDER_VARIABLE, LIMITS_VARIABLE, SNAPSHOT_VARIABLE
from gpuroom_probe.limits import allowed_ratio, format_limits
from gpuroom_probe.xla_limits import JAX_NEW_VARIABLE, JAX_OLD_VARIABLE

_ATTEMPT_VARIABLE = "GPUROOM_ATTEMPT"
_STARTUP_FOLDER = Path(gpuroom_probe.__file__).with_name("startup")
_EMPTY_PATH_VARIABLE = "GPUROOM_PROBE_PYTHONPATH_WAS_EMPTY"  # `sitecustomize.py` gives the reason.
_PROBE_VARIABLES = (FOLDER_VARIABLE, SNAPSHOT_VARIABLE, LIMITS_VARIABLE)
# Without these, JAX takes 75% of the GPU at its start, and TensorFlow nearly all of it.
_GROW_AS_NEEDED = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
# Without this, `setproctitle` overwrites /proc/PID/environ, where the agent reads the job's claim and Slurm id.
_KEEP_ENVIRONMENT = {"SPT_NOENV": "1"}


def caller_environment() -> dict[str, str]:
    """The environment with which this process was started. Python can change LC_CTYPE in `os.environ` (PEP 538)."""
    try:
        entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    except OSError:
        return dict(os.environ)
    environment: dict[str, str] = {}
    for name, separator, value in (entry.partition("=") for entry in entries):
        if name and separator:
            environment.setdefault(name, value)
    return environment


def job_environment(
    launch: Launch,
    selection: Selection,
    *,
    attempt: int,
    has_size: bool,
    limits: dict[str, tuple[int, int]],
    probe_folder: Path | None,
) -> dict[str, str]:
    """`limits` is empty if the job is not to be capped."""
    # If `run` is itself started by a job, the probe of that outer job must not load.
    environment = {name: value for name, value in launch.environment.items() if name not in _PROBE_VARIABLES}
    environment = _KEEP_ENVIRONMENT | environment | selection.environment()
    if launch.options.retries is not None:
        environment[_ATTEMPT_VARIABLE] = str(attempt)
    if has_size:
        environment = _GROW_AS_NEEDED | environment
    if limits and not has_own_jax_share(environment):
        environment[JAX_OLD_VARIABLE] = str(allowed_ratio(limits))
    if probe_folder:
        environment = _with_probe_on_path(environment) | {FOLDER_VARIABLE: str(probe_folder)}
        if launch.options.snapshot:
            environment[SNAPSHOT_VARIABLE] = launch.folder
        if limits:
            environment[LIMITS_VARIABLE] = format_limits(limits)
    return environment


def has_own_jax_share(environment: Mapping[str, str]) -> bool:
    return bool(environment.get(JAX_OLD_VARIABLE) or environment.get(JAX_NEW_VARIABLE))


def _with_probe_on_path(environment: dict[str, str]) -> dict[str, str]:
    python_path = environment.get("PYTHONPATH", "")
    if not python_path:
        return environment | {"PYTHONPATH": str(_STARTUP_FOLDER), _EMPTY_PATH_VARIABLE: "1"}
    if python_path.split(os.pathsep)[0] == str(_STARTUP_FOLDER):  # An outer `run` has put it there.
        return environment
    kept = {name: value for name, value in environment.items() if name != _EMPTY_PATH_VARIABLE}
    return kept | {"PYTHONPATH": f"{_STARTUP_FOLDER}{os.pathsep}{python_path}"}
