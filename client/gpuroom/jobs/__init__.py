"""This user's list of jobs on this machine: those of `run` and those of `queue`."""
