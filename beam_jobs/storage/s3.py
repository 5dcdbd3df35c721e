"""S3 and compatible servers, through boto3.

Beam's own S3 filesystem publishes half an object when a writer fails, cannot read empty files,
and would bring Beam into `load`.
"""

import io
import threading
from collections.abc import Mapping
from typing import IO, Any

from beam_jobs.errors import JobError
from beam_jobs.storage.store import FileInfo, RangeReader, RemoteStore

# Beam's S3 options, by the names that boto3 gives them.
_CLIENT_ARGUMENTS = {
    "s3_access_key_id": "aws_access_key_id",
    "s3_secret_access_key": "aws_secret_access_key",
    "s3_session_token": "aws_session_token",
    "s3_endpoint_url": "endpoint_url",
    "s3_region_name": "region_name",
    "s3_api_version": "api_version",
    "s3_verify": "verify",
}
OPTION_NAMES = tuple(_CLIENT_ARGUMENTS)

_lock = threading.Lock()
_options: dict[str, str] = {}
_clients: dict[tuple[tuple[str, str], ...], Any] = {}


def configure(options: Mapping[str, str]) -> None:
    """Makes this process use Beam's `--s3_*` options; the rest comes from the AWS environment."""
    global _options
    _options = {_CLIENT_ARGUMENTS[name]: value for name, value in options.items()}


def _client() -> Any:
    try:
        import boto3
    except ImportError:
        raise JobError("s3:// paths need boto3: install beam-jobs with its [s3] extra.") from None
    key = tuple(sorted(_options.items()))
    with _lock:
        if key not in _clients:
            _clients[key] = boto3.session.Session().client("s3", **dict(key))
        return _clients[key]


def _address(path: str) -> dict[str, str]:
    bucket, _, key = path.removeprefix("s3://").partition("/")
    return {"Bucket": bucket, "Key": key}


class S3Store(RemoteStore):
    def stat(self, path: str) -> FileInfo | None:
        client, address = _client(), _address(path)
        if not address["Key"]:
            return None
        try:
            head = client.head_object(**address)
        except client.exceptions.ClientError as error:
            if error.response["Error"]["Code"] in ("404", "NoSuchKey", "NoSuchBucket"):
                return None
            raise
        if "directory" in head.get("ContentType", ""):  # servers backed by a file system
            return None
        return FileInfo(path, head["ContentLength"], head["ETag"])

    def walk(self, folder: str) -> list[FileInfo]:
        client = _client()
        bucket, prefix = _address(folder.rstrip("/") + "/").values()
        pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        try:
            return [
                FileInfo(f"s3://{bucket}/{item['Key']}", item["Size"], item["ETag"])
                for page in pages
                for item in page.get("Contents", ())
                if not item["Key"].endswith("/")
            ]
        except client.exceptions.NoSuchBucket:
            raise JobError(f"{folder}: there is no bucket {bucket!r}.") from None

    def open(self, path: str) -> IO[bytes]:
        info = self.stat(path)
        if info is None:
            raise FileNotFoundError(f"No such object: {path}")

        def fetch(start: int, stop: int) -> bytes:
            reply = _client().get_object(**_address(path), Range=f"bytes={start}-{stop - 1}")
            return bytes(reply["Body"].read())

        return io.BufferedReader(RangeReader(fetch, info.size), 1 << 17)

    def upload(self, file: IO[bytes], path: str) -> None:
        _client().upload_fileobj(file, **_address(path))

    def delete(self, path: str) -> None:
        _client().delete_object(**_address(path))
