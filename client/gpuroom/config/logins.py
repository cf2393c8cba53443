"""The logins for an exporter and for a Prometheus. They come from the environment, which `ps` does not show."""

from gpuroom.config.loading import secret_from_environment
from gpuroom_agent.sources.exporters.endpoint import Login


def exporter_login() -> Login:
    return _login("GPUROOM_EXPORTER_TOKEN", "GPUROOM_EXPORTER_USER", "GPUROOM_EXPORTER_PASSWORD")


def prometheus_login() -> Login:
    return _login("GPUROOM_PROMETHEUS_TOKEN", "GPUROOM_PROMETHEUS_USER", "GPUROOM_PROMETHEUS_PASSWORD")


def _login(*variables: str) -> Login:
    return Login(*map(secret_from_environment, variables))
