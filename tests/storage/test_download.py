import errno
import gzip
import hashlib
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

import twin
from graphshoal.errors import GraphshoalError
from graphshoal.storage.datasets.download import Remote, download
from graphshoal.storage.remote import retries, transfer

CONTENT = gzip.compress(np.random.default_rng(0).bytes(400_000), mtime=0)
SHA256 = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture(autouse=True)
def no_mirror(monkeypatch):
    monkeypatch.delenv("GRAPHSHOAL_MIRROR", raising=False)


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The waits that were asked for, none of which is spent."""
    monkeypatch.setattr(retries, "time", SimpleNamespace(sleep=(asked := []).append))
    return asked


@contextmanager
def faulty(folder, faults, honours_range=True, states_length=True):
    """Serve CONTENT with one fault for each request until they run out. Yields the URL and the offsets asked for."""
    faults, offsets = iter(faults), []

    class Handler(twin.Handler):
        def answer(self, status, body, sent_bytes=None, **headers):
            self.send_response(status)
            for name, value in ({"Content_Length": len(body)} if states_length else {}).items() | headers.items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            self.wfile.write(body[:sent_bytes])

        def do_GET(self):
            offsets.append(int(self.headers.get("Range", "bytes=0-")[6:-1]))
            fault, start = next(faults, None), offsets[-1] if honours_range else 0
            if fault == 429:
                return self.answer(429, b"", Retry_After=77)
            if fault in (404, 503) or start >= len(CONTENT):
                return self.send_error(fault or 416)
            if fault in ("text/html", "text/plain"):
                return self.answer(200, b"Please sign in" * (10**5 if fault == "text/html" else 9), Content_Type=fault)
            if fault == "other range":
                return self.answer(206, CONTENT[10:99_000], Content_Range=f"bytes 10-98999/{len(CONTENT)}")
            body = bytearray(CONTENT[start:])
            body[len(body) // 3] ^= fault == "flip"
            self.answer(206 if start else 200, body, {"cut": len(body) // 2, "early cut": 70_000}.get(fault))

    with twin.served(folder, Handler) as url:
        yield f"{url}/file.gz", offsets


@pytest.mark.parametrize("states_length", [True, False])
@pytest.mark.parametrize("fault", ["text/html", "text/plain", "other range", "early cut", 503])
def test_no_answer_to_a_resume_loses_the_bytes_held(tmp_path, fault, states_length):
    (draft := tmp_path / ".file.gz.part").write_bytes(CONTENT[:300_000])
    with faulty(tmp_path, [fault] * 20, False, states_length) as (url, _):
        with pytest.raises(GraphshoalError, match="same command again"):
            download(Remote(url, "file.gz"), tmp_path)
        assert draft.read_bytes() == CONTENT[:300_000]
    with faulty(tmp_path, []) as (url, offsets):
        assert download(Remote(url, "file.gz"), tmp_path).read_bytes() == CONTENT
    assert offsets == [300_000]


@pytest.mark.parametrize("sha256", [None, SHA256], ids=["crc", "sha256"])
def test_cuts_without_a_length_are_resumed(tmp_path, sha256):
    with faulty(tmp_path, ["cut"] * 6, states_length=False) as (url, offsets):
        assert download(Remote(url, "file.gz", sha256), tmp_path).read_bytes() == CONTENT
    assert len(offsets) == 7 and offsets == sorted(set(offsets))


def test_a_busy_server_is_waited_for(tmp_path, pauses):
    with faulty(tmp_path, [429, *[503] * 6]) as (url, _):
        assert download(Remote(url, "file.gz"), tmp_path).read_bytes() == CONTENT
    assert pauses[0] == 77 and sum(pauses[1:]) > 100


def test_so_is_the_server_of_an_input(tmp_path, pauses):
    with faulty(tmp_path, [429, None, *[503] * 6]) as (url, _):
        assert Path(transfer.copy(url, transfer.list_files(url), tmp_path / "copy")).read_bytes() == CONTENT
    assert pauses[0] == 77 and sum(pauses[1:]) > 50


@pytest.mark.parametrize("error", [OSError(errno.EIO, "Input/output error"), MemoryError()])
def test_a_check_that_cannot_run_keeps_the_download(tmp_path, monkeypatch, error):
    with faulty(tmp_path, []) as (url, offsets):
        with monkeypatch.context() as patch, pytest.raises(GraphshoalError, match="could not be checked"):
            patch.setattr(gzip.GzipFile, "read", Mock(side_effect=error))
            download(Remote(url, "file.gz"), tmp_path)
        assert download(Remote(url, "file.gz"), tmp_path).read_bytes() == CONTENT
    assert offsets == [0, len(CONTENT)]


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
