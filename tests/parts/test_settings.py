import pytest

from backend.settings import SettingsError, load

TEXT = '# Büro\n[machine]\ncpus = 6\nmemory = "1.5G"\nhold_back = "25%"\n'


def read(tmp_path, content):
    file = tmp_path / "labyard.toml"
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return load(file)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_the_file_is_read_however_an_editor_saved_it(tmp_path, encoding, newline):
    machine = read(tmp_path, TEXT.replace("\n", newline).encode(encoding)).machine
    assert (machine.cpus, machine.memory, machine.hold_back) == (6000, 1536 << 20, 0.25)


def test_a_variable_wins_over_the_file_and_a_flag_over_both(tmp_path, monkeypatch):
    monkeypatch.setenv("LABYARD_PORTAL__PORT", "2")
    monkeypatch.setenv("LABYARD_TOKEN", "the client's, and no setting")
    settings = read(tmp_path, '[portal]\nport = 1\nlisten = "::"')
    assert settings.portal.url == "http://[::1]:2"
    assert settings.with_ports(3, None).portal.port == 3


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("[machine]\nmemroy = 1", "machine.memroy is not a setting. Did you mean machine.memory?"),
        ("[machines]", "Did you mean machine?"),
        ('[machine]\nmemory = "lots"', "machine.memory must be a size"),
        ("[machine]\ncpus = 0", "machine.cpus must be more than 0"),
        ("[machine]\nmemory = 16G", "line 2"),
        ("[machine]\nhold_back = 10", "machine.hold_back must be a share"),
        ('[portal]\noffline_after = "0s"', "portal.offline_after must be at least 5s"),
        ('[environments]\ndefault_duration = "0s"', "default_duration must be from 1s"),
        ('[environments]\ndefault_memory = "1K"', "default_memory must be from 32M"),
        ('[portal]\npublic_url = "lab.example.org"', "portal.public_url must be like https://"),
        ("machine = 3", "machine must be"),
        (TEXT.encode("latin-1"), "not UTF-8"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, content, words):
    with pytest.raises(SettingsError) as error:
        read(tmp_path, content)
    assert words in str(error.value)
