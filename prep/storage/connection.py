"""The two clients of one bucket: obstore's, and the cloud's own.

obstore costs a ninth of botocore's CPU time for a GET, so it has the first try at a request. The cloud's own client
takes over when that fails, because only its errors give the status and the code. It also does what obstore can't:
it finds the usual credentials, names any key, times an upload by its progress, and works after a fork.
"""

import os
import pkgutil
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

from obstore.exceptions import BaseError

from prep.errors import PrepError
from prep.storage.clouds import Cloud
from prep.storage.folder import Bytes

STALL = 20.0
"""Seconds without progress after which a connection is given up, and the request is sent again."""

LARGE_UPLOAD = 256 << 10
LARGE_UPLOAD_STALLS = 6
"""A large upload may stall for this many times as long, since megabytes can wait in buffers, out of our sight."""

RENEWAL = 5.0
"""Seconds for which obstore uses credentials before it asks for them again."""

POOL = 64
"""The sockets that the cloud's own client keeps open."""

_CONNECT = 3.0

_lock = threading.RLock()
_forked = False
"""Whether this process was forked from one that used obstore, whose threads are gone: a request would hang."""


def _after_fork() -> None:
    global _lock, _forked
    _lock, _forked = threading.RLock(), _forked or bool(_connect.cache_info().currsize)
    _connect.cache_clear()


os.register_at_fork(after_in_child=_after_fork)


class Object(NamedTuple):
    key: str
    size: int
    etag: str | None


class Download(NamedTuple):
    data: Bytes
    etag: str | None
    is_range: bool


class Answer(NamedTuple):
    """A store's reply to a request that failed."""

    status: int
    code: str
    message: str | None


class Connection(ABC):
    """The methods make one request each with the cloud's own client. Safe to share between threads."""

    errors: ClassVar[tuple[type[Exception], ...]]
    """What that client raises when a request fails."""
    ca_setting: ClassVar[str] = "SSL_CERT_FILE and REQUESTS_CA_BUNDLE"
    attributes: ClassVar[dict[str, str]] = {}
    """Headers to store with each object."""
    lists_from_a_key: ClassVar[bool] = True
    """Whether a listing is sorted and can start after any key, so that ranges of keys can be listed in parallel."""

    signed: bool
    """Whether there are credentials. A public bucket needs none."""
    store: Any
    """obstore's client, or None in a forked process."""
    slow_link = False
    """Set once an upload has outlasted obstore's timeout, so that no more time is lost that way."""

    @abstractmethod
    def answer(self, error: Exception) -> Answer | None:
        """What the store said, or None if no reply came."""

    @abstractmethod
    def head(self, key: str) -> Object: ...

    @abstractmethod
    def page(self, prefix: str, after: str, token: str | None) -> tuple[list[Object], str | None]:
        """Objects after a key, or from where an earlier page's token points. Then the next token, if there are more."""

    @abstractmethod
    def get(self, key: str, bounds: tuple[int, int] | None) -> Download: ...

    @abstractmethod
    def put(self, key: str, data: Bytes, replace: bool) -> bool:
        """False if the key was taken and `replace` is off."""

    @abstractmethod
    def copy(self, source: str, target: str) -> None: ...

    @abstractmethod
    def delete(self, key: str) -> None: ...


def connect(cloud: Cloud, bucket: str) -> Connection:
    """This process's connection to `bucket`, under the settings that now hold."""
    settings = tuple(item for item in os.environ.items() if item[0].startswith(cloud.settings))
    with _lock:
        return _connect(cloud, bucket, settings)


@lru_cache(maxsize=16)
def _connect(cloud: Cloud, bucket: str, *_cache_key: object) -> Connection:
    uri = f"{cloud.scheme}://{bucket}"
    if not re.fullmatch(r"[\w.:-]+", bucket, re.ASCII):
        raise PrepError(f"Can't reach {uri}: {bucket!r} is not a bucket's name. Write {cloud.scheme}://BUCKET/FOLDER.")
    kind = pkgutil.resolve_name(f"prep.storage.{cloud.connection}")
    failures: tuple[type[Exception], ...] = (*kind.errors, BaseError, ValueError, OSError)
    try:
        return kind(bucket)
    except failures as error:
        said = str(error).partition("\n")[0].rstrip(".")
        raise PrepError(f"Can't reach {uri}, because the {cloud.vendor} settings are wrong: {said}.") from None


def timeouts(upload: int | None = None) -> tuple[float, float]:
    """To connect and to read, for an upload of so many bytes or for any other request.

    The first also bounds the sending of each block.
    """
    stall = STALL * (LARGE_UPLOAD_STALLS if (upload or 0) > LARGE_UPLOAD else 1)
    return _CONNECT if upload is None else stall, stall


def make_store(
    kind: Callable[..., Any],
    bucket: str,
    credentials: Callable[[], dict[str, Any]] | None,
    authority: bytes | None = None,
    **settings: Any,
) -> Any:
    """obstore's client, which asks for `credentials` every few seconds. None in a forked process."""
    if _forked:
        return None
    if credentials:

        def current() -> dict[str, Any]:
            return credentials() | {"expires_at": datetime.now(UTC) + timedelta(seconds=RENEWAL)}

        current.refresh_threshold = timedelta(0)  # type: ignore[attr-defined]
        settings["credential_provider"] = current
    options = {
        "allow_http": True,
        "connect_timeout": timedelta(seconds=_CONNECT),
        "read_timeout": timedelta(seconds=STALL),
        "timeout": timedelta(days=30),  # A download may take as long as it keeps moving.
    }
    return kind(
        bucket,
        skip_signature=not credentials,
        client_options=options | ({"root_certificate": authority} if authority else {}),
        # These retries renew no credentials and can't be interrupted, so they only bridge a moment's trouble.
        retry_config={
            "max_retries": 3,
            "retry_timeout": timedelta(seconds=min(1, STALL)),
            "backoff": {"init_backoff": timedelta(seconds=0.03), "max_backoff": timedelta(seconds=0.2), "base": 2},
        },
        **settings,
    )
