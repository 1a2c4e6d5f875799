"""URIs to bytes: list, read by range, and put all or nothing."""

import os
import re

from prep.errors import PrepError
from prep.storage.clouds import CLOUDS
from prep.storage.folder import Folder

RETRY_TIMEOUT = 600.0
"""Seconds for which a failing request is tried again, once work is under way."""

FIRST_CONTACT = 5.0
"""The same for the first requests, where a failure is more often a wrong address than an outage."""

_SECRET = re.compile(r"[?&](sig|x-amz-signature|x-goog-signature)=|://[^/]*:[^/]*@", re.IGNORECASE)


def open_folder(uri: str | os.PathLike[str], retry_timeout: float = RETRY_TIMEOUT) -> Folder:
    """The folder at a local path or an object store's URI. It need not exist, and nothing is contacted yet."""
    text = os.fspath(uri)
    scheme, found, rest = text.partition("://")
    if found and _SECRET.search(text):
        raise PrepError(
            f"The {scheme}:// URI holds a signature or a password, and so is not shown here. Give it without that, "
            "and put the secret in a variable, such as AZURE_STORAGE_SAS_TOKEN or AWS_SECRET_ACCESS_KEY."
        )
    if found and scheme.lower() in CLOUDS:
        from prep.storage.objects import ObjectFolder

        bucket, _, prefix = rest.partition("/")
        return ObjectFolder(CLOUDS[scheme.lower()], bucket, "/".join(filter(None, prefix.split("/"))), retry_timeout)
    if (found and scheme.lower() != "file") or names_a_store(text):
        raise PrepError(
            f"{text} is not a place that prep can reach. Give a local path, or a URI such as s3://BUCKET/FOLDER, "
            "gs://BUCKET/FOLDER or az://CONTAINER/FOLDER."
        )
    from prep.storage.local import LocalFolder

    return LocalFolder(os.path.abspath(os.path.expanduser(rest if found else text)))


def names_a_store(uri: str) -> bool:
    """Whether it begins as an object store's URI does. A `Path` made of one has lost a slash."""
    scheme, colon, _ = uri.lower().partition(":")
    return bool(colon) and scheme in CLOUDS


def is_bucket(uri: str) -> bool:
    """Whether a folder's URI is that of a whole bucket, which has no folder above it."""
    return names_a_store(uri) and uri.count("/") == 2
