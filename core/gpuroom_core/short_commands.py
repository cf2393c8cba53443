"""Shorten a process's command line to what tells it from the user's other processes."""

from gpuroom_core.wire.report import Identity


def short_command(identity: Identity) -> str | None:
    """None if the command line is unknown or hidden."""
    if not identity.command:
        return None
    program, space, arguments = identity.command.partition(" ")
    return program.rpartition("/")[2] + space + arguments
