import shutil
import sqlite3
import threading
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from gpuroom_core.errors import GpuroomError
from gpuroom_service.store import database as database_module
from gpuroom_service.store.database import Database
from gpuroom_service.store.schema import metadata
from gpuroom_service.store.transfer import back_up
from support.story import Story, card, job

VIEWS = (
    "nodes",
    "gpus",
    "alerts",
    "claims",
    "processes",
    "usage",
    "silences",
    "history?gpu=0",
    "history?gpu=0&since=9d",
)


@pytest.fixture
def populated(tell):
    """A SQLite server with something in every view."""
    story = tell()
    story.add("node", card(10000, job(1, 9900), job(2, 50, end=100)), card())
    story.run(400, step_s=5)
    story.call("POST", "claims", {"mem": "10G"})
    story.admin("POST", "silences", {"node": "other"})
    return story


def views(story):
    return {route: story.get(route) for route in VIEWS}


def views_on(database_url, folder, now):
    story = Story(folder, database_url, now)
    try:
        return views(story), story.call("POST", "claims", {"mem": "10G"}).status
    finally:
        story.close()


def test_the_migrations_build_the_schema(database_url, tmp_path):
    with Database.open(database_url, tmp_path).read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("host=127.0.0.1 user=g password=hunter2", "postgresql://USER"),
        ("g:hunter2@127.0.0.1/g", "postgresql://USER"),
        ("postgresql:/g:hunter2@127.0.0.1/g", "postgresql://USER"),
        ("postgresql://127.0.0.1:1/g&password=hunter2", "postgresql://USER"),
        ("postgresql://g:pa@hunter2@127.0.0.1/g", "%40"),
        ("postgresql://g:pa@127.0.0.1:1/hunter2@127.0.0.1/g", "%40"),
        ("postgresql://127.0.0.1:1/g?password=pa@127.0.0.1:1/hunter2", "%40"),
    ],
)
def test_an_address_that_would_show_its_password_is_refused_and_not_quoted(tmp_path, monkeypatch, text, fix):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(GpuroomError, match=fix) as refusal:
        Database.open(text, tmp_path)
    assert "hunter2" not in str(refusal.value)
    assert list(tmp_path.iterdir()) == []


def test_a_file_may_have_the_characters_of_a_connection_string_in_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    database = Database.open("./day=1@site.db", tmp_path)
    back_up(database, Path("day=2@site.db"))
    database.close()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["day=1@site.db", "day=2@site.db"]


def test_a_database_from_a_newer_release_is_refused_untouched(database_url, tmp_path):
    database = Database.open(database_url, tmp_path)
    with database.write() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = 'later'"))
    database.close()
    files = {path: path.read_bytes() for path in tmp_path.glob("*.db")}

    with pytest.raises(GpuroomError, match="newer gpuroom"):
        Database.open(database_url, tmp_path)
    with database.read() as connection:
        assert connection.scalar(sa.text("SELECT version_num FROM alembic_version")) == "later"
    assert files == {path: path.read_bytes() for path in files}


def test_only_a_server_upgrades_an_older_database(tell, database_url, tmp_path, monkeypatch):
    folder = tmp_path / "server"
    database = Database.open(database_url, folder)
    later = shutil.copytree(database_module._MIGRATIONS, tmp_path / "migrations")
    (later / "versions/later.py").write_text('revision, down_revision = "later", "6"\ndef upgrade(): pass\n')
    monkeypatch.setattr(database_module, "_MIGRATIONS", later)

    def version():
        with database.read() as connection:
            return MigrationContext.configure(connection).get_current_revision()

    for create in (False, True):
        with pytest.raises(GpuroomError, match="older format"):
            Database.open(database_url, folder, create=create)
    assert version() == "6"
    tell(database_url)
    assert version() == "later"


def test_reading_an_empty_database_makes_no_tables(database_url, tmp_path):
    (tmp_path / "gpuroom.db").touch()
    for _ in range(2):
        with pytest.raises(GpuroomError, match="There is no database"):
            Database.open(database_url, tmp_path, create=False)


def test_a_backup_taken_while_serving_is_complete(lab, populated):
    expected, now = views(populated), populated.now
    assert lab.run("db", "backup", "quiet.db", "--data", populated.settings.data_folder).returncode == 0
    busy = threading.Thread(target=populated.run, args=(3000, 5))
    busy.start()
    assert lab.run("db", "backup", "busy.db", "--data", populated.settings.data_folder).returncode == 0
    busy.join()

    assert views_on(str(lab.folder / "quiet.db"), lab.folder, now) == (expected, 201)
    assert sqlite3.connect(lab.folder / "busy.db").execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert (lab.folder / "quiet.db").stat().st_mode & 0o077 == 0
    assert "overwrites nothing" in lab.run("db", "backup", "quiet.db", "--data", populated.settings.data_folder).stderr


def test_copying_to_postgresql_and_backing_that_up_keep_everything(lab, populated, postgres):
    expected, url = views(populated), postgres.new_database()
    assert lab.run("db", "copy", url, "--data", populated.settings.data_folder).returncode == 0
    assert "already holds" in lab.run("db", "copy", url, "--data", populated.settings.data_folder).stderr
    assert lab.run("db", "backup", "back.db", "--db", url).returncode == 0

    assert views_on(url, lab.folder, populated.now) == (expected, 201)
    assert views_on(str(lab.folder / "back.db"), lab.folder, populated.now) == (expected, 201)


def test_readiness_writes_nothing_and_follows_the_heartbeat(tell):
    story, commits = tell(), []
    sa.event.listen(story.service.database.engine, "commit", commits.append)

    def readiness():
        return story.call("GET", "/readyz").status

    assert (readiness(), commits) == (200, [])
    story.now += 10
    assert readiness() == 503
    story.service.tick()
    assert readiness() == 200
    with story.service.database.write() as connection:
        connection.execute(sa.text("DROP TABLE facts"))
    with pytest.raises(sa.exc.OperationalError):
        story.service.tick()
    assert readiness() == 503
