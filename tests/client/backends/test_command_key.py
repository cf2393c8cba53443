import hashlib
import os

from gpuroom.backends import run_records as records
from gpuroom.backends.run_records import command_key

COMMAND = ["t.py", "--model-key", "7b"]


def test_commands_that_differ_only_in_a_secret_value_get_different_keys():
    assert command_key(COMMAND) != command_key(["t.py", "--model-key", "70b"])
    assert command_key([os.fsdecode(b"\xfe")]) != command_key([os.fsdecode(b"\xff")])


def test_the_key_is_a_slow_hash_of_only_the_user_folder_and_arguments(monkeypatch):
    monkeypatch.chdir("/")
    monkeypatch.setattr(records, "my_name", lambda: "trainer")
    slow = hashlib.scrypt(b"t.py\0--model-key\x007b", salt=b"trainer\0/", n=2**14, r=8, p=1, dklen=12)
    assert command_key(COMMAND) == slow.hex()


def test_a_python_without_scrypt_can_still_run_jobs(monkeypatch):
    monkeypatch.delattr(hashlib, "scrypt")
    assert len(command_key(COMMAND)) == 24
