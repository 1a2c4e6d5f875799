"""A bucket in Google Cloud Storage, with Google's application default credentials.

Both clients speak the XML API. The JSON API, which Google's own library speaks, gives other ETags.
"""

import io
import os
import threading
from contextlib import suppress
from typing import Any, ClassVar
from urllib.parse import quote, unquote_plus
from xml.etree import ElementTree

import google.auth
import requests
from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError, RefreshError
from google.auth.transport.requests import Request
from obstore.store import GCSStore

from prep.errors import PrepError
from prep.storage.connection import LARGE_UPLOAD, POOL, Answer, Connection, Download, Object, make_store, timeouts
from prep.storage.folder import PAGE, Bytes

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


class GcsConnection(Connection):
    errors = (requests.RequestException, GoogleAuthError, ElementTree.ParseError)
    attributes: ClassVar[dict[str, str]] = {"Cache-Control": "no-cache"}
    """GCS would otherwise serve a public data set's old manifest for an hour."""

    def __init__(self, bucket: str) -> None:
        host = os.environ.get("STORAGE_EMULATOR_HOST", "").rstrip("/") or "https://storage.googleapis.com"
        host = host if "://" in host else f"http://{host}"
        self._bucket, self._url, self._lock = bucket, f"{host}/{bucket}", threading.Lock()
        # Google's own error would show the value, which may be the key itself.
        if (path := os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")) and not os.path.isfile(path):
            raise ValueError("GOOGLE_APPLICATION_CREDENTIALS must be the path of a file, and no file has that path")
        try:
            self._credentials, self.signed = google.auth.default(_SCOPES)[0], True
        except DefaultCredentialsError:
            if path:
                raise
            self.signed = False
        self._session = requests.Session()
        self._session.mount(host, requests.adapters.HTTPAdapter(pool_maxsize=POOL))
        self.store = make_store(GCSStore, bucket, self._token if self.signed else None, base_url=host)

    def _token(self) -> dict[str, Any]:
        with self._lock:
            if not self._credentials.valid:
                self._credentials.refresh(Request())
            return {"token": self._credentials.token}

    def answer(self, error: Exception) -> Answer | None:
        if isinstance(error, RefreshError) and not error.retryable and not error.__cause__:
            raise PrepError(
                f"Google Cloud refused the credentials ({error.args[0]}). Run `gcloud auth application-default login`, "
                "or check GOOGLE_APPLICATION_CREDENTIALS."
            ) from None
        if not isinstance(error, requests.HTTPError) or (reply := error.response) is None:
            return None
        if reply.status_code == 401 and self.signed:
            with self._lock:
                self._credentials.token = None  # The next attempt asks for another.
            return Answer(401, "ExpiredToken", None)
        code = message = None
        with suppress(ElementTree.ParseError):
            said = ElementTree.fromstring(reply.content)
            code, message = said.findtext("Code"), said.findtext("Details") or said.findtext("Message")
        return Answer(reply.status_code, code or str(reply.status_code), message)

    def _request(self, method: str, key: str, upload: int | None = None, **options: Any) -> requests.Response:
        url = f"{self._url}/{quote(key, safe='')}".rstrip("/")
        # As stored, so that sizes and ranges count the same bytes as they do for obstore.
        headers = {"Accept-Encoding": "identity"} | options.pop("headers", {})
        if self.signed:
            headers["Authorization"] = f"Bearer {self._token()['token']}"
        reply = self._session.request(method, url, headers=headers, timeout=timeouts(upload), **options)
        reply.raise_for_status()
        return reply

    def head(self, key: str) -> Object:
        headers = self._request("HEAD", key).headers
        return Object(
            key, int(headers.get("Content-Length") or headers["x-goog-stored-content-length"]), headers["ETag"]
        )

    def page(self, prefix: str, after: str, token: str | None) -> tuple[list[Object], str | None]:
        asked = {"list-type": 2, "max-keys": PAGE, "encoding-type": "url", "prefix": prefix or None}
        asked |= {"continuation-token": token} if token else {"start-after": after or None}
        found = ElementTree.fromstring(self._request("GET", "", params=asked).content)
        objects = [
            Object(unquote_plus(own.findtext("{*}Key", "")), int(own.findtext("{*}Size", "")), own.findtext("{*}ETag"))
            for own in found.iterfind("{*}Contents")
        ]
        return objects, found.findtext("{*}NextContinuationToken")

    def get(self, key: str, bounds: tuple[int, int] | None) -> Download:
        reply = self._request("GET", key, headers={"Range": f"bytes={bounds[0]}-{bounds[1] - 1}"} if bounds else {})
        return Download(memoryview(reply.content), reply.headers.get("ETag"), reply.status_code == 206)

    def put(self, key: str, data: Bytes, replace: bool) -> bool:
        headers = self.attributes | ({} if replace else {"x-goog-if-generation-match": "0"})
        try:
            self._request("PUT", key, memoryview(data).nbytes, data=io.BytesIO(data), headers=headers)
        except requests.HTTPError as error:
            if replace or error.response is None or error.response.status_code != 412:
                raise
            return False
        return True

    def copy(self, source: str, target: str) -> None:
        headers = {"x-goog-copy-source": f"{self._bucket}/{quote(source, safe='')}"}
        self._request("PUT", target, LARGE_UPLOAD + 1, headers=headers)  # The store is silent while it copies.

    def delete(self, key: str) -> None:
        self._request("DELETE", key)
