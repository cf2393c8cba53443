"""Run a small CUDA job whose memory is known, and check what gpuroom sees of it."""

from collections.abc import Iterator

from gpuroom.launch.selection import Selection
from gpuroom.verify.agent_checks import AgentView, check_agents_job
from gpuroom.verify.check import Check, Result, mib, ok_if, seconds
from gpuroom.verify.child import Child
from gpuroom.verify.recorder import Recorder
from gpuroom_agent.drivers.nvidia.bare_scripts import bare_script_command
from gpuroom_agent.drivers.nvidia.limits import START_S
from gpuroom_agent.processes.accounts import my_name
from gpuroom_agent.processes.attribution import in_host_pid_namespace
from gpuroom_core.tracking.events import ProcessSample
from gpuroom_core.units import GIB, MIB

HELD_BYTES, SPIKE_BYTES, SPIKE_S = GIB, 512 * MIB, 0.3
CLAIMED = "3G"  # The rest is for the CUDA context, which takes up to 1 GiB.
_SPARE_BYTES = 512 * MIB  # This much must stay free for the GPU's other jobs, by CUDA's own count.
# The driver rounds an allocation up, and adds page tables to it.
_TOLERANCE_BYTES = 32 * MIB
# gpuroom lists processes and reads their activity at least every 5 s. These allow for two and three such periods.
_SEEN_WITHIN_S, _STATE_WITHIN_S = 11, 16
_CUDA_ERRORS = {2: "out of memory", 46: "the GPU is busy or unavailable", 100: "no GPU", 803: "driver mismatch"}


class JobFailed(Exception):
    """The job cannot go on. The argument is the line for the report."""


