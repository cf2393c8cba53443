"""Pieces of PromQL. Each starts with `max by`, so that a cluster scraped through two replicas counts once."""


def picked(*labels: str) -> str:
    """Matchers for the pickers of the same names.

    In a raw string, because Grafana's own escaping for Prometheus leaves double quotes as they are.
    """
    return ", ".join(f"{label}=~`${{{label}:regex}}`" for label in labels)


def series(metric: str, by: str, where: str) -> str:
    return f"max by ({by}) (gpuroom_{metric}{{{where}}})"


def per_gpu(metric: str, where: str) -> str:
    return series(f"gpu_{metric}", "node, gpu", where)


def per_device(metric: str, where: str) -> str:
    """For sums and rankings: without MIG parents, whose figures repeat those of their instances."""
    return f'({per_gpu(metric, where)} unless on (node, gpu) gpuroom_gpu_info{{mig="parent", {where}}})'


def peak_per_step(where: str) -> str:
    """When zoomed out, a step is longer than the metric's one-minute window, so take the maximum over the step."""
    peak = f"gpuroom_gpu_memory_peak_bytes{{{where}}}"
    return f"max by (node, gpu) (max_over_time({peak}[$__interval]) or {peak})"


def peak_ratio(where: str) -> str:
    """The peak as a share of usable memory. That is used plus free, or the total minus the driver's reserve."""
    usable = f"({per_gpu('memory_used_bytes', where)} + {per_gpu('memory_free_bytes', where)})"
    return f"{per_device('memory_peak_bytes', where)} / {usable}"


def with_model(query: str, where: str) -> str:
    return f"({query}) * on (node, gpu) group_left (name) topk by (node, gpu) (1, gpuroom_gpu_info{{{where}}})"


def per_process(where: str) -> str:
    return series("process_memory_bytes", "node, gpu, pid, user, name, namespace, pod, slurm_job", where)


def per_user(where: str) -> str:
    return named(series("user_memory_bytes", "node, user", where))


def named(query: str) -> str:
    """Processes whose owner the agent cannot see have no `user` label."""
    return f'label_replace({query}, "user", "(unknown)", "user", "")'


def alerts(where: str) -> str:
    return series("alert", "severity, kind, node, gpu, user, pid, job_id", where)
