"""This user's own record of past runs, for `--mem auto` and `why`. Run record format 1."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from gpuroom.config.loading import user_data_folder
from gpuroom.config.schema import ConfigFile
from gpuroom.terminal.messages import print_stderr
from gpuroom_agent.private_files import make_private_folder, write_private
from gpuroom_agent.processes.accounts import my_name
from gpuroom_core.errors import GpuroomError
from gpuroom_core.wire.api import Run
from gpuroom_core.wire.report import Ending, Gpu
from gpuroom_core.wire.run_facts import RunFacts

_KEPT_RUNS = 1000


class RunRecord(msgspec.Struct):
    run: Run
    pids: list[int]
    slurm_job: str | None
    ending: Ending | None
    gpus: list[Gpu]  # their state when the job ended
    facts: RunFacts | None = None
    slurm_alias: str | None = None


def current_folder() -> str:
    """Empty if it has been deleted."""
    try:
        return os.getcwd()
    except OSError:
        return ""


def command_key(command: Sequence[str], folder: str | None = None) -> str:
    """Identify a command by its arguments, folder and user. The key is the same on every node.

    Other users can read the key and most of the command. A slow hash makes it expensive to guess the rest. A secret
    salt would be safer, but nodes may not share a home folder to store it in.
    """
    folder = current_folder() if folder is None else folder
    words, salt = os.fsencode("\0".join(command)), os.fsencode(f"{my_name()}\0{folder}")
    try:
        return hashlib.scrypt(words, salt=salt, n=2**14, r=8, p=1, dklen=12).hex()
    except (AttributeError, ValueError):  # OpenSSL has no scrypt in FIPS mode, where the salt needs 16 bytes.
        return hashlib.pbkdf2_hmac("sha256", words, salt.ljust(16), 200_000, 12).hex()


def save_run_record(config: ConfigFile, record: RunRecord) -> None:
    try:
        RunRecords(user_data_folder(config)).add(record)
    except (GpuroomError, OSError) as error:
        print_stderr(f"warning: this run is not recorded. {error}")


class RunRecords:
    def __init__(self, data_folder: Path) -> None:
        self._folder = data_folder / "runs"

    def add(self, record: RunRecord) -> None:
        make_private_folder(make_private_folder(self._folder.parent) / self._folder.name)
        run = record.run
        name = f"{run.ended_at.timestamp():017.3f}-{run.command_key}-{run.id}.json"
        write_private(self._folder / name, msgspec.json.encode(record))
        for old in sorted(self._folder.glob("*.json"))[:-_KEPT_RUNS]:
            old.unlink(missing_ok=True)

    def newest_first(self, key: str = "*") -> Iterator[RunRecord]:
        for path in sorted(self._folder.glob(f"*-{key}-*.json"), reverse=True):
            try:
                yield msgspec.json.decode(path.read_bytes(), type=RunRecord)
            except (OSError, ValueError, msgspec.DecodeError):
                continue
