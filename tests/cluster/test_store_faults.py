"""A store that fails or refuses, through a proxy on loopback in front of the real server."""

import contextlib
import gzip
import http.client
import io
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import beam_jobs
from beam_jobs import storage
from beam_jobs.cli.main import main

pytestmark = pytest.mark.cluster

CODES = {503: "ServiceUnavailable", 403: "AccessDenied"}


class Proxy(BaseHTTPRequestHandler):
    def handle(self):
        # A client may hang up at any time. The server would print that as a traceback, into the
        # output that the tests take for the command's.
        with contextlib.suppress(ConnectionError):
            super().handle()

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if status := self.server.fault(self.command, self.path):
            content = f"<Error><Code>{CODES[status]}</Code><Message>no</Message></Error>".encode()
            headers = {"Content-Length": len(content)}
        else:
            upstream = http.client.HTTPConnection(self.server.upstream)
            upstream.request(self.command, self.path, body, dict(self.headers))
            reply = upstream.getresponse()
            status, headers, content = reply.status, dict(reply.getheaders()), reply.read()
            headers.pop("Transfer-Encoding", None)
        self.send_response_only(status)
        for name, value in (headers | {"Connection": "close"}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    protocol_version = "HTTP/1.1"
    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward


@pytest.fixture
def store(s3, monkeypatch):
    """Set `server.fault` to a function of method and path, which gives a status or None."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        server.upstream, server.fault = s3.endpoint_url.removeprefix("http://"), lambda *_: None
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        yield SimpleNamespace(server=server, folder=f"s3://{s3.bucket}/{uuid.uuid4().hex}")
        server.shutdown()


def content_of(name):
    values, file = np.random.default_rng(0).random(100_000), io.BytesIO()
    if name.endswith(".parquet"):
        pq.write_table(pa.table({"x": values}), file)
    elif name.endswith(".npz"):
        np.savez(file, x=values)
    else:
        file.write(gzip.compress("\n".join(["x", *map(str, values)]).encode(), 1))
    return file.getvalue()


def run(tmp_path, capsys, source, output):
    job = tmp_path / "job.yaml"
    job.write_text(json.dumps({"input": source, "features": ["x"], "output": str(output)}))
    return main(["run", str(job)]), capsys.readouterr().err


@pytest.mark.parametrize("name", ["x.parquet", "x.csv.gz", "x.npz"])
@pytest.mark.parametrize("reads_before", [0, 1, 2, 4])
def test_a_failed_read_is_not_damaged_data(store, tmp_path, capsys, name, reads_before):
    storage.write(f"{store.folder}/{name}", content_of(name))
    good = iter([None] * reads_before)
    store.server.fault = lambda method, path: method == "GET" and name in path and next(good, 503)
    code, errors = run(tmp_path, capsys, f"{store.folder}/{name}", tmp_path / "out")
    assert code == 1
    assert "the store failed" in errors
    assert "damaged" not in errors and "Traceback" not in errors


def test_a_failed_listing_is_worth_a_retry(store, tmp_path, capsys):
    storage.write(f"{store.folder}/x.csv", b"x\n1\n")
    store.server.fault = lambda _, path: "list-type" in path and 503
    code, errors = run(tmp_path, capsys, f"{store.folder}/*.csv", tmp_path / "out")
    assert (code, "the store failed" in errors) == (1, True)


def test_a_refused_upload_gets_a_short_message(store, tmp_path, capsys):
    storage.write(f"{store.folder}/x.csv", b"x\n1\n")
    store.server.fault = lambda method, _: method == "PUT" and 403
    code, errors = run(tmp_path, capsys, f"{store.folder}/x.csv", f"{store.folder}/out")
    assert code == 2
    assert "access is denied" in errors and "Traceback" not in errors


def test_a_policy_that_covers_only_what_is_in_the_folders(store, tmp_path, capsys):
    storage.write(f"{store.folder}/in/x.csv", b"x\n1\n2\n")
    root = store.folder.rpartition("/")[2]

    def outside(_, path):
        path = path.replace("%2F", "/")
        return f"{root}/in/" not in path and f"{root}/out/" not in path and 403

    store.server.fault = outside
    assert run(tmp_path, capsys, f"{store.folder}/in", f"{store.folder}/out")[0] == 0
    assert beam_jobs.describe(f"{store.folder}/out").rows.written == 2
    assert main(["verify", f"{store.folder}/out"]) == 0
