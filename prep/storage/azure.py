"""A container in Azure Blob Storage, set up as the Azure command line would be."""

import base64
import logging
import os
import time
from collections.abc import Callable
from typing import Any

from obstore.store import AzureStore

from prep.extras import import_extra
from prep.storage.connection import Answer, Connection, Download, Object, make_store, timeouts
from prep.storage.folder import Bytes

blob, identity, exceptions = map(import_extra, ("azure.storage.blob", "azure.identity", "azure.core.exceptions"))

_SCOPE = "https://storage.azure.com/.default"
_ONE_REQUEST = 5000 << 20
"""The most that Azure takes in one put. A put in blocks could be mixed with another attempt's."""


def _setting(*names: str) -> str:
    return next(filter(None, (os.environ.get(f"AZURE_STORAGE_{name}") for name in names)), "").strip()


class AzureConnection(Connection):
    errors = (exceptions.AzureError,)
    lists_from_a_key = False
    """An account with a hierarchical namespace lists in another order, and not every endpoint knows `startFrom`."""

    def __init__(self, container: str) -> None:
        connect, read = timeouts()
        options = {"retry_total": 0, "connection_timeout": connect, "read_timeout": read}
        options |= {"max_single_put_size": _ONE_REQUEST}
        credentials: Callable[[], dict[str, Any]] | None = None
        if text := _setting("CONNECTION_STRING"):
            self._client = blob.ContainerClient.from_connection_string(text, container, **options)
        elif account := _setting("ACCOUNT", "ACCOUNT_NAME"):
            url = _setting("SERVICE_ENDPOINT") or f"https://{account}.blob.core.windows.net"
            key = _setting("KEY", "ACCOUNT_KEY")
            secret = {"account_name": account, "account_key": key} if key else _setting("SAS_TOKEN")
            if not secret:
                secret, credentials = _signed_in()
            self._client = blob.ContainerClient(url, container, secret or None, **options)
        else:
            raise ValueError("neither AZURE_STORAGE_ACCOUNT nor AZURE_STORAGE_CONNECTION_STRING names the account")
        url, _, signature = self._client.url.partition("?")
        if key := getattr(self._client.credential, "account_key", ""):
            try:
                base64.b64decode(key, validate=True)
            except ValueError:
                raise ValueError("the account's key is not whole Base64 text, so copy it again") from None
            credentials = {"access_key": key}.copy
        elif signature:
            credentials = {"sas_token": signature}.copy
        self.signed = credentials is not None
        self.store = make_store(
            AzureStore,
            container,
            credentials,
            account_name=self._client.account_name or _setting("ACCOUNT", "ACCOUNT_NAME") or "unnamed",
            endpoint=url.rpartition("/")[0],
            use_emulator=False,
        )

    def answer(self, error: Exception) -> Answer | None:
        if (status := getattr(error, "status_code", None) or 0) < 300:  # With 200 or 206, the body broke off.
            return None
        code = getattr(error, "error_code", None)
        return Answer(status, str(getattr(code, "value", code) or status), None)

    def head(self, key: str) -> Object:
        found = self._client.get_blob_client(key).get_blob_properties()
        if found.metadata.get("hdi_isfolder") == "true":
            raise FileNotFoundError(key)
        return Object(key, found.size, found.etag)

    def page(self, prefix: str, after: str, token: str | None) -> tuple[list[Object], str | None]:
        pages = self._client.list_blobs(prefix or None).by_page(token)
        return [Object(own.name, own.size, own.etag) for own in next(pages)], pages.continuation_token

    def get(self, key: str, bounds: tuple[int, int] | None) -> Download:
        start, size = (bounds[0], bounds[1] - bounds[0]) if bounds else (None, None)
        reply = self._client.download_blob(key, start, size, decompress=False)
        return Download(memoryview(reply.readall()), reply.properties.etag, True)

    def put(self, key: str, data: Bytes, replace: bool) -> bool:
        connect, read = timeouts(memoryview(data).nbytes)
        try:
            self._client.upload_blob(key, bytes(data), overwrite=replace, connection_timeout=connect, read_timeout=read)
        except exceptions.HttpResponseError as error:
            if replace or getattr(error, "error_code", None) != "BlobAlreadyExists":
                raise
            return False
        return True

    def copy(self, source: str, target: str) -> None:
        """Azure may answer before it has finished."""
        copy = self._client.get_blob_client(target)
        status = copy.start_copy_from_url(self._client.get_blob_client(source).url)["copy_status"]
        while status == "pending":
            time.sleep(0.2)
            status = copy.get_blob_properties().copy.status
        if status != "success":
            raise exceptions.AzureError(f"the copy ended as {status}")

    def delete(self, key: str) -> None:
        self._client.delete_blob(key, delete_snapshots="include")


def _signed_in() -> tuple[Any, Callable[[], dict[str, Any]] | None]:
    """A service principal, a workload or managed identity, or `az login`, for each client. None without any."""
    log, credential = logging.getLogger("azure.identity"), identity.DefaultAzureCredential()
    token = identity.get_bearer_token_provider(credential, _SCOPE)  # It keeps a token until that nears its end.
    level = log.level
    log.setLevel(logging.ERROR)  # It warns of each kind that is absent, although a public container needs none.
    try:
        token()
    except exceptions.ClientAuthenticationError:
        if os.environ.get("AZURE_CLIENT_ID"):
            raise
        return None, None
    finally:
        log.setLevel(level)
    return credential, lambda: {"token": token()}
