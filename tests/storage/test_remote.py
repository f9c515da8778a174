"""Remote inputs and exports, against servers on loopback."""

import json
import ssl
import subprocess
import sys
import uuid
from datetime import UTC, datetime, timedelta
from io import BytesIO
from ipaddress import ip_address
from pathlib import Path
from types import SimpleNamespace

import boto3
import numpy as np
import pyarrow as pa
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from pyarrow import parquet

import graphshoal
from graphshoal.errors import GraphshoalError, InputError
from graphshoal.pipeline import plan, previews, runner, upkeep
from graphshoal.pipeline.jobs import make_job
from graphshoal.resources import Resources
from graphshoal.settings import Inputs
from graphshoal.storage import staging
from graphshoal.storage.readers.sources import files
from graphshoal.storage.remote import retries, transfer, urls
from graphshoal.storage.remote.listing import Listing, RemoteFile
from graphshoal.storage.remote.retries import TransferError
from servers import environment, s3_server, web_server

ONE_THREAD = Resources.resolve(threads=1)
PAIRS = [(f"n{a}", f"n{b}") for first in (0, 8) for a in range(first, first + 8) for b in range(first, a)]


def as_csv(pairs):
    return "".join(f"{a},{b}\n" for a, b in [("source", "target"), *pairs]).encode()


@pytest.fixture(scope="module")
def s3():
    with s3_server() as url:
        yield url


@pytest.fixture(autouse=True)
def web(s3, monkeypatch):
    with web_server() as server:
        for name, value in environment(s3, server.url).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(retries, "_PAUSES_SECONDS", (0, 0))
        yield server


@pytest.fixture
def bucket(request, s3, web):
    name, scheme = uuid.uuid4().hex, getattr(request, "param", "s3")
    if scheme == "gs":
        put, get = lambda key, data: web.files.update({f"{name}/{key}": data}), lambda key: web.files[f"{name}/{key}"]
        return SimpleNamespace(url=f"gs://{name}", put=put, get=get)
    client = boto3.client("s3", endpoint_url=s3)
    client.create_bucket(Bucket=name)
    return SimpleNamespace(
        url=f"s3://{name}",
        put=lambda key, data: client.put_object(Bucket=name, Key=key, Body=data),
        get=lambda key: client.get_object(Bucket=name, Key=key)["Body"].read(),
        link=lambda key: client.generate_presigned_url("get_object", {"Bucket": name, "Key": key}),
    )


def copied(url, root):
    copies = staging.Staging(root, ONE_THREAD)
    source = copies.local(Inputs(edges=urls.public(url)), refresh=True).edges
    copies.remove_unused()
    return {str(path).partition("/files/")[2]: path.read_bytes() for path in files(source)}


def ingested(root, url=None, **settings):
    job = url and make_job(Inputs(edges=url), None, settings)
    return runner.run(root, job, ONE_THREAD, until="ingest")


@pytest.mark.parametrize("bucket", ["s3", "gs"], indirect=True)
def test_files_folders_and_globs(bucket, tmp_path):
    for key in ("t/day=1/a.csv", "t/day=2/a b.csv", "t/day=2/c.txt", "t2/x.csv"):
        bucket.put(key, key.encode())
    root = tmp_path / "run[1]"
    assert copied(f"{bucket.url}/t2/x.csv", root) == {"x.csv": b"t2/x.csv"}
    assert list(copied(f"{bucket.url}/t/", root)) == ["t/day=1/a.csv", "t/day=2/a b.csv", "t/day=2/c.txt"]
    assert list(copied(f"{bucket.url}/t/*/*.csv", root)) == ["day=1/a.csv", "day=2/a b.csv"]
    assert list(copied(f"{bucket.url}/**/[ax].csv", root)) == ["t/day=1/a.csv", "t2/x.csv"]
    assert list(copied(f"{bucket.url}/t/day=[2]", root)) == ["day=2/a b.csv", "day=2/c.txt"]
    assert len(copied(bucket.url, root)) == 4
    assert len(list((root / staging.FOLDER).iterdir())) == 1
    with pytest.raises(InputError, match="no such file"):
        copied(f"{bucket.url}/t/*.parquet", root)


@pytest.mark.parametrize("bucket", ["s3", "gs"], indirect=True)
def test_only_changed_files_are_downloaded_again(bucket, tmp_path):
    bucket.put("e/a.csv", b"one")
    bucket.put("e/b.csv", b"two")
    copied(f"{bucket.url}/e", tmp_path)
    kept = (first := next(tmp_path.rglob("a.csv"))).stat().st_mtime_ns
    bucket.put("e/b.csv", b"TWO")
    assert copied(f"{bucket.url}/e", tmp_path) == {"e/a.csv": b"one", "e/b.csv": b"TWO"}
    assert first.stat().st_mtime_ns == kept
    first.write_bytes(b"damaged")
    assert copied(f"{bucket.url}/e", tmp_path)["e/a.csv"] == b"one"


