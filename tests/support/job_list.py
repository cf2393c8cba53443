"""Look at a lab's job list as a user does, and hold its queued jobs until the test lets them end."""

import json

import psutil

from support.programs import eventually

# It notes each of its starts, and ends with the status that the test writes into its file.
HELD_JOB = """echo "$1 ${CUDA_VISIBLE_DEVICES-any} $$" >> starts
echo "job $1 has started"
while [ ! -s "end-$1" ]; do sleep 0.05; done
. "./end-$1"
"""


def jobs(lab, **options):
    return json.loads(lab.run("jobs", "--json", **options).stdout)["jobs"]


def states(lab):
    return [job["state"] for job in jobs(lab)]


def wait_for_states(lab, *expected):
    eventually(lambda: states(lab) == list(expected), 60)


def wait_for_all(lab, within_s=60):
    """Until every job has ended, and the queue has sent its messages."""
    eventually(lambda: not queue_processes(lab), within_s)
    return jobs(lab)


def queue_processes(lab):
    """Those of this lab's detached queues."""
    found = psutil.process_iter(["cmdline"])
    lines = ((process, " ".join(process.info["cmdline"] or ())) for process in found)
    return [process for process, line in lines if "job_queue.detached" in line and f"{lab.folder}/" in line]


class HeldJobs:
    def __init__(self, lab):
        self._lab = lab
        (lab.folder / "job.sh").write_text(HELD_JOB)

    def lines(self, *names):
        return "".join(f"sh job.sh {name}\n" for name in names)

    def queue(self, names, *flags, **options):
        result = self._lab.run("queue", "-", "--detach", *flags, input=self.lines(*names), **options)
        assert result.returncode == 0, result.stderr
        return result.stderr

    def starts(self):
        """The name, GPUs and PID of each start."""
        path = self._lab.folder / "starts"
        return [line.split() for line in path.read_text().splitlines()] if path.exists() else []

    def started(self, count):
        """Waits for that many starts, and returns their names."""
        eventually(lambda: len(self.starts()) >= count, 60)
        return [name for name, _, _ in self.starts()]

    def gpus(self, name):
        return next(gpus for own, gpus, _ in reversed(self.starts()) if own == name)

    def pid(self, name):
        return eventually(lambda: [int(pid) for own, _, pid in self.starts() if own == name], 60)[-1]

    def end(self, *names, script="exit 0"):
        for name in names:
            (self._lab.folder / f"end-{name}").write_text(script)
