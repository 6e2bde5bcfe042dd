import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from mrflearn.io import middlebury
from mrflearn.runtime.errors import InputError

IMAGE = b"P5 2 1 255\nab"


@pytest.fixture
def site(monkeypatch):
    """A loopback server of `site.files`, which records `site.requests`."""
    site = SimpleNamespace(files={}, requests=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.requests.append(self.path[1:])
            self.send_response(200 if self.path[1:] in site.files else 404)
            self.end_headers()
            self.wfile.write(site.files.get(self.path[1:], b""))

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        site.url = f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield site
        server.shutdown()


@pytest.fixture
def two_files(site, tmp_path, monkeypatch):
    (tmp_path / "image").write_bytes(IMAGE)
    site.files = {"map/a.pgm": IMAGE, "map/b.pgm": b"P2\n# the same pixels\n2 1 255 97 98"}
    monkeypatch.setattr(
        middlebury, "CHECKSUMS", dict.fromkeys(site.files, middlebury.pixel_checksum(tmp_path / "image"))
    )


def test_only_missing_or_damaged_files_are_fetched(site, two_files, tmp_path):
    done = []
    root = middlebury.fetch_middlebury(tmp_path, site.url, done.append)
    assert done == site.requests == ["map/a.pgm", "map/b.pgm"]
    (root / "map/a.pgm").write_bytes(IMAGE[:-1])
    middlebury.fetch_middlebury(tmp_path, site.url)
    assert site.requests[2:] == ["map/a.pgm"]
    assert (tmp_path / "middlebury2001/map/a.pgm").read_bytes() == IMAGE


@pytest.mark.parametrize("content", [b"notes", IMAGE[:-1] + b"c"])
def test_a_file_of_the_users_is_not_replaced(site, two_files, tmp_path, content):
    (path := tmp_path / "middlebury2001/map/b.pgm").parent.mkdir(parents=True)
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"b.pgm: is not Middlebury's"):
        middlebury.fetch_middlebury(tmp_path, site.url)
    assert path.read_bytes() == content


@pytest.mark.parametrize("content", [None, b"<html>Moved</html>", IMAGE[:-1], IMAGE[:-1] + b"c"])
def test_a_bad_download_is_named_and_not_kept(site, two_files, tmp_path, content):
    site.files = {"map/a.pgm": IMAGE} | ({"map/b.pgm": content} if content else {})
    with pytest.raises(InputError, match=f"map/b.pgm: .*{'checksum' if content else 404}"):
        middlebury.fetch_middlebury(tmp_path, site.url)
    assert [path.name for path in (tmp_path / "middlebury2001/map").iterdir()] == ["a.pgm"]


def test_the_checksums_are_those_of_the_real_scenes(site, shared_data, tmp_path):
    site.files = {name: (shared_data / "middlebury2001" / name).read_bytes() for name in middlebury.CHECKSUMS}
    root = middlebury.fetch_middlebury(tmp_path, site.url)
    assert [len(list(scene.iterdir())) for scene in root.iterdir()] == [3] * 6
