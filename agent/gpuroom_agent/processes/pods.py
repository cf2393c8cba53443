"""Name a pod and its container from the kubelet's files, so that no access to the Kubernetes API is needed."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from gpuroom_agent.processes.proc_files import read_text, try_read


class PodNames(NamedTuple):
    namespace: str | None = None
    pod: str | None = None  # its uid, if the name is unknown
    container: str | None = None


def name_pod(pid: int, uid: str, pod_logs: Path) -> PodNames:
    # The kubelet mounts the file for a container's last message from a folder that has the container's name.
    mount = re.search(rf"/{re.escape(uid)}/containers/([a-z0-9-]+)/", read_text(pid, "mountinfo"))
    container = mount[1] if mount else None
    # It names its log folders NAMESPACE_POD_UID/CONTAINER.
    for folder in _list(pod_logs):
        if folder.endswith(f"_{uid}") and folder.count("_") == 2:
            namespace, pod, _ = folder.split("_")
            if container is None and len(containers := _list(pod_logs / folder)) == 1:
                container = containers[0]
            return PodNames(namespace, pod, container)
    return PodNames(None, uid, container)


def _list(folder: Path) -> list[str]:
    return try_read(lambda: os.listdir(folder)) or []
