import pytest

from interfraction.errors import SettingsError
from interfraction.settings import Home


def test_the_environment_overrides_the_file_key_by_key(tmp_path, monkeypatch):
    (tmp_path / "settings.toml").write_text('[node]\r\nport = 104\r\nae_title = "ART"\r\n', "utf-8-sig")
    monkeypatch.setenv("INTERFRACTION_NODE__PORT", "4242")
    node = Home(tmp_path).settings.node
    assert (node.host, node.port, node.ae_title) == ("127.0.0.1", 4242, "ART")


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"[node]\nprot = 1", "node.prot"),
        (b"devise = 'cpu'", "devise"),
        (b"node.port = 70000", "node.port"),
        (b"node.ae_title = 'SEVENTEEN_LETTERS'", "node.ae_title"),
        (b"peers.aria = {ae_title = 'A', host = '10.0.0.5:104'}", "peers.aria.host: give one IP address"),
        (b"peers.aria = {ae_title = 'A', host = 'aria', export = 'approved'}", "need the peer's port"),
        (b"peers.aria = {ae_title = 'A', host = 'aria', port = 1, pull = '61 * * * *'}", "not a cron schedule"),
        (b"node.tls = true", "needs a .tls. section"),
        (b"[node", "not valid TOML"),
        ("device = 'cpu'".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_faulty_setting_is_refused_by_name(tmp_path, content, complaint):
    (tmp_path / "settings.toml").write_bytes(content)
    with pytest.raises(SettingsError, match=complaint):
        Home(tmp_path)


def test_stored_data_is_for_its_owner_alone(tmp_path):
    home = Home(tmp_path).create()
    assert {folder.stat().st_mode & 0o777 for folder in home.path.iterdir()} == {0o700}
