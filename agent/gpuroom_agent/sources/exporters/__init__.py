"""Read the figures of dcgm-exporter and of AMD's device-metrics-exporter, from their page or from a Prometheus."""
