"""The real gcsfs against a server on loopback that answers as Google's storage is documented to."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest
from google.oauth2.credentials import Credentials

from beam_jobs import storage
from beam_jobs.errors import JobError

ROWS = b"x\n" + b"".join(b"%d\n" % n for n in range(1000))


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, store = urlsplit(self.path), self.server
        query, name = dict(parse_qsl(url.query)), unquote(url.path.partition("/o/")[2])
        if not (name or query.get("prefix", "")).startswith(store.granted):
            self.reply(403, {"error": {"code": 403, "message": "no permission"}})
        elif not name:
            self.reply(200, self.listing(query.get("prefix", ""), query.get("delimiter")))
        elif name not in store.objects or query.get("generation", store.version) != store.version:
            self.reply(404, {})
        elif query.get("alt") != "media":
            self.reply(200, self.entry(name))
        else:
            content, encoding = store.objects[name]
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            part = content if store.ignores_ranges else content[first : last + 1]
            self.reply(200 if store.ignores_ranges else 206, part, encoding)

    def do_POST(self):
        """The endpoint that refreshes tokens."""
        self.reply(self.server.token_status, {"error": "no_token"})

    def entry(self, name):
        content, encoding = self.server.objects[name]
        entry = {"name": name, "size": str(len(content)), "generation": self.server.version}
        return entry | {"contentEncoding": encoding}

    def listing(self, prefix, delimiter):
        rests = [name[len(prefix) :] for name in self.server.objects if name.startswith(prefix)]
        deeper = [rest for rest in rests if delimiter and "/" in rest]
        return {
            "items": [self.entry(prefix + rest) for rest in rests if rest not in deeper],
            "prefixes": sorted({f"{prefix}{rest.partition('/')[0]}/" for rest in deeper}),
        }

    def reply(self, status, content, encoding=None):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response_only(status)
        self.send_header("Content-Length", len(content))
        if encoding:
            self.send_header("Content-Encoding", encoding)
        self.end_headers()
        self.wfile.write(content)


@pytest.fixture
def store(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.objects, server.version = {"in/a.csv": (ROWS, None)}, "1"
        server.granted, server.ignores_ranges = "", False
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
        yield server
        server.shutdown()
    storage.object_stores._connect.cache_clear()


@pytest.mark.parametrize("ignores_ranges", [False, True])
def test_an_object_with_a_content_encoding(store, read, monkeypatch, ignores_ranges):
    monkeypatch.setattr(storage, "_READ_AHEAD_BYTES", 512)
    store.objects["in/a.csv"], store.ignores_ranges = (gzip.compress(ROWS), "gzip"), ignores_ranges
    assert read("gs://bucket/in", ["x"], task_bytes=500)["x"] == list(range(1000))
    assert storage.read("gs://bucket/in/a.csv", 2, 3000) == ROWS[2:3002]


def test_a_grant_on_some_prefixes(store, read):
    store.granted = ("in/", "out/")
    for path in ("in", "in/*.csv", "in/a.csv"):
        assert len(read(f"gs://bucket/{path}", ["x"])["x"]) == 1000
    assert storage.walk("gs://bucket/out") == storage.list_names("gs://bucket/out") == []
    assert storage.stat("gs://bucket/out/manifest.json") is None
    for look in (storage.stat, storage.walk, storage.list_names):
        with pytest.raises(JobError, match="access is denied"):
            look("gs://bucket/other")


def test_ranges_come_from_one_version(store):
    with storage.open_file("gs://bucket/in/a.csv") as file:
        store.version = "2"
        with pytest.raises(storage.StoreError, match="was replaced"):
            file.read(10)


@pytest.mark.parametrize(("status", "expected"), [(503, storage.StoreError), (400, JobError)])
def test_a_token_that_cannot_be_refreshed(store, monkeypatch, status, expected):
    async def no_wait(_):
        pass

    monkeypatch.setattr("asyncio.sleep", no_wait)
    monkeypatch.setattr("time.sleep", lambda _: None)
    store.token_status = status
    with storage.file_system("gs://bucket") as client:
        client.credentials.credentials = Credentials(
            None, "made up", token_uri=store.url, client_id="made up", client_secret="made up"
        )
    with pytest.raises(expected):
        storage.stat("gs://bucket/in/a.csv")
