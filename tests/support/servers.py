"""Servers on loopback: moto for S3, and a small one that is both a web server and Google Cloud Storage."""

import json
import os
import socket
import subprocess
import sys
import threading
import zlib
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlsplit

_MOTO = """
import logging, sys
from moto.server import ThreadedMotoServer
logging.disable()
server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
server.start()
print(server.get_host_and_port()[1], flush=True)
sys.stdin.read()
"""


def environment(s3, web):
    """Dummy credentials, and no way to any other server."""
    return {
        "AWS_ENDPOINT_URL": s3,
        "AWS_ENDPOINT_URL_S3": s3,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "STORAGE_EMULATOR_HOST": web,
        "no_proxy": "127.0.0.1",
        "NO_PROXY": "127.0.0.1",
    }


@contextmanager
def s3_server():
    """In a process of its own, so that its imports and patches stay out of the tests."""
    env = os.environ | environment("http://127.0.0.1:1", "http://127.0.0.1:1")
    with subprocess.Popen(
        [sys.executable, "-c", _MOTO], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env
    ) as moto:
        try:
            yield f"http://127.0.0.1:{int(moto.stdout.readline())}"
        finally:
            moto.kill()


@contextmanager
def web_server(tls=None):
    """Its `files` are by path, which for Cloud Storage is BUCKET/NAME. `cut_after` breaks off that many bytes in."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    server.url = f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}"
    server.files, server.requests, server.cut_after, server.has_etags, server.uploads = {}, [], None, True, {}
    server.handle_error = lambda *_: None  # a client that wants only the headers hangs up
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def parse_request(self):
        if is_sound := super().parse_request():
            self.server.requests.append((self.command, self.path, dict(self.headers)))
            self.place, self.query = urlsplit(self.path).path, dict(parse_qsl(urlsplit(self.path).query))
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        return is_sound

    def answer(self, status, body=b"", **headers):
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body[: self.server.cut_after])
        if len(body[: self.server.cut_after]) < len(body):
            self.close_connection = True
            self.connection.shutdown(socket.SHUT_WR)

    def described(self, key):
        (bucket, name), data = key.split("/", 1), self.server.files[key]
        created = f"2024-01-01T00:00:00.{zlib.crc32(data) % 10**6:06}Z"
        return {"bucket": bucket, "name": name, "size": str(len(data)), "generation": "1", "timeCreated": created}

    def do_GET(self):
        key, files = unquote(self.place[1:]), self.server.files
        if is_storage := key.startswith("storage/v1/b/"):
            bucket, is_below, name = key.removeprefix("storage/v1/b/").partition("/o")
            key = bucket + name
            if not name:
                return self.answer(200, self.listed(bucket) if is_below else {"name": bucket})
        if key not in files:
            return self.answer(404, {"error": {"code": 404, "message": "No such object"}})
        if is_storage and self.query.get("alt") != "media":
            return self.answer(200, self.described(key))
        data, headers = files[key], {"ETag": f'"{zlib.crc32(files[key])}"'} if self.server.has_etags else {}
        if data.startswith(b"<html"):
            headers["Content_Type"] = "text/html"
        if "Range" not in self.headers:
            return self.answer(200, data, **headers)
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        first, last = int(first), min(int(last or len(data)), len(data) - 1)
        return self.answer(206, data[first : last + 1], Content_Range=f"bytes {first}-{last}/{len(data)}", **headers)

    def listed(self, bucket):
        start = f"{bucket}/{self.query.get('prefix', '')}"
        keys = sorted(key for key in self.server.files if key.startswith(start))
        deep = [key for key in keys if "delimiter" in self.query and "/" in key[len(start) :]]
        prefixes = {key[len(bucket) + 1 : key.index("/", len(start)) + 1] for key in deep}
        return {"items": [self.described(key) for key in keys if key not in deep], "prefixes": sorted(prefixes)}

    def do_POST(self):
        key = f"{self.place.split('/')[5]}/{self.query.get('name') or json.loads(self.body)['name']}"
        self.server.uploads[key] = b""
        self.answer(200, {}, Location=f"{self.server.url}/{quote(key)}?upload_id=1")

    def do_PUT(self):
        key = unquote(self.place[1:])
        if "upload_id" not in self.query:
            self.server.files[key] = self.body
            return self.answer(200)
        self.server.uploads[key] += self.body
        if self.headers["Content-Range"].endswith("*"):
            return self.answer(308, Range=f"bytes=0-{len(self.server.uploads[key]) - 1}")
        self.server.files[key] = self.server.uploads.pop(key)
        return self.answer(200, self.described(key))
