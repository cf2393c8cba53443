"""Read the logs that `nvidia-smi` writes."""
