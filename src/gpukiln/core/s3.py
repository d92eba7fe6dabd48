"""An S3 bucket, or a prefix in one. boto3 is loaded only when one is used."""

import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any

from gpukiln.core import certificates, files, retries
from gpukiln.core.errors import NetworkError, UsageError
from gpukiln.core.settings import Settings

_URL = re.compile(r"s3://(?P<bucket>[A-Za-z0-9._-]+)(?:/(?P<prefix>.*))?")
_MISSING = frozenset({"NoSuchKey", "NotFound", "404"})
_LOST_RACE = frozenset({"PreconditionFailed", "NoSuchKey"})
# The first two come with 409. Another write to the key is under way, and may yet fail, so no race is lost.
_PASSING = frozenset({"ConditionalRequestConflict", "OperationAborted", "RequestTimeout", "SlowDown"})
_ATTEMPTS_AT_SILENCE = 2  # each takes the whole timeout
_CONNECT_SECONDS = 3
_READ_SECONDS = 20
_COPY_BYTES = 1 << 20


@dataclass(frozen=True)
class BucketObject:
    """What the bucket says of one object."""

    key: str
    size: int
    etag: str  # names its present content, for `put`'s `if_etag`
    modified: float  # seconds since 1970
    sha256: str | None = None  # as `put` was told; only `head` gives it


class Bucket:
    """Keys are relative to the URL's prefix. Safe to share between threads. Every failure is a NetworkError.

    The endpoint, region and keys come from the AWS_* variables. With neither keys nor AWS_PROFILE, requests are
    anonymous: nothing waits on a search for credentials.
    """

    def __init__(self, url: str, settings: Settings) -> None:
        match = _URL.fullmatch(url)
        if not match:
            raise UsageError(f"{url!r} is not a bucket", "write it as s3://BUCKET or s3://BUCKET/PREFIX")
        self._name = match["bucket"]
        folders = (match["prefix"] or "").split("/")
        self._prefix = "".join(f"{folder}/" for folder in folders if folder)
        self.url = f"s3://{self._name}/{self._prefix}".removesuffix("/")
        self._client = _client(settings)

    def get(self, key: str) -> bytes | None:
        """An object's content, or None if there is no such object."""
        reply = self.get_with_etag(key)
        if reply is None:
            return None
        content, _etag = reply
        return content

    def get_with_etag(self, key: str) -> tuple[bytes, str] | None:
        with self._asking("read", key, _MISSING):
            reply = self._client.get_object(**self._at(key))
            return reply["Body"].read(), reply["ETag"]
        return None

    def download(self, key: str, target: Path) -> bool:
        """Save an object, whole or not at all. False if there is no such object."""
        with self._asking("read", key, _MISSING):
            body = self._client.get_object(**self._at(key))["Body"]
            with files.replacing(target) as partial, partial.open("wb") as file:
                shutil.copyfileobj(body, file, _COPY_BYTES)
            return True
        return False

    def head(self, key: str) -> BucketObject | None:
        with self._asking("read", key, _MISSING):
            reply = self._client.head_object(**self._at(key))
            metadata = {name.lower(): value for name, value in reply["Metadata"].items()}
            return BucketObject(
                key=key,
                size=reply["ContentLength"],
                etag=reply["ETag"],
                modified=reply["LastModified"].timestamp(),
                sha256=metadata.get("sha256"),
            )
        return None

    def put(
        self,
        key: str,
        content: bytes | Path,
        *,
        if_absent: bool = False,
        if_etag: str | None = None,
        sha256: str | None = None,
        content_type: str = "application/octet-stream",
        cache_control: str | None = None,
    ) -> bool:
        """Write an object of up to 5 GB. False if a condition did not hold, which the server decides atomically."""
        options: dict[str, Any] = {}
        expected: frozenset[str] = frozenset()
        if if_absent:
            options["IfNoneMatch"] = "*"
            expected = _LOST_RACE
        if if_etag:
            options["IfMatch"] = if_etag
            expected = _LOST_RACE
        if sha256:
            options["Metadata"] = {"sha256": sha256}
        if content_type:
            options["ContentType"] = content_type
        if cache_control:
            options["CacheControl"] = cache_control
        with ExitStack() as stack, self._asking("write", key, expected):
            body = stack.enter_context(content.open("rb")) if isinstance(content, Path) else content
            self._client.put_object(**self._at(key), Body=body, **options)
            return True
        return False

    def list(self, prefix: str = "") -> tuple[BucketObject, ...]:
        """Every object whose key starts with `prefix`, in key order."""
        objects = []
        with self._asking("list", prefix):
            paginator = self._client.get_paginator("list_objects_v2")
            for page in paginator.paginate(Bucket=self._name, Prefix=self._prefix + prefix):
                objects += [self._listed_object(row) for row in page.get("Contents", ())]
        return tuple(sorted(objects, key=attrgetter("key")))

    def delete(self, key: str) -> None:
        """A missing object is no error."""
        with self._asking("delete", key, _MISSING):
            self._client.delete_object(**self._at(key))

    def _listed_object(self, row: Mapping[str, Any]) -> BucketObject:
        return BucketObject(
            key=row["Key"].removeprefix(self._prefix),
            size=row["Size"],
            etag=row["ETag"],
            modified=row["LastModified"].timestamp(),
        )

    def _at(self, key: str) -> dict[str, str]:
        return {"Bucket": self._name, "Key": self._prefix + key}

    @contextmanager
    def _asking(self, verb: str, key: str, expected: frozenset[str] = frozenset()) -> Iterator[None]:
        """Leave the block quietly on an `expected` answer, and explain any other failure."""
        from botocore.exceptions import BotoCoreError, ClientError
        from urllib3.exceptions import HTTPError

        failed = f"cannot {verb} {self.url}/{key}"
        try:
            yield
        except ClientError as error:
            code = error.response["Error"].get("Code", "")
            if code not in expected:
                status = error.response["ResponseMetadata"].get("HTTPStatusCode")
                raise NetworkError(f"{failed}: the server answered {code}", _remedy(code, status)) from None
        except (BotoCoreError, HTTPError) as error:
            raise NetworkError(f"{failed}: {error}", "check the network and AWS_ENDPOINT_URL") from None


