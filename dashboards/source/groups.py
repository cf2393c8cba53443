"""The groups dashboard: the GPUs that each Slurm account or namespace has been given, and those that it leaves idle."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from gpuroom_core.tracking.gpu_use import PAUSE_S

from . import panels, queries
from .frame import any_of, make_dashboard
from .panels import Column, chart, figure, listing, sorted_by

_IDLE = "The job has done no work on them for a minute or more."


def dashboard() -> Dashboard:
    node, where = queries.picked("node"), queries.picked("node", "account", "namespace")
    allocated, idle, memory = (_per_group(name, where) for name in ("allocated_gpus", "idle_gpus", "memory_bytes"))
    columns = [Column("Allocated", allocated, "none"), Column("Idle", idle, "none"), Column("Memory", memory, "bytes")]
    labels = ("node", "gpu", "job_id", "user", "account", "namespace")
    idle_s = queries.series("gpu_allocation_idle_seconds", ", ".join(labels), where)
    longest = Column("Idle for", f"topk(200, {idle_s} >= {PAUSE_S})", "s")
    contents: tuple[panels.Panel, ...] = (
        panels.origin(node).span(6),
        figure("Allocated GPUs", "Given to Slurm jobs and pods.", f"sum({allocated})").span(6),
        figure("Idle GPUs", _IDLE, f"sum({idle})").span(6),
        figure("Memory", "In use on the allocated GPUs.", f"sum({memory})", "bytes").span(6),
        sorted_by(
            listing("Groups", "`gpuroom usage --by account` has the hours.", ("account", "namespace"), columns),
            "Allocated",
        ),
        sorted_by(
            listing("Idle allocations", "The 200 longest. `gpuroom job ID` reports on one.", labels, [longest]),
            "Idle for",
        ),
        *(
            panels.stacked(chart(f"{title} by group", description, unit, {"{{group}}": _named(query)})).span(8)
            for title, description, unit, query in (
                ("Allocated GPUs", "A MIG instance counts as its fraction of the GPU.", "none", allocated),
                ("Idle GPUs", _IDLE, "none", idle),
                ("Memory", "In use on the allocated GPUs.", "bytes", memory),
            )
        ),
    )
    pickers = [
        any_of("node", "Node", "gpuroom_node_up"),
        *(any_of(name, name.title(), f"gpuroom_group_allocated_gpus{{{node}}}") for name in ("account", "namespace")),
    ]
    return make_dashboard("groups", "The GPUs of each Slurm account and Kubernetes namespace.", pickers, contents)


def _per_group(metric: str, where: str) -> str:
    return f"sum by (account, namespace) ({queries.series(f'group_{metric}', 'node, account, namespace', where)})"


def _named(query: str) -> str:
    """A job has an account or a namespace. It has neither if Slurm runs without accounting."""
    joined = f'label_join({query}, "group", "", "account", "namespace")'
    return f'label_replace({joined}, "group", "(none)", "group", "")'
