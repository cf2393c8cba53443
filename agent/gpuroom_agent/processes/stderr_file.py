"""Find the file to which a process writes its errors, without opening that file."""

import os
import stat

from gpuroom_core.units import MAX_BYTES


def find_stderr_file(pid: int) -> tuple[str, int] | None:
    """The path, and where the output of this process starts. None for a terminal, a pipe or a deleted file."""
    link = f"/proc/{pid}/fd/2"
    status = os.stat(link)
    if not stat.S_ISREG(status.st_mode) or not status.st_nlink:
        return None
    # The mode of the link does not show O_APPEND. A file such as nohup.out also holds the errors of earlier jobs.
    with open(f"/proc/{pid}/fdinfo/2", encoding="ascii") as details:
        flags = next((int(line.split()[1], 8) for line in details if line.startswith("flags:")), 0)
    return os.readlink(link), min(status.st_size, MAX_BYTES) if flags & os.O_APPEND else 0
