"""Replay what a Prometheus has stored of the exporters' metrics."""
