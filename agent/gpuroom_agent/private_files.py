"""Write files that only their owner can read, and that a crash leaves either whole or as they were."""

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
    draft = f"{path}.draft"
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
        os.replace(draft, path)
    except OSError:
        Path(draft).unlink(missing_ok=True)
        raise
