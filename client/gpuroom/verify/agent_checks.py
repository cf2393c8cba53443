"""Compare what the running agent reports with what this command sees."""

import contextlib
from collections.abc import Sequence

from gpuroom.backends.api_client import ApiClient
from gpuroom.config.schema import ConfigFile
from gpuroom.verify.check import Check, mib, ok_if
from gpuroom_core.errors import GpuroomError
from gpuroom_core.wire import api
from gpuroom_core.wire.report import Gpu


class AgentView:
    """The server's errors are not passed on, because they name its address."""

    def __init__(self, config: ConfigFile, gpus: Sequence[Gpu]) -> None:
        self._client, self.node = ApiClient(config, timeout_s=5), None
        with contextlib.suppress(GpuroomError):
            nodes = self._client.nodes_with({gpu.device.uuid for gpu in gpus})
            self.node = next((node for node in nodes if node.up and not node.exporter), None)

    @property
    def is_released(self) -> bool:
        return self.node is not None and "driver_released" in self.node.problem_codes

    def check_version(self, driver_version: str | None) -> Check:
        if self.node is None:
            return Check("skip", "agent", "no server reports these GPUs, so only this command's readings were checked.")
        if self.node.driver_version == driver_version:
            return Check("ok", "agent", f"it has version {self.node.agent_version}, and sees the same driver.")
        versions = f"it sees the driver {self.node.driver_version}, and a new process sees {driver_version}"
        return Check("FAIL", "agent", f"{versions}. Restart the agent.")

    def process_of(self, claim_id: str | None, pid: int, uuid: str) -> api.ProcessView | None:
        """An agent on the host knows a process in a container by another PID, but can still see its claim."""
        with contextlib.suppress(GpuroomError):
            for gpu in self._client.pages("gpus", api.Gpus, {"node": self.node.node}) if self.node else ():
                if gpu.uuid == uuid:
                    return next((each for each in gpu.processes if each.pid == pid or each.claim_id == claim_id), None)
        return None


def check_agents_job(seen: api.ProcessView | None, user: str, peak_bytes: int | None, *, agrees: bool) -> Check:
    if seen is None:
        return Check("FAIL", "agent's view", "the agent does not report the job. Read the agent's log.")
    owner = "its user" if seen.user == user else "another user" if seen.user else "no user"
    text = f"it reports the job with {owner} and a peak of {mib(seen.peak_bytes)}; this command saw {mib(peak_bytes)}."
    return Check("FAIL" if not agrees else ok_if(seen.user == user, "note"), "agent's view", text)
