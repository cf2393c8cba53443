"""Write each record as a file. No descriptor stays open, because jobs fork, and some close all descriptors."""

from __future__ import annotations

import os

from gpuroom_probe.json_text import to_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuroom_probe.records import Record

# A reader removes each file within a second. If the reader has been killed, at most this many files are left.
_KEPT_FILES = 600
_paths: list[str] = []


def write_record(folder: str, record: Record) -> None:
    path = f"{folder}/{record['at']:020.9f}-{record['pid']}.json"
    draft, content = f"{path}.draft", to_json(record).encode()
    try:
        # Once the reader has removed the folder, another user could make one of that name and put links into it.
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            written_bytes = os.write(descriptor, content)
        except OSError:
            written_bytes = 0
        finally:
            os.close(descriptor)
        if written_bytes < len(content):
            os.unlink(draft)
            return
        os.replace(draft, path)
        _paths.append(path)
        if len(_paths) > _KEPT_FILES:
            os.unlink(_paths.pop(0))
    except OSError:
        pass  # The reader has removed the file or the folder, or the disk is full.
