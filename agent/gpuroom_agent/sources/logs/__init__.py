"""Read the logs that `nvidia-smi` writes, and replay them through the tracker and the alert rules."""
