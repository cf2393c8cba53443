import pytest

from gpuroom.config import loading
from gpuroom.config.loading import data_folder, load_config, user_data_folder


@pytest.mark.parametrize("named", [False, True])
def test_users_do_not_inherit_the_system_files_data_folder(tmp_path, monkeypatch, named):
    system, own = tmp_path / "system.toml", tmp_path / "own.toml"
    system.write_text('data = "/var/lib/gpuroom"')
    own.write_text('data = "/scratch/me"')
    monkeypatch.setattr(loading, "SYSTEM_CONFIG", system)
    for name in ("GPUROOM_DATA", "GPUROOM_CONFIG"):
        monkeypatch.delenv(name, raising=False)
    for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, str(tmp_path))

    config = load_config(str(system) if named else None)

    assert (str(data_folder(config)), user_data_folder(config).parent) == ("/var/lib/gpuroom", tmp_path / "gpuroom")
    assert str(user_data_folder(load_config(str(own)))) == "/scratch/me"
    monkeypatch.setenv("GPUROOM_DATA", "/fast/me")
    assert str(user_data_folder(load_config(str(own)))) == "/fast/me"
