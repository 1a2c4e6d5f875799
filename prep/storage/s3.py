"""A bucket in S3, or in any store that speaks its protocol, set up as the AWS command line would be."""

import io
import os
import ssl
import threading
from contextlib import closing
from pathlib import Path
from typing import Any

import botocore.session
from botocore import UNSIGNED
from botocore.client import BaseClient
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, CredentialRetrievalError
from botocore.handlers import validate_bucket_name
from botocore.parsers import ResponseParserError
from obstore.store import S3Store
from urllib3.exceptions import HTTPError

from prep.storage.connection import LARGE_UPLOAD, POOL, Answer, Connection, Download, Object, make_store, timeouts
from prep.storage.folder import Bytes


class S3Connection(Connection):
    """botocore also follows a redirect to another region, which obstore does not."""

    errors = (BotoCoreError, ClientError, ResponseParserError, HTTPError)
    ca_setting = "AWS_CA_BUNDLE"

    def __init__(self, bucket: str) -> None:
        self._bucket, self._session, self._lock = bucket, botocore.session.Session(), threading.RLock()
        # botocore gives the instance's credential service one try of one second, which a busy machine misses.
        if "AWS_METADATA_SERVICE_NUM_ATTEMPTS" not in os.environ:
            self._session.set_config_variable("metadata_service_num_attempts", 3)
        self._credentials = self._session.get_credentials()
        self._ca_bundle = self._session.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE")
        self._region: str | None = None
        self._clients: dict[tuple[float, float], BaseClient] = {}
        self.signed = self._credentials is not None
        self.store = self._make_store()

    def answer(self, error: Exception) -> Answer | None:
        if not isinstance(error, ClientError):
            return None
        status, details = (
            error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0),
            error.response.get("Error", {}),
        )
        return Answer(status, str(details.get("Code") or status), details.get("Message"))

    def head(self, key: str) -> Object:
        try:
            found = self._ready().head_object(Bucket=self._bucket, Key=key)
        except ClientError as error:
            if error.response["ResponseMetadata"]["HTTPStatusCode"] == 400:
                self.get(key, (0, 1))  # The reply to a HEAD has no body, and so does not say that a token has expired.
            raise
        return Object(key, found["ContentLength"], found.get("ETag"))

    def page(self, prefix: str, after: str, token: str | None) -> tuple[list[Object], str | None]:
        start = {"ContinuationToken": token} if token else {"StartAfter": after} if after else {}
        reply = self._ready().list_objects_v2(Bucket=self._bucket, Prefix=prefix, **start)
        objects = [Object(own["Key"], own["Size"], own.get("ETag")) for own in reply.get("Contents", ())]
        return objects, reply.get("NextContinuationToken") if reply.get("IsTruncated") else None

    def get(self, key: str, bounds: tuple[int, int] | None) -> Download:
        part = {"Range": f"bytes={bounds[0]}-{bounds[1] - 1}"} if bounds else {}
        reply = self._ready().get_object(Bucket=self._bucket, Key=key, **part)
        with closing(reply["Body"]) as body:
            # Where the range was ignored, a little more than was asked for is enough to tell.
            most = bounds[1] + 1 if bounds and "ContentRange" not in reply else None
            return Download(memoryview(body.read(most)), reply.get("ETag"), "ContentRange" in reply)

    def put(self, key: str, data: Bytes, replace: bool) -> bool:
        client, condition = self._ready(memoryview(data).nbytes), {} if replace else {"IfNoneMatch": "*"}
        try:
            client.put_object(Bucket=self._bucket, Key=key, Body=io.BytesIO(data), **condition)
        except ClientError as error:
            if replace or error.response["ResponseMetadata"]["HTTPStatusCode"] != 412:
                raise
            return False
        return True

    def copy(self, source: str, target: str) -> None:
        client = self._ready(LARGE_UPLOAD + 1)  # The store may be silent for as long as it copies.
        client.copy_object(Bucket=self._bucket, Key=target, CopySource={"Bucket": self._bucket, "Key": source})

    def delete(self, key: str) -> None:
        self._ready().delete_object(Bucket=self._bucket, Key=key)

    def _ready(self, upload: int | None = None) -> BaseClient:
        """The client, with credentials that are fresh."""
        self._keys()
        return self._client(upload)

    def _client(self, upload: int | None = None) -> BaseClient:
        """With the timeouts for an upload of so many bytes, or for any other request."""
        with self._lock:
            if (own := timeouts(upload)) not in self._clients:
                self._clients[own] = self._make_client(*own, signed=self.signed)
            return self._clients[own]

    def _keys(self) -> Any:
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
            max_pool_connections=POOL,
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
            with self._lock:
                if region and region != self._region:
                    self._region, self._clients = region, {}
                    self.store = self._make_store()

    def _make_store(self) -> Any:
        meta = self._client().meta
        url = f"{meta.endpoint_url.rstrip('/')}/{self._bucket}"
        if (meta.config.s3 or {}).get("addressing_style") == "virtual":
            unsigned = self._make_client(*timeouts(), signed=False)
            url = unsigned.generate_presigned_url("head_bucket", {"Bucket": self._bucket}).rstrip("/")

        def current() -> dict[str, Any]:
            keys = self._keys()
            return {"access_key_id": keys.access_key, "secret_access_key": keys.secret_key, "token": keys.token}

        return make_store(
            S3Store,
            self._bucket,
            current if self.signed else None,
            Path(self._ca_bundle).read_bytes() if self._ca_bundle else None,
            endpoint=url,
            aws_endpoint_url_s3=url,  # Or else the variable of that name would win over `endpoint`.
            virtual_hosted_style_request=True,  # That is, the URL names the bucket already.
            region="us-east-1" if meta.region_name == "aws-global" else meta.region_name,
            disable_bulk_delete=True,
        )
