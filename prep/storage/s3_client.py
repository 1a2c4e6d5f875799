"""The clients for one bucket, set up as the AWS command line would be.

obstore costs a ninth of botocore's CPU time for a GET, so it has the first try at a request. botocore takes over
when that fails, because only its errors give the status and the code. It also does what obstore can't: it follows
a redirect to another region, names any key, times an upload by its progress, and works after a fork.
"""

import os
import re
import ssl
import threading
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import botocore.session
from botocore import UNSIGNED
from botocore.client import BaseClient
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, CredentialRetrievalError
from botocore.handlers import validate_bucket_name
from obstore.exceptions import BaseError
from obstore.store import S3Store

from prep.errors import PrepError

if TYPE_CHECKING:
    from obstore.store import ClientConfig, S3Credential

STALL = 20.0
"""Seconds without progress after which a connection is given up, and the request is sent again."""

LARGE_UPLOAD = 256 << 10
LARGE_UPLOAD_STALLS = 6
"""A large upload may stall for this many times as long, since megabytes can wait in buffers, out of our sight."""

RENEWAL = 5.0
"""Seconds for which obstore uses credentials before it asks botocore for them again."""

_CONNECT = 3.0
_ODD_KEY = re.compile(r"(^|/)\.{0,2}(/|$)|[\x00-\x1f\x7f]")

_lock = threading.RLock()
_forked = False
"""Whether this process was forked from one that used obstore, whose threads are gone: a request would hang."""


def _after_fork() -> None:
    global _lock, _forked
    _lock, _forked = threading.RLock(), _forked or bool(_connect.cache_info().currsize)
    _connect.cache_clear()


os.register_at_fork(after_in_child=_after_fork)


def is_plain(key: str) -> bool:
    """Whether obstore can name this key. It refuses some others, and takes `/a` and `a/` for `a`."""
    return not _ODD_KEY.search(key)


def connect(bucket: str) -> Connection:
    """This process's connection to `bucket`, under the AWS settings that now hold."""
    settings = tuple(item for item in os.environ.items() if item[0].startswith("AWS_"))
    with _lock:
        return _connect(bucket, settings)


@lru_cache(maxsize=16)
def _connect(bucket: str, *_cache_key: object) -> Connection:
    if not re.fullmatch(r"[\w.:-]+", bucket, re.ASCII):
        raise PrepError(f"Can't reach s3://{bucket}: {bucket!r} is not a bucket's name. Write s3://BUCKET/FOLDER.")
    try:
        return Connection(bucket)
    except (BotoCoreError, ClientError, BaseError, ValueError, OSError) as error:
        raise PrepError(f"Can't reach s3://{bucket}, because the AWS settings are wrong: {error}.") from None


class Connection:
    """Safe to share between threads."""

    def __init__(self, bucket: str) -> None:
        self._bucket, self._session = bucket, botocore.session.Session()
        # botocore gives the instance's credential service one try of one second, which a busy machine misses.
        if "AWS_METADATA_SERVICE_NUM_ATTEMPTS" not in os.environ:
            self._session.set_config_variable("metadata_service_num_attempts", 3)
        self._credentials = self._session.get_credentials()
        self._ca_bundle = self._session.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE")
        self._region: str | None = None
        self._clients: dict[tuple[float, float], BaseClient] = {}
        self.signed = self._credentials is not None
        self.slow_link = False
        """Set once an upload has outlasted obstore's timeout, so that no more time is lost that way."""
        self.store = self._make_store()
        """obstore's client, or None in a forked process."""

    def client(self, upload: int | None = None) -> BaseClient:
        """botocore's client, with the timeouts for an upload of so many bytes, or for any other request."""
        stall = STALL * (LARGE_UPLOAD_STALLS if (upload or 0) > LARGE_UPLOAD else 1)
        timeouts = (_CONNECT if upload is None else stall, stall)  # The first also bounds the sending of each block.
        with _lock:
            if timeouts not in self._clients:
                self._clients[timeouts] = self._make_client(*timeouts, signed=self.signed)
            return self._clients[timeouts]

    def credentials(self) -> Any:
        """The keys to sign with, if any. botocore renews them here when they near their end."""
        try:
            return self._credentials and self._credentials.get_frozen_credentials()
        except RuntimeError as error:  # The renewed ones have expired too.
            raise CredentialRetrievalError(provider=self._credentials.method, error_msg=str(error)) from None

    def _make_client(self, connect_timeout: float, read_timeout: float, *, signed: bool) -> BaseClient:
        config = Config(
            connect_timeout=connect_timeout,
            read_timeout=read_timeout,
            retries={"total_max_attempts": 1},
            max_pool_connections=64,
            signature_version="s3v4" if signed else UNSIGNED,
            # Many stores lack these checksums. The signature covers an upload's SHA-256.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        trusted = self._ca_bundle or ssl.get_default_verify_paths().cafile  # obstore trusts the system's too.
        client = self._session.create_client("s3", self._region, verify=trusted, config=config)
        client.meta.events.register("needs-retry.s3", self._follow_region)
        client.meta.events.unregister("before-parameter-build.s3", validate_bucket_name)  # Ceph has tenant:bucket.
        return client

    def _follow_region(self, response: Any, **_: object) -> None:
        """When a redirect names the bucket's region, send later requests straight there."""
        if response and response[0].status_code in (301, 302, 307, 400):
            region = response[0].headers.get("x-amz-bucket-region") or response[1].get("Error", {}).get("Region")
            with _lock:
                if region and region != self._region:
                    self._region, self._clients = region, {}
                    self.store = self._make_store()

    def _make_store(self) -> S3Store | None:
        meta = self.client().meta
        if _forked:
            return None
        url = f"{meta.endpoint_url.rstrip('/')}/{self._bucket}"
        if (meta.config.s3 or {}).get("addressing_style") == "virtual":
            unsigned = self._make_client(_CONNECT, STALL, signed=False)
            url = unsigned.generate_presigned_url("head_bucket", {"Bucket": self._bucket}).rstrip("/")

        def current() -> S3Credential:
            frozen = self.credentials()
            return {
                "access_key_id": frozen.access_key,
                "secret_access_key": frozen.secret_key,
                "token": frozen.token,
                "expires_at": datetime.now(UTC) + timedelta(seconds=RENEWAL),
            }

        current.refresh_threshold = timedelta(0)  # type: ignore[attr-defined]
        options: ClientConfig = {
            "allow_http": True,
            "connect_timeout": timedelta(seconds=_CONNECT),
            "read_timeout": timedelta(seconds=STALL),
            "timeout": timedelta(days=30),  # A download may take as long as it keeps moving.
        }
        if self._ca_bundle:
            options["root_certificate"] = Path(self._ca_bundle).read_bytes()
        settings: dict[str, Any] = {"credential_provider": current} if self.signed else {"skip_signature": True}
        settings["aws_endpoint_url_s3"] = url  # Or else the variable of that name would win over `endpoint`.
        return S3Store(
            self._bucket,
            endpoint=url,
            virtual_hosted_style_request=True,  # That is, the URL names the bucket already.
            region="us-east-1" if meta.region_name == "aws-global" else meta.region_name,
            disable_bulk_delete=True,
            client_options=options,
            # These retries renew no credentials and can't be interrupted, so they only bridge a moment's trouble.
            retry_config={
                "max_retries": 3,
                "retry_timeout": timedelta(seconds=min(1, STALL)),
                "backoff": {"init_backoff": timedelta(seconds=0.03), "max_backoff": timedelta(seconds=0.2), "base": 2},
            },
            **settings,
        )