def test_a_part_of_a_lake_table_is_refused(bucket, tmp_path):
    for key in ("t/day=1/part.parquet", "t/_delta_log/00000000000000000000.json"):
        bucket.put(key, b"{}")
    for part in ("t/day=1", "*/*/*.parquet"):
        with pytest.raises(InputError, match=f"own folder, {bucket.url}/t."):
            copied(f"{bucket.url}/{part}", tmp_path)


def test_a_cut_download_goes_on_and_never_mixes_versions(web, tmp_path, monkeypatch):
    web.files["e.bin"], web.cut_after = np.random.default_rng(0).bytes(300_000), 2**17
    assert copied(f"{web.url}/e.bin", tmp_path) == web.files
    assert [headers["Range"] for *_, headers in web.requests if "Range" in headers] == [
        "bytes=131072-",
        "bytes=262144-",
    ]
    listing = transfer.list_files(url := f"{web.url}/e.bin")
    web.files["e.bin"] = web.files["e.bin"][::-1]
    with pytest.raises(InputError, match="changed while"):
        transfer.copy(url, listing, tmp_path / "other")
    web.has_etags = False
    with pytest.raises(GraphshoalError, match="could not be transferred"):
        copied(url, tmp_path)
    web.cut_after = None
    for web.files["e.bin"] in (b"one", b"two"):
        assert copied(url, tmp_path) == web.files


def test_https_checks_the_certificate(tmp_path, monkeypatch):
    key, name, now = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=t"), datetime.now(UTC)
    hosts = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    certificate = builder.add_extension(hosts, False).sign(key, hashes.SHA256()).public_bytes(pem)
    (path := tmp_path / "t.pem").write_bytes(certificate + key.private_bytes(pem, form, serialization.NoEncryption()))
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(path)
    with web_server(tls) as server:
        server.files["e.csv"] = b"a,b"
        with pytest.raises(InputError, match="REQUESTS_CA_BUNDLE"):
            copied(f"{server.url}/e.csv", tmp_path)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(path))
        assert copied(f"{server.url}/e.csv", tmp_path) == server.files


def test_contents_decide_what_runs_again(bucket, web, tmp_path):
    bucket.put("e.csv", as_csv(PAIRS))
    (tmp_path / "e.csv").write_bytes(as_csv(PAIRS))
    steps = ingested(root := tmp_path / "run", f"{bucket.url}/e.csv").target.steps
    assert ingested(root, str(tmp_path / "e.csv")).target.steps == steps
    assert not (root / staging.FOLDER).exists()
    assert ingested(root, bucket.link("e.csv")).target.steps == steps
    bucket.put("e.csv", as_csv(PAIRS[1:]))
    assert ingested(root).target.steps == steps  # resuming asks no server
    assert ingested(root, bucket.link("e.csv")).results.ingest.shape.entries == 2 * len(PAIRS[1:])


def test_messages_name_the_address_and_never_its_secrets(web, tmp_path):
    web.files |= {"page.csv": b"<html>Log in", "bad.csv": b"source,target,weight\na,b,1\nb,c,-1\n"}
    signed = web.url.replace("//", "//me:SECRET@") + "/{}?token=SECRET"
    for url, message in [
        (signed.format("gone.csv"), "gone.csv.*HTTP 404"),
        (signed.format("page.csv"), "is a web page"),
        (signed.format("bad.csv"), f"^{web.url}/bad.csv.*data row 2"),
        (signed.format("*.csv"), "lists no files"),
        (web.url.replace("//", "//me:SECRET/x@"), "malformed"),
        ("s3://key:SECRET/x@lake/e.csv", "without credentials"),
        ("gs://lake/e.csv?token=SECRET", "without credentials"),
        ("ftp://me:SECRET@127.0.0.1/e.csv", "not read"),
    ]:
        with pytest.raises(InputError, match=message) as refusal:
            ingested(tmp_path / "run", url)
        assert "SECRET" not in str(refusal.value)
    with pytest.raises(InputError) as refusal:
        ingested(Path(signed.format("run")), signed.format("bad.csv"))
    assert "SECRET" not in str(refusal.value)
    assert urls.public(signed.format("a") + "&id=1") != urls.public(signed.format("a") + "&id=2")
    assert urls.public(f"{web.url}/a?X-Amz-Signature=1") == urls.public(f"{web.url}/a?X-Amz-Signature=2")


