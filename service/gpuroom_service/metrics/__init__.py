"""The cluster in Prometheus's text format."""
