"""File discovery and atomic writes."""

import signal
import stat
from pathlib import Path

import pytest

from rrpn_jax import files
from rrpn_jax.errors import InputError


def read_directory(directory):
    return {path.name: path.read_text() for path in directory.iterdir() if path.is_file()}


def test_discovery_skips_hidden_directories_and_follows_symlinks_once(tmp_path):
    for name in (".set/b/1.mp4", ".set/.Trash/2.mp4", ".set/.3.mp4", ".set/4.txt", "other/5.MP4"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    root = tmp_path / ".set"
    for name, target in {"alias": "b", "link": "../other", "link/cycle": root, "self": "."}.items():
        (root / name).symlink_to(target)
    assert files.find_files(root, frozenset({".mp4"})) == [root / "b/1.mp4", root / "link/5.MP4"]


def test_a_file_created_during_a_write_is_not_replaced(tmp_path):
    path = tmp_path / "out"
    with pytest.raises(InputError, match="already exists"), files.write_atomically(path, False):
        path.write_text("other data")
    assert read_directory(tmp_path) == {"out": "other data"}


@pytest.mark.parametrize("mode", [0o600, 0o444, 0o775])
@pytest.mark.parametrize("is_sequence", [False, True])
def test_overwriting_keeps_the_symlink_and_the_mode(tmp_path, mode, is_sequence):
    target, link, source = tmp_path / "target", tmp_path / "link", tmp_path / "source"
    target.write_text("old")
    target.chmod(mode)
    link.symlink_to("target")
    if is_sequence:
        source.write_text("new")
        files.publish_files({link: source}, [link])
    else:
        files.write_bytes(link, b"new")
    assert link.is_symlink()
    assert stat.S_IMODE(target.stat().st_mode) == mode
    assert read_directory(tmp_path) == {"target": "new", "link": "new"}


@pytest.fixture
def sources(tmp_path):
    """Two new files, and three old files at and after their destinations."""
    (tmp_path / "new").mkdir()
    for name in "012":
        (tmp_path / name).write_text("old")
        (tmp_path / "new" / name).write_text("new")
    return {tmp_path / name: tmp_path / "new" / name for name in "01"}


def test_a_signal_during_publishing_is_deferred(tmp_path, sources, monkeypatch):
    rename = Path.rename
    monkeypatch.setattr(Path, "rename", lambda *a: signal.raise_signal(signal.SIGINT) or rename(*a))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        files.publish_files(sources, [tmp_path / name for name in "012"])
    signal.signal(signal.SIGINT, handler)
    assert read_directory(tmp_path) == {"0": "new", "1": "new"}


def test_a_conflict_during_publishing_restores_the_old_files(tmp_path, sources):
    with pytest.raises(InputError, match="1: already exists"):
        files.publish_files(sources, [tmp_path / "0", tmp_path / "2"])
    assert read_directory(tmp_path) == dict.fromkeys("012", "old")
