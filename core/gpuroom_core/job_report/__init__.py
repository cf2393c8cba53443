"""One report on a job: what it did with its GPUs, how it ended, and what to ask for next time."""