def _remedy(code: str, status: int | None) -> str:
    if code == "NoSuchBucket":
        return "create the bucket, or check its name"
    if status in (401, 403):
        return (
            "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, to keys that may list, get and put there"
        )
    if code in _PASSING or status in retries.PASSING_STATUSES:
        return "try again later"
    return "check AWS_ENDPOINT_URL and AWS_REGION, and try again"


def _pause_if_passing(attempts: int, response: Any, caught_exception: Exception | None, **_: Any) -> int | None:
    """Called by botocore after each attempt. It makes another unless this gives None."""
    from botocore.exceptions import ConnectionClosedError, ConnectTimeoutError, ReadTimeoutError

    asked = 0.0
    if response:
        answer, parsed = response
        may_pass = answer.status_code in retries.PASSING_STATUSES or parsed.get("Error", {}).get("Code") in _PASSING
        asked = retries.seconds_asked(answer.headers)
    elif isinstance(caught_exception, ConnectTimeoutError | ReadTimeoutError):
        may_pass = attempts < _ATTEMPTS_AT_SILENCE
    else:
        may_pass = isinstance(caught_exception, ConnectionClosedError) or retries.may_pass(str(caught_exception))
    if may_pass and retries.pause(attempts, asked):
        return 0  # the seconds that botocore is to add to the pause
    return None


def _client(settings: Settings) -> Any:
    try:
        import boto3
        from botocore import UNSIGNED
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError
    except ImportError:
        fix = "install gpukiln with its s3 extra, or pip install boto3 beside it"
        raise UsageError("an S3 bucket needs boto3, which is not installed", fix) from None

    environ = settings.environ
    endpoint = _variable(environ, "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
    key = _variable(environ, "AWS_ACCESS_KEY_ID")
    profile = _variable(environ, "AWS_PROFILE")
    secret = token = None
    if key:
        secret = _variable(environ, "AWS_SECRET_ACCESS_KEY")
        token = _variable(environ, "AWS_SESSION_TOKEN")
        if not secret:
            raise UsageError("AWS_ACCESS_KEY_ID is set, but AWS_SECRET_ACCESS_KEY is not", "set both, or neither")
    config = Config(
        signature_version="s3v4" if key or profile else UNSIGNED,
        connect_timeout=_CONNECT_SECONDS,
        read_timeout=_READ_SECONDS,
        retries={"mode": "standard", "total_max_attempts": 1},  # _pause_if_passing makes the others
        request_checksum_calculation="when_required",  # many S3 servers reject boto3's trailing checksums
        response_checksum_validation="when_required",
    )
    authorities = None
    if not (endpoint or "").startswith("http://"):
        authorities = str(certificates.bundle(settings))
    try:
        client = boto3.Session(profile_name=profile).client(
            "s3",
            endpoint_url=endpoint,
            region_name=_variable(environ, "AWS_REGION", "AWS_DEFAULT_REGION"),
            aws_access_key_id=key,
            aws_secret_access_key=secret,
            aws_session_token=token,
            verify=authorities,
            config=config,
        )
    except (BotoCoreError, ValueError) as error:
        raise UsageError(f"the S3 settings are wrong: {error}", "check the AWS_* variables") from None
    client.meta.events.register("needs-retry.s3", _pause_if_passing)
    return client


def _variable(environ: Mapping[str, str], *names: str) -> str | None:
    """The value of the first of these variables that is not blank."""
    for name in names:
        if value := environ.get(name, "").strip():
            return value
    return None
