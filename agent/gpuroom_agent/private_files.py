"""Write files atomically, so that only their owner can read them."""

import os
from pathlib import Path

from gpuroom_core.errors import GpuroomError


def make_private_folder(folder: Path) -> Path:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise GpuroomError(
            f"Cannot create the folder {folder}: {error.strerror}. Choose another with --data."
        ) from None
    if not os.access(folder, os.W_OK):
        raise GpuroomError(f"Cannot write to the folder {folder}. Choose another with --data.")
    return folder


def write_private(path: Path, content: bytes) -> None:
    temporary_path = f"{path}.draft"
    try:
        with open(temporary_path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
        os.replace(temporary_path, path)
    except OSError:
        Path(temporary_path).unlink(missing_ok=True)
        raise
