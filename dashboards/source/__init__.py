"""The Grafana dashboards, as code. `python -m dashboards.source` writes their JSON."""
