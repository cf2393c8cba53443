"""Choose GPUs for a job, hold them, and follow the job: what `pick`, `run` and the Python API share."""
