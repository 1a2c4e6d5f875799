"""Which failures of a request to an object store are worth another try, and what to say of the rest."""

import logging
import random
import re
import ssl
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import lru_cache

from prep.errors import PrepError
from prep.storage.clouds import Cloud
from prep.storage.connection import Connection
from prep.storage.folder import NEEDS_CONDITIONAL_PUT, Denied, Refused

_TRANSIENT = {408, 409, 429, "RequestTimeout", "OperationAborted", "IncompleteBody", "SlowDown"}
_EXPIRED = {"ExpiredToken", "TokenRefreshRequired"}
_MAYBE_EXPIRED = {*_EXPIRED, "400"}
"""The reply to a HEAD has no body, and so no code but its status."""
_EXPIRED_SECONDS = 15.0
"""How long new credentials are waited for."""
_QUIET_SECONDS = 8.0
_ATTEMPT_SECONDS = 120.0
"""The most that one attempt counts against the timeout. A longer one was moving data, so that was no outage."""

_QUERY = re.compile(r"\?\S+")
"""A URL's query may hold a shared access signature, which must not reach a log."""

_REMEDIES = {
    "NoSuchBucket": "Check the bucket's name.",
    "ContainerNotFound": "Check the container's name. An az:// URI begins with the container, and not the account.",
    "BlobArchived": "It is archived. Move it to an online tier with az storage blob set-tier, then run again.",
    "InvalidObjectState": "It is archived, as in Glacier. Restore it with aws s3api restore-object, then run again.",
    "RequestTimeTooSkewed": "Set this machine's clock.",
}


def retry[T](
    request: Callable[[], T], action: str, retry_timeout: float, cloud: Cloud, connection: Connection, *, failed: bool
) -> T:
    """Make a request until it is answered, it is refused, or it has failed for `retry_timeout` seconds.

    `action` follows "Can't" in an error, and `failed` says whether an attempt has failed already.
    An absent object raises `FileNotFoundError`, as with obstore.
    The pauses stay short, so that a throttled job keeps pressing at the rate that it is allowed.
    """
    pause, waited = 0.05, 0.0
    while True:
        start = time.monotonic()
        try:
            return _unless_exiting(request, action)
        except connection.errors as error:
            waited += min(time.monotonic() - start, _ATTEMPT_SECONDS) if failed else 0
            cause = _transient_cause(error, action, cloud, connection, waited <= min(retry_timeout, _EXPIRED_SECONDS))
        if waited > retry_timeout or _exiting():
            raise PrepError(f"Can't {action}: still failing after {waited:.0f} s ({cause}).")
        if waited > _QUIET_SECONDS:
            _warn(cloud.name, int(time.monotonic() // 60))
        time.sleep(slept := random.uniform(0.5, 1) * pause)
        pause, waited, failed = min(2 * pause, 2.0), waited + slept, True


def _transient_cause(error: Exception, action: str, cloud: Cloud, connection: Connection, may_renew: bool) -> str:
    """A few words on a failure that may pass. Raises for any other."""
    if not (said := connection.answer(error)):
        inner: BaseException | None = error
        while inner := inner and (inner.__cause__ or inner.__context__):
            if isinstance(inner, ssl.SSLCertVerificationError):
                raise PrepError(
                    f"Can't {action}: the server's certificate is not trusted ({inner.verify_message}). Check the "
                    f"endpoint, or set {connection.ca_setting} to a file with the certificate of its authority."
                ) from None
        return _QUERY.sub("", str(error).partition("\n")[0])
    (status, code, message), credentials = said, f"{cloud.vendor} credentials"
    answer = f"Can't {action}: {cloud.name} answered {code}" + (f" ({message})." if message else ".")
    if code in _REMEDIES:
        raise Refused(f"{answer} {_REMEDIES[code]}") from None
    if {status, code} & _TRANSIENT or (status >= 500 and status != 501) or (code in _MAYBE_EXPIRED and may_renew):
        return code
    if status in (404, 416):  # With 416, the range lies past the end of another version.
        raise FileNotFoundError(action) from None
    if code in _EXPIRED:
        raise PrepError(f"Can't {action}: the {credentials} have expired; renew them and run again.") from None
    if status in (401, 403):
        remedy = (
            f"Check the {credentials} and what they allow." if connection.signed else f"No {credentials} were found."
        )
        raise Denied(f"{answer} {remedy}") from None
    if action.startswith("write") and (status == 501 or code == "NotImplemented"):
        raise Refused(f"{answer} {NEEDS_CONDITIONAL_PUT}") from None
    raise Refused(f"{answer} Check the endpoint, the region and the {credentials}.") from None


def first_done[T](futures: Collection[Future[T]]) -> set[Future[T]]:
    """Wait for any of them. A wait without a timeout can miss Ctrl+C, if the signal lands in another thread."""
    while not (done := wait(futures, 1, FIRST_COMPLETED).done):
        pass
    return done


def _unless_exiting[T](request: Callable[[], T], action: str) -> T:
    """Python waits for a pool's threads when it exits. So they leave a request, which may be long, to a daemon."""
    if threading.current_thread() is threading.main_thread():
        return request()
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(request())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    while not wait([future], timeout=1).done:
        if _exiting():
            raise PrepError(f"Can't {action}: the program is ending.")
    return future.result()


def _exiting() -> bool:
    """Whether Python has begun to exit. Its one public sign is that pools take no more work."""
    try:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(int)
    except RuntimeError:
        return True
    return False


@lru_cache(maxsize=1)
def _warn(store: str, _minute: int) -> None:
    logging.getLogger("prep").warning("%s has been failing for a while. Still trying, for up to 10 minutes.", store)
