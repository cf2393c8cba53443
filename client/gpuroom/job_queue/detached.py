"""A queue's process in the background. It has no terminal, and imports no more than a queue needs."""

import os
import subprocess
import sys
import time
from pathlib import Path

from gpuroom.job_queue.runner import Runner
from gpuroom.job_queue.stop_request import StopRequest
from gpuroom.jobs.store import JobStore, open_private
from gpuroom.terminal.messages import messages_to
from gpuroom_core.errors import GpuroomError
from gpuroom_core.units import MIB

_MAX_OLD_LOG_BYTES = 4 * MIB


def start_detached(store: JobStore, lock_descriptor: int, revision: int) -> int:
    """The new process inherits the queue's lock, so the queue is never without an owner. Returns its PID."""
    arguments = [str(store.folder), str(lock_descriptor), str(revision)]
    try:
        with open(open_private(store.queue_log_path, os.O_WRONLY | os.O_APPEND), "ab") as log:
            if log.tell() > _MAX_OLD_LOG_BYTES:
                log.truncate(0)
            return subprocess.Popen(
                [sys.executable, "-P", "-m", "gpuroom.job_queue.detached", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock_descriptor],
                start_new_session=True,
            ).pid
    except OSError as error:
        raise GpuroomError(
            f"Cannot start the queue's process: {error.strerror}. The jobs are saved, so mend that and then run "
            "`gpuroom queue --resume`."
        ) from None


def main() -> None:
    folder, lock_descriptor, revision = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    os.set_inheritable(lock_descriptor, False)
    with messages_to(lambda text: print(time.strftime("%Y-%m-%d %H:%M:%S"), text, end="", file=sys.stderr)):
        runner = Runner(JobStore(folder), lock_descriptor, revision, StopRequest())
        if not runner.run():
            runner.stop(None, with_digest=True)
        runner.close()


if __name__ == "__main__":
    main()
