"""Find out which file system holds a folder. This imports only the standard library, so that commands can use it."""

import os
import re
from pathlib import Path
from typing import NamedTuple

_MOUNTS = Path("/proc/self/mountinfo")
# Other machines can have the same files open. A FUSE file system is listed without its `fuse.`.
_NETWORK_TYPES = re.compile(
    r"nfs4?|cifs|smb3|smbfs|afs|auristorfs|coda|9p|vboxsf|virtiofs|lustre|gpfs|beegfs|panfs|wekafs|pvfs2|gfs2|ocfs2"
    r"|ceph|ceph-fuse|glusterfs|quobyte|mfs|daos|juicefs|sshfs|rclone|s3fs|gcsfuse|blobfuse2?"
)


class FileSystem(NamedTuple):
    type: str  # as `mount` shows it, such as `ext4` or `nfs4`
    is_network: bool


def file_system_of(folder: Path) -> FileSystem | None:
    """For a folder that does not exist yet, this is the file system on which it would be made. None if unknown."""
    try:
        real = Path(os.path.realpath(folder))
        mount_id = _mount_id(next(path for path in (real, *real.parents) if path.is_dir()))
        lines = _MOUNTS.read_text(errors="replace").splitlines()
    except OSError:
        return None
    for line in lines:
        if line.partition(" ")[0] == mount_id:
            name = line.partition(" - ")[2].partition(" ")[0]
            return FileSystem(name, bool(_NETWORK_TYPES.fullmatch(name.removeprefix("fuse."))))
    return None


def _mount_id(folder: Path) -> str | None:
    """The kernel knows which mount it has used. Comparing paths fails if one mount hides another."""
    descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        found = re.search(r"^mnt_id:\s*(\d+)", Path(f"/proc/self/fdinfo/{descriptor}").read_text(), re.MULTILINE)
    finally:
        os.close(descriptor)
    return found[1] if found else None
