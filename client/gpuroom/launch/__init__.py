"""Choose and claim GPUs for a job, and monitor the job. Shared by `pick`, `run` and the Python API."""
