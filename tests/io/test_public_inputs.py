import functools
import hashlib
import http.server
import threading

import pytest

from leafscape.cli import main
from leafscape.errors import InputError
from leafscape.io import public

CONTENT = b"species,sla\na,1\n"
FILE = public.PublicFile(
    "traits/t.csv", hashlib.sha256(CONTENT).hexdigest(), "o/r", "c0", "a b.csv"
)


@pytest.fixture
def server(tmp_path, monkeypatch):
    (tmp_path / "site/o/r/c0").mkdir(parents=True)
    (tmp_path / "site/o/r/c0/a b.csv").write_bytes(CONTENT)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("LEAFSCAPE_MIRROR", f"http://me:secret@127.0.0.1:{running.server_port}")
        monkeypatch.setenv("LEAFSCAPE_DATA", str(tmp_path / "data"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(public, "registry", lambda: {FILE.name: FILE})
        yield running
        running.shutdown()


def go_offline(server):
    server.shutdown()
    server.server_close()


def test_a_file_downloads_once(server, tmp_path):
    assert main(["fetch", "traits"]) == 0
    go_offline(server)
    assert public.fetch(FILE.name) == str(tmp_path / "data" / FILE.name)
    assert (tmp_path / "data" / FILE.name).read_bytes() == CONTENT


def test_a_download_with_the_wrong_checksum_is_not_kept(server, tmp_path):
    (tmp_path / "site/o/r/c0/a b.csv").write_bytes(b"something else")
    with pytest.raises(InputError, match="wrong checksum"):
        public.fetch(FILE.name)
    assert not (tmp_path / "data" / FILE.name).exists()


def test_offline_the_message_says_what_to_fetch_and_where_to_put_it(server, tmp_path, capsys):
    go_offline(server)
    assert main(["fetch", "traits"]) == 2
    message = capsys.readouterr().err
    assert "/o/r/c0/a%20b.csv" in message and str(tmp_path / "data" / FILE.name) in message
    assert "secret" not in message


def test_a_changed_local_copy_is_neither_used_nor_overwritten(server, tmp_path):
    (tmp_path / "data/traits").mkdir(parents=True)
    (tmp_path / "data" / FILE.name).write_bytes(b"edited")
    with pytest.raises(InputError, match="differs from the published"):
        public.fetch(FILE.name)
    assert (tmp_path / "data" / FILE.name).read_bytes() == b"edited"


def test_the_registry_matches_the_real_files(data):
    for file in public.registry().values():
        assert hashlib.sha256((data / file.name).read_bytes()).hexdigest() == file.sha256
