"""Write files into system folders, with the right permissions regardless of the umask."""

import itertools
import os
import tempfile
from pathlib import Path

PUBLIC, PRIVATE = 0o644, 0o600


def make_public_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_public_folder(folder.parent)
        folder.mkdir()
        folder.chmod(0o755)


def install(path: Path, text: str, mode: int) -> Path | None:
    """Returns the path of the backup, if the file existed with different content."""
    make_public_folder(path.parent)
    content, copy = text.encode(), None
    if path.exists() and (earlier := path.read_bytes()) != content:
        names = (path.with_name(f"{path.name}.before-join-{number}") for number in itertools.count(1))
        copy = next(name for name in names if not os.path.lexists(name))
        _replace(copy, earlier, PRIVATE)
    _replace(path, content, mode)
    return copy


def _replace(path: Path, content: bytes, mode: int) -> None:
    descriptor, temporary_path = tempfile.mkstemp(dir=path.parent, prefix=".gpuroom-")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fchmod(descriptor, mode)
            os.fsync(descriptor)
        os.replace(temporary_path, path)
    finally:
        Path(temporary_path).unlink(missing_ok=True)
