"""Name a process in a sentence."""

from gpuroom_core.wire.report import Identity


def name_process(identity: Identity) -> str:
    user = f"uncertain user {identity.user}" if identity.user_is_uncertain else f"user {identity.user or 'unknown'}"
    details = [f"PID {identity.pid}", user]
    if identity.slurm_job:
        details.append(f"Slurm job {identity.slurm_alias or identity.slurm_job}")
    elif identity.pod:
        details.append(f"pod {identity.namespace}/{identity.pod}" if identity.namespace else f"pod {identity.pod}")
    elif identity.container:
        details.append(f"container {identity.container}")
    return f"{identity.name or 'a process'} ({', '.join(details)})"
