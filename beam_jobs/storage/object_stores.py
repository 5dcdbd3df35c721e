"""S3 and GCS through fsspec: connecting, reading and writing objects, and wording failures."""

import contextlib
import errno
import functools
import io
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from typing import IO, Any

from beam_jobs.errors import JobError, RunError

# Beam's S3 options, by the names that botocore gives them.
_S3_ARGUMENTS = {
    "s3_access_key_id": "aws_access_key_id",
    "s3_secret_access_key": "aws_secret_access_key",
    "s3_session_token": "aws_session_token",
    "s3_endpoint_url": "endpoint_url",
    "s3_region_name": "region_name",
    "s3_api_version": "api_version",
    "s3_verify": "verify",
}
OPTION_NAMES = tuple(_S3_ARGUMENTS)
_SCHEME = re.compile(r"([a-zA-Z][-+.\w]*)://")
GCS_ENDPOINT = "STORAGE_EMULATOR_HOST"
_WRONG_SETTINGS = ("ParamValidationError", "ProfileNotFound")

_options: dict[str, str] = {}


class StoreError(RunError):
    """An object store has failed. It is no OSError, which parsers would report as damaged data."""


class AccessDenied(JobError):
    """An object store has refused the request."""


def scheme(path: str) -> str:
    """The URL scheme of `path`; empty for a local one."""
    match = _SCHEME.match(path)
    return match.group(1).lower() if match else ""


def configure(options: Mapping[str, str]) -> None:
    """Makes this process use Beam's `--s3_*` options; the rest comes from the AWS environment."""
    global _options
    _options = {_S3_ARGUMENTS[name]: value for name, value in options.items()}


@contextlib.contextmanager
def create_object(path: str) -> Iterator[IO[bytes]]:
    """A writer whose content is uploaded to `path` once the block ends without an error.

    It goes through a local file, because closing a streamed upload publishes whatever it has.
    """
    with tempfile.NamedTemporaryFile(prefix="beam-jobs-") as file:
        yield file.file
        file.flush()
        with file_system(path) as store:
            store.put_file(file.name, path)


class ObjectReader(io.RawIOBase):
    """Reads one version of an object.

    Otherwise, were it replaced meanwhile, a reader could get parts of two.
    """

    def __init__(self, path: str) -> None:
        self._path, self._position = path, 0
        self._whole: bytes | None = None
        with file_system(path) as store:
            if scheme(path) == "gs":
                self._entry = store.info(path)
                self._size = self._entry["size"]
            else:  # s3fs holds on to a version by itself
                self._entry, self._file = {}, store.open(path, "rb", cache_type="none")
                self._size = self._file.size
        self.is_gzipped = self._entry.get("contentEncoding") == "gzip"

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readall(self) -> bytes:
        return self._next(self._size)

    def readinto(self, buffer: Any) -> int:
        data = self._next(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _next(self, count: int) -> bytes:
        count, data = max(min(count, self._size - self._position), 0), b""
        with contextlib.suppress(FileNotFoundError):
            data = self._fetch(self._position, self._position + count) if count else b""
        if len(data) != count:
            raise StoreError(f"{self._path} was replaced or removed while it was being read.")
        self._position += count
        return data

    def _fetch(self, start: int, stop: int) -> bytes:
        if self._whole is not None:
            return self._whole[start:stop]
        with file_system(self._path, self.is_gzipped) as store:
            if not self._entry:
                self._file.seek(start)
                return bytes(self._file.read(stop - start))
            data = store.cat_file(self._path, start, stop, generation=self._entry["generation"])
        if len(data) == self._size:  # GCS ignores the range for some objects that are gzipped
            self._whole = data
        return bytes(data if self._whole is None else data[start:stop])


@contextlib.contextmanager
def file_system(path: str, keeps_gzip: bool = False) -> Iterator[Any]:
    """The file system of a URL. Its errors become a JobError where a retry would not help."""
    # A client keeps the credentials and the endpoint that it was made with, and its process's loop.
    variables = [(n, os.environ[n]) for n in list(os.environ) if n.startswith(("AWS_", "STORAGE_"))]
    try:
        yield _connect(
            scheme(path), tuple(_options.items()), keeps_gzip, tuple(variables), os.getpid()
        )
    except (JobError, StoreError):
        raise
    except Exception as error:  # each client library has its own
        raise _explain(path, error) from None


@functools.cache
def _connect(kind: str, options: tuple[tuple[str, str], ...], keeps_gzip: bool, *_: object) -> Any:
    # Other processes write here too, so no listing may be remembered.
    fresh = {"use_listings_cache": False, "skip_instance_cache": True}
    try:
        if kind == "s3":
            import s3fs

            store = s3fs.S3FileSystem(client_kwargs=dict(options), **fresh)
            store.retries = 2  # each is a round of botocore's own retries
            return store
        if kind == "gs":
            import gcsfs.core

            # An emulator needs no credentials, whose search would ask a metadata server.
            token = "anon" if os.environ.get(GCS_ENDPOINT) else None
            session = {"auto_decompress": not keeps_gzip}
            return gcsfs.core.GCSFileSystem(token=token, session_kwargs=session, **fresh)
    except ImportError as error:
        raise JobError(f"{kind}:// needs {error.name}: install the [{kind}] extra.") from None
    raise JobError(f"beam-jobs cannot reach {kind}://. Use s3://, gs://, or a mounted file system.")


def _explain(path: str, error: Exception) -> Exception:
    reason = " ".join(str(error).split())[:200].rstrip(".") or type(error).__name__
    cause = error.__cause__
    response = getattr(cause, "response", None)  # botocore's
    if isinstance(response, dict) and response.get("Error", {}).get("Code") == "NoSuchBucket":
        return JobError(f"{path}: there is no bucket {path.split('/')[2]!r}.")
    if isinstance(error, FileNotFoundError):
        return FileNotFoundError(errno.ENOENT, "No such object", path)
    if type(error).__name__ == "FileExpired":
        return StoreError(f"{path} was replaced or removed while it was being read.")
    if _is_denial(path, error):
        return AccessDenied(f"{path}: access is denied ({reason}). Check the store's credentials.")
    if isinstance(error, ValueError) or type(error).__name__ in _WRONG_SETTINGS:
        return JobError(f"{path}: the store's settings are wrong: {reason}.")
    return StoreError(f"{path}: the store failed ({reason}). Try again later.")


def _is_denial(path: str, error: Exception) -> bool:
    if scheme(path) != "gs":
        return isinstance(error, PermissionError) or "Credentials" in type(error).__name__
    from google.auth import exceptions

    # gcsfs reports any failure to refresh its token as a 401, and a 403 as a bare OSError.
    if isinstance(refresh := error.__cause__, exceptions.RefreshError):
        return not (refresh.retryable or isinstance(refresh.__cause__, exceptions.TransportError))
    is_refused = type(error) is OSError and error.errno is None
    has_no_credentials = isinstance(error, exceptions.DefaultCredentialsError)
    return is_refused or has_no_credentials or getattr(error, "code", None) == 401
