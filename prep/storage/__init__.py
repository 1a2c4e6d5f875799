"""URIs to bytes: list, read by range, and put all or nothing."""

import os

from prep.errors import PrepError
from prep.storage.folder import Folder

RETRY_TIMEOUT = 600.0
"""Seconds for which a failing request is tried again, once work is under way."""

FIRST_CONTACT = 5.0
"""The same for the first requests, where a failure is more often a wrong address than an outage."""


def open_folder(uri: str | os.PathLike[str], retry_timeout: float = RETRY_TIMEOUT) -> Folder:
    """The folder at a local path or an `s3://` URI. It need not exist, and nothing is contacted yet."""
    text = os.fspath(uri)
    scheme, found, rest = text.partition("://")
    if found and scheme.lower() == "s3":
        from prep.storage.s3 import S3Folder

        bucket, _, prefix = rest.partition("/")
        return S3Folder(bucket, "/".join(filter(None, prefix.split("/"))), retry_timeout)
    if (found and scheme.lower() != "file") or text.lower().startswith("s3:"):
        raise PrepError(f"{text} is neither a local path nor an s3:// URI, which are what prep can reach.")
    from prep.storage.local import LocalFolder

    return LocalFolder(os.path.abspath(os.path.expanduser(rest if found else text)))
