"""Replay a cluster's history from Prometheus, for `gpuroom analyze --prometheus`."""
