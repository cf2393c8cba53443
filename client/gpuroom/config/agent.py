"""Turn the config into an agent's settings."""

from gpuroom.config.loading import data_folder, node_name
from gpuroom.config.schema import ConfigFile
from gpuroom.config.thresholds import parse_key
from gpuroom_agent.daemon import AgentSettings
from gpuroom_core.units import parse_bytes


def build_agent_settings(config: ConfigFile, *, managed: bool) -> AgentSettings:
    section = config.agent
    settings = AgentSettings(node_name(config), data_folder(config), managed or section.managed, section.hide_commands)
    if section.spool_size is not None:
        settings.spool_limit_bytes = parse_key("agent.spool_size", section.spool_size, parse_bytes)
    return settings
