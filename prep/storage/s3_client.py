"""A connection to one bucket: where it is, who we are, and which failures are worth another try."""

from __future__ import annotations

import logging
import os
import random
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeVar, cast

import boto3
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from obstore.exceptions import AlreadyExistsError, BaseError, InvalidPathError
from obstore.store import S3Store

from prep.errors import PrepError
from prep.storage.s3_forked import ForkedStore

if TYPE_CHECKING:
    from obstore.store import S3Credential

T = TypeVar("T")

STALL = timedelta(seconds=20)
"""A connection that delivers nothing for this long is given up, and the request is sent again."""

_STATUS = re.compile(r"status code: (\d{3}) ?([A-Za-z ]*)")
_CODE = re.compile(r"<Code>(\w+)</Code>")
_PASSING = {"408", "409", "429", "RequestTimeout", "OperationAborted", "IncompleteBody"}
_EXPIRED = {"ExpiredToken", "TokenRefreshRequired"}
_MAYBE_EXPIRED = {*_EXPIRED, "400 Bad Request"}
"""The reply to a HEAD has no body to say more in."""
_QUIET_SECONDS = 8
_RENEWAL = timedelta(seconds=5)

_connecting = threading.Lock()
_forked = False


def _after_fork() -> None:
    global _connecting, _forked
    _connecting, _forked = threading.Lock(), _forked or bool(_connect.cache_info().currsize)
    _connect.cache_clear()


os.register_at_fork(after_in_child=_after_fork)


def connect(bucket: str) -> S3Store:
    """This process's client for `bucket`, set up as the AWS command line would be."""
    settings = tuple(item for item in os.environ.items() if item[0].startswith("AWS_"))
    with _connecting:
        return _connect(bucket, settings)


@lru_cache(maxsize=16)
def _connect(bucket: str, *_cache_key: object) -> S3Store:
    try:
        # boto3 gives the instance's credential service one try of one second, which a busy machine misses.
        session = boto3.Session()
        if "AWS_METADATA_SERVICE_NUM_ATTEMPTS" not in os.environ:
            session._session.set_config_variable("metadata_service_num_attempts", 3)
        credentials = session.get_credentials()
        config = Config(connect_timeout=3, read_timeout=STALL.total_seconds(), retries={"total_max_attempts": 2})
        client = session.client("s3", config=config)
    except (BotoCoreError, ClientError, ValueError) as error:
        raise PrepError(f"Can't reach s3://{bucket}, because the AWS settings are wrong: {error}.") from None
    if _forked:
        reader = (
            client if credentials else session.client("s3", config=config.merge(Config(signature_version=UNSIGNED)))
        )
        return cast(S3Store, ForkedStore(reader, bucket))
    endpoint, region = client.meta.endpoint_url, client.meta.region_name
    where: dict[str, Any] = {"endpoint": endpoint, "region": "us-east-1" if region == "aws-global" else region}
    if re.fullmatch(r"https://s3([.-][a-z]+-[a-z0-9-]+)?\.amazonaws\.com", endpoint):
        with suppress(BotoCoreError):
            where = {"region": _bucket_region(client, bucket) or where["region"]}

    def current() -> S3Credential:
        frozen = credentials.get_frozen_credentials()  # botocore renews them here when they near their end.
        return {
            "access_key_id": frozen.access_key,
            "secret_access_key": frozen.secret_key,
            "token": frozen.token,
            "expires_at": datetime.now(UTC) + _RENEWAL,
        }

    current.refresh_threshold = timedelta(0)  # type: ignore[attr-defined]
    return S3Store(
        bucket,
        **where,
        **({"credential_provider": current} if credentials else {"skip_signature": True}),
        client_options={
            "allow_http": True,
            "connect_timeout": timedelta(seconds=3),
            "read_timeout": STALL,
            "timeout": timedelta(minutes=10),
        },
        retry_config={"max_retries": 0},
    )


def _bucket_region(client: Any, bucket: str) -> str | None:
    try:
        reply = client.head_bucket(Bucket=bucket)
    except ClientError as error:  # A refusal names the region too.
        reply = error.response
    region: str | None = reply["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region")
    return region


def persist(request: Callable[[], T], verb: str, uri: str, patience: float) -> T:
    """Send a request until it is answered, it is refused, or `patience` seconds have passed since it first failed.

    The pauses stay short, so that a throttled job keeps pressing at the rate that it is allowed.
    """
    pause, first_failure = 0.05, None
    while True:
        try:
            return request()
        except AlreadyExistsError:
            raise
        except InvalidPathError as error:
            raise PrepError(f"Can't {verb} {uri}: {str(error).splitlines()[0]}. Rename that object.") from None
        except BaseError as error:
            text = str(error)
        first_failure = first_failure or time.monotonic()
        waited = time.monotonic() - first_failure
        status, code = _STATUS.search(text), _CODE.search(text)
        cause = code[1] if code else " ".join(status.groups()).strip() if status else text.splitlines()[0]
        if cause in _MAYBE_EXPIRED and waited <= min(patience, 3 * _RENEWAL.seconds):
            pass
        elif cause in _EXPIRED:
            raise PrepError(f"Can't {verb} {uri}: the AWS credentials have expired; renew them and run again.")
        elif status and status[1] == "416":
            raise FileNotFoundError(uri)  # The range lies past the end: this is not the file that we knew.
        elif status and (status[1] < "500" or status[1] == "501") and not {status[1], cause} & _PASSING:
            hint = "the bucket's name" if cause == "NoSuchBucket" else "the AWS credentials and what they allow"
            raise PrepError(f"Can't {verb} {uri}: S3 answered {cause}; check {hint}.")
        elif waited > patience or getattr(threading, "_SHUTTING_DOWN", False):  # Python waits for us to exit.
            raise PrepError(f"Can't {verb} {uri}: still failing after {waited:.0f} s ({cause}).")
        if waited > _QUIET_SECONDS:
            _warn(int(time.monotonic() // 60))
        time.sleep(random.uniform(0.5, 1) * pause)
        pause = min(2 * pause, 2.0)


@lru_cache(maxsize=1)
def _warn(_minute: int) -> None:
    logging.getLogger("prep").warning("S3 has been failing for a while. Still trying, for up to 10 minutes.")
