"""A new bucket in each kind of store, behind a proxy that can fail. `make servers` installs MinIO and Azurite."""

import base64
import json
import os
import socket
import subprocess
import uuid
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import boto3
import pytest
from azure.storage.blob import ContainerClient
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from flaky_proxy import FlakyProxy
from gcs_server import GcsServer
from support import ROOT, wait_until

ACCOUNT, KEY = "tests", base64.b64encode(b"a key that only the tests use").decode()


@dataclass
class Store:
    uri: str
    proxy: FlakyProxy
    put: Callable[[str, bytes], object]
    """Goes round prep and the proxy."""

    @property
    def name(self):
        return self.uri.partition("://")[2]


@contextmanager
def serving(program, arguments, env):
    """`arguments` is given a free port, which this yields once the program listens there."""
    if not (path := ROOT / ".servers" / program).exists():
        pytest.skip(f"{path.name} is not installed: run `make servers`")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def listens():
        assert server.poll() is None
        with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
            return True

    with subprocess.Popen(
        [path, *map(str, arguments(port))], env=os.environ | env, stdout=subprocess.DEVNULL
    ) as server:
        try:
            wait_until(listens, 120)
            yield port
        finally:
            server.kill()


def serving_azurite(*more):
    def arguments(port):
        quiet = "--silent", "--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck"
        return "--blobHost", "127.0.0.1", "--blobPort", port, *quiet, *more

    return serving("node_modules/.bin/azurite-blob", arguments, {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"})


@pytest.fixture(scope="session")
def azurite_port():
    with serving_azurite() as port:
        yield port


@pytest.fixture(scope="session")
def minio_port(tmp_path_factory):
    env = {"MINIO_ROOT_USER": "testing", "MINIO_ROOT_PASSWORD": "testing-key", "MINIO_UPDATE": "off"}
    env |= {"MINIO_BROWSER": "off", "MINIO_CI_CD": "on"}
    folder = tmp_path_factory.mktemp("minio")
    with serving(
        "minio/bin/minio", lambda port: ("server", "--quiet", "--address", f"127.0.0.1:{port}", folder), env
    ) as port:
        yield port


@pytest.fixture(scope="session")
def private_key():
    key = rsa.generate_private_key(65537, 2048)
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


@pytest.fixture
def bucket_name(monkeypatch, tmp_path):
    monkeypatch.setenv("PREP_CACHE_DIR", str(tmp_path / "cache"))
    return f"test-{uuid.uuid4().hex[:8]}"


def _s3_store(port, name, monkeypatch):
    client = boto3.Session().client("s3", endpoint_url=f"http://127.0.0.1:{port}")
    client.create_bucket(Bucket=name)
    with FlakyProxy(port) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield Store(f"s3://{name}", proxy, lambda key, data: client.put_object(Bucket=name, Key=key, Body=data))


@pytest.fixture
def on_moto(moto, bucket_name, monkeypatch):
    yield from _s3_store(moto, bucket_name, monkeypatch)


@pytest.fixture
def on_minio(minio_port, bucket_name, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "testing-key")
    yield from _s3_store(minio_port, bucket_name, monkeypatch)


def connection_string(url):
    return f"AccountName={ACCOUNT};AccountKey={KEY};BlobEndpoint={url}/{ACCOUNT}"


@pytest.fixture
def on_azurite(azurite_port, bucket_name, monkeypatch):
    client = ContainerClient.from_connection_string(connection_string(f"http://127.0.0.1:{azurite_port}"), bucket_name)
    client.create_container()
    with FlakyProxy(azurite_port) as proxy:
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", connection_string(proxy.url))
        yield Store(f"az://{bucket_name}", proxy, lambda key, data: client.upload_blob(key, data, overwrite=True))


@pytest.fixture
def gcs_server():
    with GcsServer() as server:
        yield server


@pytest.fixture
def on_gcs(gcs_server, private_key, bucket_name, monkeypatch, tmp_path):
    account = {"type": "service_account", "project_id": "tests", "client_email": "tests@example.com"}
    account |= {"private_key": private_key.decode(), "token_uri": f"http://127.0.0.1:{gcs_server.server_port}/token"}
    (tmp_path / "account.json").write_text(json.dumps(account))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "account.json"))
    objects = gcs_server.buckets[bucket_name] = {}
    with FlakyProxy(gcs_server.server_port) as proxy:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", proxy.url)
        yield Store(f"gs://{bucket_name}", proxy, objects.__setitem__)
