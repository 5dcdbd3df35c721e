"""S3 and compatible servers, through boto3.

Beam's own S3 filesystem publishes half an object when a writer fails, cannot read empty files,
and would bring Beam into `load`.
"""

import contextlib
import io
import os
import threading
from collections.abc import Iterator, Mapping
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
_CREDENTIALS = "Give credentials in the AWS environment, or in Beam's --s3_* options."
_MOST_DELETED_AT_ONCE = 1000  # S3's limit

_lock = threading.Lock()
_options: dict[str, str] = {}
_clients: dict[tuple[tuple[str, str], ...], Any] = {}


def configure(options: Mapping[str, str]) -> None:
    """Makes this process use Beam's `--s3_*` options; the rest comes from the AWS environment."""
    global _options
    _options = {_CLIENT_ARGUMENTS[name]: value for name, value in options.items()}


def _client() -> Any:
    import boto3

    # A client keeps the credentials and the endpoint that the environment had when it was made.
    variables = ((name, os.environ[name]) for name in list(os.environ) if name.startswith("AWS_"))
    key = (*sorted(_options.items()), *sorted(variables))
    with _lock:
        if key not in _clients:
            try:
                _clients[key] = boto3.session.Session().client("s3", **_options)
            except ValueError as error:
                raise JobError(f"The S3 settings are wrong: {error}") from None
        return _clients[key]


def _address(path: str) -> dict[str, str]:
    bucket, _, key = path.removeprefix("s3://").partition("/")
    return {"Bucket": bucket, "Key": key}


@contextlib.contextmanager
def _client_for(path: str) -> Iterator[Any]:
    """Turns boto3's errors into a JobError where a retry would not help, else an OSError."""
    try:
        from botocore import exceptions
    except ImportError:
        raise JobError("s3:// paths need boto3: install beam-jobs with its [s3] extra.") from None
    try:
        yield _client()
    except exceptions.ClientError as error:
        code = error.response["Error"].get("Code")
        if code == "NoSuchBucket":
            raise JobError(f"{path}: there is no bucket {_address(path)['Bucket']!r}.") from None
        if code in ("404", "NoSuchKey"):
            raise FileNotFoundError(f"No such object: {path}") from None
        if code == "PreconditionFailed":
            raise OSError(f"{path} was replaced while it was being read.") from None
        if error.response["ResponseMetadata"].get("HTTPStatusCode") == 403:
            raise JobError(f"{path}: access is denied ({code}). {_CREDENTIALS}") from None
        raise OSError(f"{path}: {error}") from None
    except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError) as error:
        raise JobError(f"{path}: {error}. {_CREDENTIALS}") from None
    except (exceptions.ParamValidationError, exceptions.ProfileNotFound) as error:
        raise JobError(f"{path}: {error}") from None
    except exceptions.BotoCoreError as error:
        raise OSError(f"{path}: {error}") from None


def _pages(folder: str, **options: str) -> Iterator[dict[str, Any]]:
    bucket, prefix = _address(folder.rstrip("/") + "/").values()
    with _client_for(folder) as client:
        paginator = client.get_paginator("list_objects_v2")
        yield from paginator.paginate(Bucket=bucket, Prefix=prefix, **options)


class S3Store(RemoteStore):
    def stat(self, path: str) -> FileInfo | None:
        if not _address(path)["Key"]:
            return None
        try:
            with _client_for(path) as client:
                head = client.head_object(**_address(path))
        except FileNotFoundError:
            return None
        if "directory" in head.get("ContentType", ""):  # servers backed by a file system
            return None
        return FileInfo(path, head["ContentLength"], head["ETag"])

    def walk(self, folder: str) -> list[FileInfo]:
        bucket = _address(folder)["Bucket"]
        return [
            FileInfo(f"s3://{bucket}/{item['Key']}", item["Size"], item["ETag"])
            for page in _pages(folder)
            for item in page.get("Contents", ())
            if not item["Key"].endswith("/")
        ]

    def list_names(self, folder: str) -> list[str]:
        """Without listing what lies below, which can be a run's hundred thousand blocks."""
        keys: list[str] = []
        for page in _pages(folder, Delimiter="/"):
            keys += (item["Key"] for item in page.get("Contents", ()))
            keys += (item["Prefix"][:-1] for item in page.get("CommonPrefixes", ()))
        return sorted({key.rpartition("/")[2] for key in keys} - {""})

    def open(self, path: str) -> IO[bytes]:
        info = self.stat(path)
        if info is None:
            raise FileNotFoundError(f"No such object: {path}")
        # Without the ETag, a reader could get parts of two versions.
        version = {**_address(path), "IfMatch": info.stamp}

        def fetch(start: int, stop: int) -> bytes:
            with _client_for(path) as client:
                reply = client.get_object(**version, Range=f"bytes={start}-{stop - 1}")
                return bytes(reply["Body"].read())

        return io.BufferedReader(RangeReader(fetch, info.size), 1 << 17)

    def upload(self, file: IO[bytes], path: str) -> None:
        with _client_for(path) as client:
            client.upload_fileobj(file, **_address(path))

    def delete(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError), _client_for(path) as client:
            client.delete_object(**_address(path))

    def delete_folder(self, folder: str) -> None:
        keys = [{"Key": _address(info.path)["Key"]} for info in self.walk(folder)]
        with _client_for(folder) as client:
            for start in range(0, len(keys), _MOST_DELETED_AT_ONCE):
                batch = {"Objects": keys[start : start + _MOST_DELETED_AT_ONCE], "Quiet": True}
                reply = client.delete_objects(Bucket=_address(folder)["Bucket"], Delete=batch)
                for failure in reply.get("Errors", ()):
                    raise OSError(f"Cannot delete {failure['Key']}: {failure['Code']}.")
