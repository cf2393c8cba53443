"""SQLite's WAL mode needs shared memory, which a network file system does not have."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from gpuroom.jobs.store import JobStore
from gpuroom_service import file_systems
from gpuroom_service.file_systems import file_system_of
from support.story import card, job


@pytest.fixture
def mount_as(tmp_path, monkeypatch):
    """The real list of mounts, with another type for each."""

    def change(name):
        text = re.sub(r" - \S+", f" - {name}", Path("/proc/self/mountinfo").read_text())
        (tmp_path / "mountinfo").write_text(text)
        monkeypatch.setattr(file_systems, "_MOUNTS", tmp_path / "mountinfo")

    return change


def journal_mode(path):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute("PRAGMA journal_mode").fetchone()[0]


def test_links_are_followed_and_a_missing_folder_has_the_file_system_of_its_parent(tmp_path):
    (tmp_path / "a link").symlink_to("/proc/sys")
    assert file_system_of(tmp_path / "a link/not/made/yet") == ("proc", False)


@pytest.mark.parametrize("name", ["nfs", "nfs4", "cifs", "smb3", "lustre", "gpfs", "beegfs", "ceph", "fuse.sshfs"])
def test_network_file_systems_are_known(tmp_path, mount_as, name):
    mount_as(name)
    assert file_system_of(tmp_path) == (name, True)


@pytest.mark.parametrize("name", ["ext4", "zfs", "overlay", "fuse.fuse-overlayfs", "nfsd"])
def test_local_file_systems_are_not_taken_for_network_ones(tmp_path, mount_as, name):
    mount_as(name)
    assert file_system_of(tmp_path) == (name, False)


def test_without_a_list_of_mounts_the_file_system_is_unknown(tmp_path, monkeypatch):
    monkeypatch.setattr(file_systems, "_MOUNTS", tmp_path / "missing")
    assert file_system_of(tmp_path) is None


def test_a_database_on_nfs_leaves_wal_mode_with_its_data_and_the_server_names_the_fix(tell, mount_as, caplog):
    mount_as("ext4")
    story = tell()
    path = story.settings.data_folder / "gpuroom.db"
    story.add("n", card(10000, job(1, 1000, end=5), job(2, 1000, end=30)))
    story.run(20)
    assert (journal_mode(path), "network" in caplog.text) == ("wal", False)

    mount_as("nfs4")
    story.restart()
    story.run(20)

    assert (journal_mode(path), list(path.parent.glob("*-wal"))) == ("delete", [])
    assert [process["pid"] for process in story.get("processes?state=ended")["processes"]] == [2, 1]
    assert "network file system (nfs4)" in caplog.text and "--data" in caplog.text


def test_the_job_list_never_uses_wal_mode(tmp_path):
    with JobStore(tmp_path / "jobs").transaction():
        pass
    assert journal_mode(tmp_path / "jobs/jobs.db") == "delete"