def test_a_run_from_a_signed_link(web, tmp_path):
    web.files["e.csv"], root = as_csv(PAIRS), tmp_path / "run"
    url = web.url.replace("//", "//me:SECRET@") + "/e.csv?token=SECRET"
    command = [sys.executable, "-m", "graphshoal", "run", "--edges", url, "--out", root, "--threads", "1", "--json"]
    done = subprocess.run(command, capture_output=True, check=True)
    assert web.requests[-1][1].endswith("token=SECRET") and "Authorization" in web.requests[-1][2]
    for text in (done.stdout, done.stderr, *(path.read_bytes() for path in root.rglob("*") if path.is_file())):
        assert b"SECRET" not in text
    assert upkeep.clean(root) and not (root / staging.FOLDER).exists()
    urls._typed.clear()
    runner.run(root, None, ONE_THREAD)
    with pytest.raises(InputError, match="credentials are never stored"):
        runner.run(root, None, ONE_THREAD, redo="ingest")


@pytest.mark.parametrize("bucket", ["s3", "gs"], indirect=True)
def test_export_spares_remote_inputs(bucket, web, tmp_path):
    bucket.put("in/0.csv", as_csv(PAIRS))
    run = graphshoal.run(tmp_path / "run", edges=f"{bucket.url}/in/*.csv", k=2, threads=1)
    assert run.export(url := f"{bucket.url}/in/c.parquet") == [url]
    assert parquet.read_table(BytesIO(bucket.get("in/c.parquet")))["cluster"] == run.clusters()["cluster"]
    assert run.export(f"{bucket.url}/c.npy") == [f"{bucket.url}/c.npy", f"{bucket.url}/c.ids.csv"]
    assert np.load(BytesIO(bucket.get("c.npy"))).tolist() == run.clusters()["cluster"].to_pylist()
    assert "SECRET" not in run.export(f"{web.url}/up/c.csv?sig=SECRET")[0]
    assert web.files["up/c.csv"].count(b"\n") == 17
    by_link = f"{web.url}/{bucket.url[5:]}/in/0.csv?sig=1"
    for taken in (f"{bucket.url}/in/0.csv", f"{bucket.url}//in/new.csv", f"{bucket.url}/in/c.npy", by_link):
        with pytest.raises(InputError, match="is an input, or would become part"):
            run.export(taken)
    bucket.put("new.csv", as_csv([("new", "n1"), ("new", "n2")]))
    run.assign(edges=f"{bucket.url}/new.csv", out=f"{bucket.url}/placed.csv", threads=1)
    assert b'"new",' in bucket.get("placed.csv")
    assert bucket.get("in/0.csv") == as_csv(PAIRS)


def test_the_plan_counts_the_copy_and_samples_large_inputs(bucket, tmp_path, monkeypatch):
    for part in range(4):
        ends = np.random.default_rng(part).integers(500, size=(2, 5000))
        parquet.write_table(pa.table(list(ends), ["source", "target"]), data := BytesIO())
        bucket.put(f"e/{part}.parquet", data.getvalue())
    job = make_job(Inputs(edges=f"{bucket.url}/e"))
    whole = plan.make(job, ONE_THREAD, tmp_path / "run")
    assert whole.shape.entries == 40_000 and whole.download_bytes == pytest.approx(4 * data.tell(), 0.05)
    monkeypatch.setattr(previews, "SAMPLE_BYTES", 3 * data.tell() // 2)
    assert plan.make(job, ONE_THREAD).shape.entries == pytest.approx(40_000, 0.05)
    monkeypatch.setattr(previews, "SAMPLE_BYTES", 1)
    assert "a guess" in json.dumps(plan.make(job, ONE_THREAD).notes)
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(InputError, match="larger disk"):
        ingested(tmp_path / "run", f"{bucket.url}/e")
    assert not list(tmp_path.rglob("*.parquet"))


def test_a_download_stays_until_another_job_has_taken_over(bucket, tmp_path):
    bucket.put("edges.csv", as_csv(PAIRS))
    out, other = tmp_path / "run", tmp_path / "other.csv"
    graphshoal.run(out, edges=f"{bucket.url}/edges.csv", k=2, threads=1)
    with pytest.raises(InputError, match="no such file"):
        graphshoal.run(out, edges=other, k=2, threads=1)
    assert staging.copied_bytes(out)
    other.write_bytes(as_csv(PAIRS))
    graphshoal.run(out, edges=other, k=2, threads=1)
    assert not staging.copied_bytes(out)


def test_a_download_that_fails_after_its_last_byte_keeps_the_others(tmp_path):
    offsets = []

    def read(offset):
        offsets.append(offset)
        yield b"0123456789"[offset:]
        if len(offsets) == 1:
            raise TransferError("the version could not be confirmed")

    copy = transfer.copy("s3://b/f", Listing([RemoteFile("f", 10, "v1", read)], "f"), tmp_path)
    assert (Path(copy).read_bytes(), offsets) == (b"0123456789", [0, 9])
