import gzip
import hashlib
from contextlib import contextmanager

import numpy as np
import pytest

import twin
from graphshoal.errors import GraphshoalError
from graphshoal.storage.datasets.download import Remote, download

CONTENT = gzip.compress(np.random.default_rng(0).bytes(400_000), mtime=0)
SHA256 = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture(autouse=True)
def no_mirror(monkeypatch):
    monkeypatch.delenv("GRAPHSHOAL_MIRROR", raising=False)


@contextmanager
def faulty(folder, faults, honours_range=True):
    """Serve CONTENT with one fault for each request until they run out. Yields the URL and the offsets asked for."""
    faults, offsets = iter(faults), []

    class Handler(twin.Handler):
        def do_GET(self):
            offsets.append(int(self.headers.get("Range", "bytes=0-")[6:-1]))
            fault, start = next(faults, None), offsets[-1] if honours_range else 0
            if fault in (404, 503) or start >= len(CONTENT):
                return self.send_error(fault or 416)
            body = bytearray(CONTENT[start:])
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            body[len(body) // 3] ^= fault == "flip"
            self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)

    with twin.served(folder, Handler) as url:
        yield f"{url}/file.gz", offsets


@pytest.mark.parametrize("honours_range", [True, False])
def test_a_cut_download_goes_on_or_starts_again(tmp_path, honours_range):
    with faulty(tmp_path, ["cut", 503], honours_range) as (url, offsets):
        assert download(Remote(url, "file.gz"), tmp_path).read_bytes() == CONTENT
    assert len(offsets) == 3
    assert offsets[-1] > len(CONTENT) // 4


def test_a_later_call_goes_on_from_a_failed_one(tmp_path):
    with faulty(tmp_path, ["cut", 404]) as (url, offsets):
        with pytest.raises(GraphshoalError, match=r"HTTP 404.*same command again"):
            download(Remote(url, "file.gz"), tmp_path)
        assert not (tmp_path / "file.gz").exists()
        assert download(Remote(url, "file.gz"), tmp_path).read_bytes() == CONTENT
    assert offsets[1] == offsets[2] > 0


def test_a_download_stopped_during_its_check_is_not_repeated(tmp_path):
    (tmp_path / ".file.gz.part").write_bytes(CONTENT)
    with faulty(tmp_path, []) as (url, offsets):
        assert download(Remote(url, "file.gz"), tmp_path).read_bytes() == CONTENT
    assert offsets == [len(CONTENT)]


@pytest.mark.parametrize("sha256", [None, SHA256], ids=["crc", "sha256"])
def test_a_flipped_byte_is_never_trusted(tmp_path, sha256):
    with faulty(tmp_path, ["flip"] * 3) as (url, offsets):
        with pytest.raises(GraphshoalError, match="damaged twice"):
            download(Remote(url, "file.gz", sha256), tmp_path)
        assert not (tmp_path / "file.gz").exists()
        assert download(Remote(url, "file.gz", sha256), tmp_path).read_bytes() == CONTENT
    assert offsets == [0] * 4


@pytest.mark.parametrize("name", ["a.zip", "a.npz", "a.gz", "a.bz2", "a.mat"])
def test_an_error_page_is_no_download(tmp_path, name):
    (tmp_path / name).write_text("<html>Please sign in</html>" * 20)
    with twin.served(tmp_path) as url, pytest.raises(GraphshoalError, match="damaged"):
        download(Remote(f"{url}/{name}", name), tmp_path / "data")
