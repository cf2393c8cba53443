"""Follow the Slurm jobs and pods of a node from their start to their end, also those that never open a GPU."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from gpuroom_core.jobs import completed_job, scheduled_job
from gpuroom_core.tracking.events import JobSample
from gpuroom_core.tracking.gpu_use import MAX_STEP_S
from gpuroom_core.tracking.job import JobTrack, has_gpu
from gpuroom_core.wire.report import MAX_JOBS, Ending, Gpu, JobOnNode, Reading

_MAX_STEP_SAMPLES = 3  # for a source that gives readings only every few minutes


class JobTracker(Struct):
    listed: list[JobSample] = []
    tracks: dict[str, JobTrack] = {}  # by the job's key
    unsent: list[JobOnNode] = []
    was_stopped: bool = False  # since the last call of `count`, so that nothing is known about that time

    def observe(self, listed: list[JobSample]) -> bool:
        """Returns whether a job has started or ended."""
        ended = [sample for sample in self.listed if sample.ended_at is not None]  # These are not counted yet.
        before, self.listed = self.listed, ended + listed
        return [(s.job.key, s.ended_at) for s in self.listed] != [(s.job.key, s.ended_at) for s in before]

    def count(self, now: float, reading: Reading, endings: Sequence[Ending]) -> list[JobOnNode]:
        """Add the time since the last call, and set each GPU's `allocations`. Returns the records that are due."""
        was_stopped, self.was_stopped = self.was_stopped, False
        samples = self._with_unlisted_jobs(reading.gpus)
        if not (samples or self.tracks or self.unsent):
            return []
        self.listed = [sample for sample in self.listed if sample.ended_at is None]
        max_step_s = 0 if was_stopped else max(MAX_STEP_S, _MAX_STEP_SAMPLES * (reading.sample_every_s or 0))
        for ending in endings:
            if (job := scheduled_job(ending.process.identity)) and (track := self.tracks.get(job.key)):
                track.observe_ending(ending)
        for key in [key for key, track in self.tracks.items() if key not in samples]:
            if not self.tracks[key].may_be_hidden(reading.gpus):
                self.unsent.append(self.tracks.pop(key).end())
        running = [sample for sample in samples.values() if sample.ended_at is None]
        jobs_on_gpu = Counter(gpu.device.uuid for gpu in reading.gpus for sample in running if has_gpu(sample, gpu))
        for key, sample in samples.items():
            track = self.tracks.get(key) or self.tracks.setdefault(key, JobTrack.start(sample, now))
            track.count(sample, now, reading, max_step_s, jobs_on_gpu)
            if sample.ended_at is not None:
                self.unsent.append(self.tracks.pop(key).end(sample.exit))
            elif track.is_due(now):
                self.unsent.append(track.take(now))
        for gpu in reading.gpus:
            gpu.allocations = tuple(filter(None, (track.allocation(gpu) for track in self.tracks.values())))
        due, self.unsent = self.unsent[:MAX_JOBS], self.unsent[MAX_JOBS:]
        return due

    def end_all(self) -> list[JobOnNode]:
        """The node has restarted, so each job ended at some time after it was last seen."""
        return self.unsent + [track.end() for track in self.tracks.values()]

    def _with_unlisted_jobs(self, gpus: list[Gpu]) -> dict[str, JobSample]:
        """Add the jobs that are known only from their processes, and what only a process says about a job."""
        samples: dict[str, JobSample] = {}
        for sample in self.listed:
            samples.setdefault(sample.job.key, sample)
        for process in (process for gpu in gpus for process in gpu.processes or ()):
            if process.is_job and (job := scheduled_job(process.identity)):
                sample = samples.setdefault(job.key, JobSample(job, []))
                sample.job = completed_job(sample.job, job)
        return dict(list(samples.items())[:MAX_JOBS])
