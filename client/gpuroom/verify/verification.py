"""Run all checks of `doctor --verify`.

The report is meant for a public bug report. So no line may hold a user, host, path, address, command or UUID, and the
texts of errors and refusals, which can name those, are never passed on.
"""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing

import msgspec

from gpuroom.backends.local_node import open_local_monitor
from gpuroom.config.loading import node_name, user_data_folder
from gpuroom.config.schema import ConfigFile
from gpuroom.launch.claim_renewer import ClaimRenewer
from gpuroom.launch.selection import GpuSelector, Selection, SelectionOptions
from gpuroom.launch.visibility import VisibleGpuQuery
from gpuroom.terminal.messages import messages_to
from gpuroom.verify.agent_checks import AgentView
from gpuroom.verify.check import Check
from gpuroom.verify.child import Child
from gpuroom.verify.driver_checks import check_driver
from gpuroom.verify.job_checks import CLAIMED, JobFailed, KnownJob
from gpuroom.verify.machine_checks import check_data_folder, check_processes, check_release, describe_machine
from gpuroom.verify.nvidia_smi import compare_with_nvidia_smi
from gpuroom.verify.recorder import Recorder
from gpuroom_agent.drivers.nvidia.limits import HANG_S
from gpuroom_agent.drivers.nvidia.survey_facts import Survey
from gpuroom_core.errors import GpuroomError, NoRoom
from gpuroom_core.wire.report import Reading

_SURVEY_COMMAND = (sys.executable, "-P", "-m", "gpuroom_agent.drivers.nvidia.survey")


class Verification:
    def __init__(self, config: ConfigFile) -> None:
        self._config = config
        self.found_no_room = False

    def run(self) -> list[Check]:
        with ExitStack() as stack:
            # The survey starts first, because the driver starts faster once another process has it open.
            surveyor = stack.enter_context(closing(Child(_SURVEY_COMMAND)))
            monitor = stack.enter_context(closing(open_local_monitor(node_name(self._config))))
            began_at, reading = monitor.source.now(), monitor.read().reading
            checks = [describe_machine(), *_describe_driver(reading)]
            if reading.driver_fault or not reading.gpus:
                return checks
            start_s, recorder = monitor.source.now() - began_at, Recorder(monitor)
            agent = AgentView(self._config, reading.gpus)
            checks += [check_data_folder(user_data_folder(self._config)), agent.check_version(reading.driver_version)]
            checks += [*check_release(is_released=agent.is_released), *self._check_with_job(recorder, agent)]
            surveyor.end_input()
            if (line := recorder.read_line(surveyor, 2 * start_s + 2 * HANG_S)) is None:
                cause = "failed or crashed" if surveyor.has_ended else "blocked"
                return [*checks, Check("FAIL", "calls", f"they were not timed, because one {cause}.")]
            return [*checks, *check_driver(msgspec.json.decode(line, type=Survey), recorder.gpus())]

    def _check_with_job(self, recorder: Recorder, agent: AgentView) -> Iterator[Check]:
        """The processes are compared while the job holds its memory, so that there is at least one."""
        is_compared = False
        try:
            with ExitStack() as stack:
                job = stack.enter_context(closing(KnownJob(recorder, self._claim(stack))))
                yield from job.start()
                yield job.hold()
                yield from _compare_processes(recorder)
                is_compared = True
                yield job.spike()
                yield job.work_and_rest()
                yield from job.check_agent(agent)
                yield job.end()
        except JobFailed as failure:
            yield failure.args[0]
        if not is_compared:
            yield from _compare_processes(recorder)

    def _claim(self, stack: ExitStack) -> Selection:
        """The claim lasts until `stack` closes."""
        options = SelectionOptions.of(
            mem=CLAIMED, count=1, model=None, pack=False, exclusive=False, as_uuids=False, wait=None
        )
        options.tie_to_this_process(lasts_with_job=True)
        stack.enter_context(messages_to(lambda _: None))
        try:
            selection = GpuSelector(self._config, VisibleGpuQuery()).select(options)
        except GpuroomError as error:
            self.found_no_room = isinstance(error, NoRoom)
            cause = f"no GPU here has room for {CLAIMED}" if self.found_no_room else "the claim failed"
            text = f"no job was started, because {cause}. `gpuroom pick --mem {CLAIMED} --no-claim` says why."
            raise JobFailed(Check("skip" if self.found_no_room else "FAIL", "job", text)) from None
        stack.callback(ClaimRenewer(selection).finish)
        return selection


def _compare_processes(recorder: Recorder) -> Iterator[Check]:
    yield from compare_with_nvidia_smi(recorder)
    yield check_processes(recorder.gpus())


def _describe_driver(reading: Reading) -> Iterator[Check]:
    if reading.driver_fault or not reading.gpus:
        yield Check("FAIL", "driver", f"{reading.driver_fault or 'it lists no GPU'}.")
        return
    models = Counter(
        "MIG instance" if gpu.device.mig_index is not None else gpu.device.name or "unknown model"
        for gpu in reading.gpus
    )
    listed = ", ".join(f"{count} × {model}" for model, count in models.items())
    yield Check("ok", "driver", f"{reading.driver_version}, with {listed}.")
    yield from (Check("FAIL", f"GPU {gpu.device.label}", f"{gpu.fault}.") for gpu in reading.gpus if gpu.fault)
    yield from (Check("note", "driver", f"no {gap}.") for gap in reading.driver_gaps)
