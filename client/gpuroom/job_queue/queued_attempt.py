"""Find room for a queued job, start it in a session of its own, and record its end on a thread."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Callable

import psutil

from gpuroom.backends.run_records import command_key
from gpuroom.config.loading import node_name
from gpuroom.config.thresholds import build_policy
from gpuroom.job_queue.planning import Plan, allowed_uuids
from gpuroom.job_queue.shell import in_locale, shell_command
from gpuroom.jobs.entry import JobEntry
from gpuroom.jobs.processes import processes_of
from gpuroom.jobs.store import JobStore, StoreError, open_private
from gpuroom.launch.attempt import Attempt
from gpuroom.launch.job import shell_status
from gpuroom.launch.learned_size import select_with_learned_size
from gpuroom.launch.node_watch import NodeWatch, SharedDriver
from gpuroom.launch.own_errors import harmless
from gpuroom.launch.retrying import request_for, room_of
from gpuroom.launch.run_options import Launch, Request
from gpuroom.launch.selection import GpuSelector, Selection
from gpuroom.launch.supervision import print_choice
from gpuroom.launch.threads import start_thread
from gpuroom.launch.waiting import Waiter
from gpuroom.terminal.messages import messages_to, print_stderr
from gpuroom_agent.ledger.folder import ClaimsFolder
from gpuroom_agent.ledger.node_claims import read_node_claims
from gpuroom_agent.processes.error_file import ErrorFile
from gpuroom_core.placement.room import node_capacity
from gpuroom_core.units import MAX_DURATION_S

# The job starts only after the list says that it runs, so a crash of the queue cannot make it run twice. This shell
# outlives the signals that reach the job, and keeps the exit status for the case that the queue is gone by then.
_JOB_SHELL = """read -r go || exit
trap : HUP INT QUIT TERM USR1 USR2
"$@" </dev/null 2>&1
status=$?
echo $status >"$0"
exit $status"""
# A helper such as TensorBoard never reaches the GPU, and must not keep the room for ever.
_REACH_GPU_S = 120


class QueuedAttempt:
    """Call `select` and then `start`."""

    def __init__(self, store: JobStore, plan: Plan, watch: NodeWatch) -> None:
        self._store, self._plan, self._watch = store, plan, watch
        self.entry = JobEntry(store, plan.job)
        self._early_messages: list[str] = []
        submission, command = plan.submission, plan.job.command
        folder, config = os.fsdecode(submission.folder), submission.config
        # Python would hold back the job's output, and `logs -f` would show nothing.
        environment = {"PYTHONUNBUFFERED": "1"} | submission.variables() | {"GPUROOM_JOB": plan.job.id}
        self._launch = Launch(
            shell_command(command, pipefail=_pipes_only_into_tee(command)),
            command_key(_words(in_locale(command)), folder),
            config,
            build_policy(config.alerts),
            submission.flags.run_options(config),
            environment,
            folder,
            plan.job.id,
        )

    def select(self, waiter: Waiter, warn: Callable[[str], None]) -> tuple[Selection, Request]:
        """Raises NoRoom, and any other GpuroomError."""
        plan, driver = self._plan, SharedDriver(self._watch)
        flags, retry = plan.submission.flags, plan.job.next_attempt
        options = flags.selection_options(self._launch.environment)
        left_s = plan.gives_up_at - time.time()
        options.wait_s = MAX_DURATION_S if retry else max(0.0, left_s)
        if plan.used_uuids is not None:
            reading = driver.read().reading
            claims = read_node_claims(ClaimsFolder(), reading.gpus)
            node = node_capacity(node_name(self._launch.config), reading, claims.claims, claims.drains)
            options.among = allowed_uuids(plan, plan.used_uuids, node)
        selector = GpuSelector(self._launch.config, driver, driver=driver, warn=warn)
        if retry:
            request = request_for(retry, options)
            return selector.select(request.options, waiter), request
        if flags.mem != "auto":
            return selector.select(options, waiter), Request.of(options)
        key, say = self._launch.key, self._early_messages.append
        selection = select_with_learned_size(selector, options, key, plan.sweep.peak_bytes, waiter, say)
        return selection, Request.of(options)

    def start(self, selection: Selection, request: Request) -> threading.Thread | None:
        """Returns the thread that ends with the job. If the job does not start, its claim is released."""
        path = self._store.log_path(self._plan.job.number)
        with contextlib.ExitStack() as undo:
            undo.callback(selection.release)
            try:
                log = open_private(path, os.O_WRONLY | os.O_APPEND)
            except OSError as error:
                raise StoreError(f"Cannot write the log {path}: {error.strerror}. Free some space.") from None
            undo.callback(os.close, log)
            undo.callback(self.entry.close)

            def write_log(text: str) -> None:
                with open(open_private(path, os.O_WRONLY | os.O_APPEND), "ab") as file:
                    file.write(text.encode(errors="backslashreplace"))

            with messages_to(write_log):
                for message in self._early_messages:
                    print_stderr(message)
                print_choice(selection, request)
                stderr = ErrorFile(str(path), os.fstat(log).st_size)
                attempt = Attempt(self._launch, selection, request, self._plan.job.attempts + 1, stderr)
                undo.callback(attempt.abandon)
                if (shell := self._start_shell(attempt, log, stderr.start_bytes)) is None:
                    return None
                undo.pop_all()
                os.close(log)
                return start_thread(self._plan.job.id, lambda: self._supervise(attempt, shell))

    def _start_shell(self, attempt: Attempt, log: int, log_start_bytes: int) -> "subprocess.Popen[bytes] | None":
        launch, status_path = self._launch, self._store.status_path(self._plan.job.number)
        try:
            shell = subprocess.Popen(
                shell_command(_JOB_SHELL, str(status_path), *launch.command),
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=subprocess.DEVNULL,
                cwd=launch.folder,
                env=attempt.environment,
                umask=self._plan.submission.umask,
                start_new_session=True,
            )
        except OSError as error:
            if error.filename != launch.folder:  # The machine is out of processes or memory, which can pass.
                raise
            summary = f"The job's folder, {launch.folder!r}, cannot be entered: {error.strerror}."
            self.entry.end_without_start(126, "its folder cannot be entered", summary)
            return None
        assert shell.stdin is not None
        is_listed, may_retry = False, attempt.number <= (launch.options.retries or 0)
        try:
            gpus = SharedDriver(self._watch).read().reading.gpus
            retry_room = room_of(attempt.request, attempt.selection, gpus, None) if may_retry else None
            if is_listed := self.entry.start(attempt, shell.pid, log_start_bytes, retry_room):
                attempt.selection.own.name_own_process(shell.pid)
                attempt.watch(shell.pid, lambda number: _signal_job(attempt, shell.pid, number), self._watch)
                with contextlib.suppress(BrokenPipeError):  # It has just been cancelled.
                    shell.stdin.write(b"\n")
        finally:
            shell.stdin.close()
            if not is_listed:
                shell.wait()
        return shell if is_listed else None

    def _supervise(self, attempt: Attempt, shell: "subprocess.Popen[bytes]") -> None:
        with contextlib.closing(self.entry), harmless("recording the job's end"):
            if (code := shell.wait()) < 0:
                with contextlib.suppress(OSError):  # Its room is about to be given away, so nothing may be left.
                    os.killpg(shell.pid, signal.SIGKILL)
            elif code == 0:
                self._wait_for_background_programs(attempt, shell.pid)
            self.entry.end(attempt.finish(shell_status(code), self.entry.listed()))

    def _wait_for_background_programs(self, attempt: Attempt, shell_pid: int) -> None:
        """A program that the line has started with `&` needs the claim, if it uses the GPU or is about to."""
        ended_at, pause_s = time.monotonic(), 0.05
        while _has_members(shell_pid) and processes_of(self.entry.job.process):
            may_still_reach_gpu = not attempt.peak_bytes and time.monotonic() - ended_at <= _REACH_GPU_S
            if not (attempt.running_pids() or may_still_reach_gpu):
                return
            time.sleep(pause_s := min(0.5, 2 * pause_s))


def _has_members(group: int) -> bool:
    """Quicker than a look at all processes, but zombies count too."""
    try:
        os.killpg(group, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def _signal_job(attempt: Attempt, shell_pid: int, number: int) -> None:
    """A signal that has no handler would end a shell between the queue and the program."""
    with contextlib.suppress(psutil.Error):
        for pid in attempt.running_pids() or [child.pid for child in psutil.Process(shell_pid).children()]:
            os.kill(pid, number)


def _pipes_only_into_tee(command: str) -> bool:
    """`| tee log` would hide the job's status. In other pipes, such as `yes | …`, a failure can be normal."""
    receivers = re.findall(r"(?<!\|)\|&?\s*([^\s|]\S*)", command)
    return bool(receivers) and set(receivers) == {"tee"}


def _words(command: str) -> list[str]:
    """A plain command gets the same key as under `run`, so the two share what `--mem auto` has learned."""
    try:
        return shlex.split(command)
    except ValueError:
        return [command]