class KnownJob:
    def __init__(self, recorder: Recorder, selection: Selection) -> None:
        self._recorder, self._selection = recorder, selection
        self._uuid, self._label = selection.answer.gpus[0].uuid or "", selection.answer.gpus[0].label
        recorder.catch_up()
        gpu = next((gpu for gpu in recorder.gpus() if gpu.device.uuid == self._uuid), None)
        self._earlier_pids = {process.identity.pid for process in (gpu and gpu.processes) or ()}
        self._before_bytes, self._is_unified = (gpu and gpu.used_bytes) or 0, bool(gpu and gpu.device.unified)
        self._keeps_pages = bool(gpu and gpu.device.is_numa_node)
        self._had_unlisted_job = bool(gpu and (gpu.unlisted_bytes or 0) > GIB)
        self._listed_pid: int | None = None
        self._changed_at = 0.0
        self._child = Child(bare_script_command("cuda_job.py"), selection.environment())

    def start(self) -> Iterator[Check]:
        """Nothing is allocated on a GPU that was not claimed, or on one that CUDA finds nearly full."""
        given = "UUID" if self._selection.visible.startswith("MIG-") else "index"
        if self._ask("find_gpu") != [self._uuid[4:]]:
            fix = "Nothing was allocated. Use `gpuroom run --uuid` on this machine."
            raise JobFailed(Check("FAIL", "GPU order", f"the {given} of GPU {self._label} opens another GPU. {fix}"))
        yield Check("ok", "GPU order", f"GPU {self._label} is claimed, and its {given} opens that same GPU in CUDA.")
        if (free_bytes := int(self._ask("open")[0])) < HELD_BYTES + SPIKE_BYTES + _SPARE_BYTES:
            text = f"gpuroom found room, but CUDA has only {mib(free_bytes)} free. Nothing was allocated."
            raise JobFailed(Check("FAIL", "room", text))
        self._ask("prepare")
        self._recorder.wait_until(self._process, _SEEN_WITHIN_S)
        yield self._check_identity()

    def hold(self) -> Check:
        process_before, gpu_before = self._settled_sizes()
        self._ask("hold", HELD_BYTES)
        process_after, gpu_after = self._settled_sizes()
        rises = {"the GPU": gpu_after - gpu_before} if self._is_alone() else {}
        if process_before is not None and process_after is not None:
            rises["the process"] = process_after - process_before
        if not rises:
            return Check("skip", "allocation", "the job has no size, and others use the same memory.")
        seen = " and ".join(f"{name} grew by {mib(rise_bytes)}" for name, rise_bytes in rises.items())
        agrees = all(abs(rise_bytes - HELD_BYTES) <= _TOLERANCE_BYTES for rise_bytes in rises.values())
        return Check(ok_if(agrees), "allocation", f"the job took {mib(HELD_BYTES)}, and {seen}.")

    def spike(self) -> Check:
        (process_bytes, gpu_bytes), began_at = self._settled_sizes(), self._recorder.now()
        self._ask("spike", SPIKE_BYTES, SPIKE_S)
        self._settled_sizes()
        rises = {"the GPU": max(self._recorder.used_bytes(self._uuid, began_at), default=gpu_bytes) - gpu_bytes}
        if process_bytes is not None and (peak_bytes := self._peak_bytes()) is not None:
            rises["the job's peak"] = peak_bytes - process_bytes
        seen = " and ".join(f"{name} rose by {mib(rise_bytes)}" for name, rise_bytes in rises.items())
        text = f"the job took {mib(SPIKE_BYTES)} more for {seconds(SPIKE_S)}, and {seen}."
        if all(abs(rise_bytes - SPIKE_BYTES) <= _TOLERANCE_BYTES for rise_bytes in rises.values()):
            return Check("ok", "spike", text)
        if self._is_alone():
            return Check("FAIL", "spike", text)
        return Check("note", "spike", f"{text} Others use the same memory, so try again when it is steady.")

    def work_and_rest(self) -> Check:
        """A job that is called idle while it works would get an `idle_holder` alert."""
        began_at, working = self._recorder.now(), None
        while working != "busy" and self._recorder.now() < began_at + _SEEN_WITHIN_S:
            self._ask("work", 0.25)
            working = self._state_since(began_at + 1)
        rested_at = self._recorder.now()
        self._recorder.wait_until(lambda: self._state_since(rested_at) in ("idle", "unknown"), _STATE_WITHIN_S)
        resting = self._state_since(rested_at)
        text = f"gpuroom called the job {working or 'unknown'} while it worked, and {resting or 'unknown'} at rest."
        result = "FAIL" if working == "idle" else ok_if((working, resting) == ("busy", "idle"), "note")
        return Check(result, "activity", text)

    def check_agent(self, agent: AgentView) -> Iterator[Check]:
        if agent.node is None or (peak_bytes := self._peak_bytes()) is None:
            return
        seen = agent.process_of(self._selection.claim_id, self._child.pid, self._uuid)
        agrees = seen is not None and abs((seen.peak_bytes or 0) - peak_bytes) <= _TOLERANCE_BYTES
        yield check_agents_job(seen, my_name(), peak_bytes, agrees=agrees or not self._is_alone())

    def end(self) -> Check:
        (_, held_bytes), is_alone, ended_at = self._settled_sizes(), self._is_alone(), self._recorder.now()
        self._child.end_input()

        def is_freed() -> bool:
            lowest_bytes = min(self._recorder.used_bytes(self._uuid, ended_at), default=held_bytes)
            return lowest_bytes <= (self._before_bytes + _TOLERANCE_BYTES if is_alone else held_bytes)

        if self._recorder.wait_until(lambda: is_freed() and not self._process(), _SEEN_WITHIN_S):
            took = seconds(self._recorder.now() - ended_at)
            seen = "the job end and its memory return" if is_alone else "the job end"
            return Check("ok", "exit", f"gpuroom saw {seen} within {took}.")
        left = "was still listed" if self._process() else "had ended, but the GPU still used its memory"
        is_normal = not self._process() and (self._keeps_pages or not is_alone)
        return Check("note" if is_normal else "FAIL", "exit", f"after {_SEEN_WITHIN_S} s, the job {left}.")

    def close(self) -> None:
        self._child.close()

    def _check_identity(self) -> Check:
        if (process := self._process()) is None:
            # A driver for WSL2 lists no process, and some list none in a container.
            result: Result = "FAIL" if self._earlier_pids and in_host_pid_namespace() else "note"
            return Check(result, "process", "the driver does not list the job, so its memory counts as unlisted.")
        identity = process.identity
        if identity.pid != self._child.pid:
            fix = "" if in_host_pid_namespace() else " To name users, run the agent in the host's PID namespace."
            return Check("note" if fix else "FAIL", "process", f"the driver lists the job under another PID.{fix}")
        facts = {"user": identity.user == my_name(), "claim": identity.claim_id == self._selection.claim_id}
        if wrong := [name for name, is_right in facts.items() if not is_right]:
            return Check("FAIL", "process", f"gpuroom has the job's PID, but not its {' or '.join(wrong)}.")
        return Check("ok", "process", "gpuroom has the job's PID, user and claim.")

    def _ask(self, command: str, *arguments: object) -> list[str]:
        self._child.send(" ".join(map(str, (command, *arguments))))
        match (self._recorder.read_line(self._child, START_S) or "").split():
            case ["ok", *values]:
                self._changed_at = self._changed_at if command == "work" else self._recorder.now()
                return values
            case ["error", "libcuda.so.1", _]:
                text = "libcuda.so.1 is missing. In a container, add `compute` to NVIDIA_DRIVER_CAPABILITIES."
            case ["error", function, code]:
                text = f"{function} failed with the error {code} ({_CUDA_ERRORS.get(int(code), 'see CUresult')})."
            case _:
                text = "the job crashed." if self._child.has_ended else f"the job did not answer for {START_S:.0f} s."
        raise JobFailed(Check("FAIL", "CUDA", text))

    def _listed(self) -> list[ProcessSample]:
        latest = self._recorder.lists.get(self._uuid)
        return (latest and latest.processes) or []

    def _process(self) -> ProcessSample | None:
        """If the driver does not list the job's PID, the job is taken to be the only new process."""
        new = [each for each in self._listed() if each.identity.pid not in self._earlier_pids and not each.mps_server]
        if any(each.identity.pid == self._child.pid for each in new):
            self._listed_pid = self._child.pid
        elif self._listed_pid is None and len(new) == 1:
            self._listed_pid = new[0].identity.pid
        return next((each for each in new if each.identity.pid == self._listed_pid), None)

    def _is_alone(self) -> bool:
        """Whether every change of the GPU's memory must be the job's."""
        own = self._process()
        others = [each for each in self._listed() if each is not own and not each.mps_server]
        return not (others or self._is_unified or self._had_unlisted_job)

    def _settled_sizes(self) -> tuple[int | None, int]:
        """The bytes of the job and of its GPU, from a list that is newer than the job's last allocation."""
        now, recorder = self._recorder.now(), self._recorder

        def is_current() -> bool:
            latest = recorder.lists.get(self._uuid)
            return latest is not None and latest.at >= self._changed_at

        recorder.catch_up()
        recorder.wait_until(is_current, _SEEN_WITHIN_S)
        process, samples = self._process(), recorder.used_bytes(self._uuid, now)
        return process.used_bytes if process else None, samples[-1] if samples else 0

    def _peak_bytes(self) -> int | None:
        processes = (
            each for gpu in self._recorder.gpus() if gpu.device.uuid == self._uuid for each in gpu.processes or ()
        )
        return next((each.peak_bytes for each in processes if each.identity.pid == self._listed_pid), None)

    def _state_since(self, since: float) -> str | None:
        """None if the activity has not been read since then."""
        if self._recorder.activity_read_at[self._uuid] < since:
            return None
        process = self._process()
        return {True: "busy", False: "idle", None: "unknown"}[process.busy if process else None]
