"""Shared fixtures. Importing this also keeps Ray and the clouds' clients away from cloud metadata addresses."""

import os
import tempfile
import uuid
from pathlib import Path

_home = tempfile.TemporaryDirectory(prefix="prep-home-", ignore_cleanup_errors=True)
Path(_home.name, "ray_bootstrap_config.yaml").write_text("{}")  # Without it, a Ray head asks which cloud it is on.
_OWN = "AWS_", "AZURE_", "CLOUDSDK_", "GOOGLE_", "PREP_", "RAY_ADDRESS"
for _name in [name for name in os.environ if name.startswith(_OWN)]:
    del os.environ[_name]
os.environ.update(
    HOME=_home.name,
    XDG_CACHE_HOME=f"{_home.name}/cache",
    RAY_TMPDIR=_home.name,
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9/",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
    RAY_DATA_PARQUET_FOOTER_NUM_ACTORS="1",
    DO_NOT_TRACK="1",
    HF_HUB_OFFLINE="1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    NO_GCE_CHECK="true",
    STORAGE_EMULATOR_HOST="http://127.0.0.1:9",
    AZURE_TOKEN_CREDENTIALS="EnvironmentCredential",
    AZURE_STORAGE_SERVICE_ENDPOINT="http://127.0.0.1:9",
)

import boto3
import pytest
from flaky_proxy import FlakyProxy
from hypothesis import HealthCheck, settings
from support import ROOT, SMALL, build

from prep.tools import made_faces

pytest_plugins = ["stores"]

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real():
    """Files that other people's tools wrote. They can't be shipped, so tests on them skip where they are absent."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"the real inputs are not at {folder}")
    return folder


@pytest.fixture(scope="session")
def images():
    """240 faces of 12 identities, as (identity, bytes)."""
    return list(made_faces.faces(240, per_identity=20))


@pytest.fixture(scope="session")
def faces(images, tmp_path_factory):
    """Those faces in id_N folders. Copy before changing."""
    folder = tmp_path_factory.mktemp("faces")
    made_faces.write_folders(folder, images)
    return folder


@pytest.fixture(scope="session")
def records(images, tmp_path_factory):
    folder = tmp_path_factory.mktemp("records")
    made_faces.write_recordio(folder, images)
    return folder


@pytest.fixture(scope="session", params=["raw", "jpeg"])
def prepared(request, faces, tmp_path_factory):
    """The faces at 24x32 in eight shards, in each encoding."""
    settings = SMALL | {"encoding": request.param, "mean": 0.5, "std": 128 / 255}
    return build(faces, tmp_path_factory.mktemp(request.param), **settings)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def in_units():
    """Packed input of any size is treated as large input is, until this is undone. One small file is looked at."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("prep.prepare.plan.survey.SMALL_BYTES", 0)
        patch.setattr("prep.prepare.plan.survey._LOOKED_AT", 1)
        patch.setattr("prep.prepare.plan.survey.share_of", lambda size: max(1, size // 64))
        yield patch


@pytest.fixture(params=["listed", "in units"])
def either_way(request):
    if request.param == "in units":
        request.getfixturevalue("in_units")


@pytest.fixture(scope="session")
def moto():
    import logging

    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield server.get_host_and_port()[1]
    server.stop()


class Bucket:
    def __init__(self, port):
        self.client = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{port}")
        self.name = f"test-{uuid.uuid4().hex[:8]}"
        self.uri = f"s3://{self.name}"
        self.client.create_bucket(Bucket=self.name)

    def put(self, key, data):
        self.client.put_object(Bucket=self.name, Key=key, Body=data)

    def upload(self, folder, prefix):
        for path in Path(folder).rglob("*"):
            if path.is_file():
                self.put(f"{prefix}/{path.relative_to(folder)}", path.read_bytes())
        return f"{self.uri}/{prefix}"

    def download(self, prefix, folder):
        for page in self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=f"{prefix}/"):
            for item in page.get("Contents", []):
                path = folder / item["Key"][len(prefix) + 1 :]
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(self.client.get_object(Bucket=self.name, Key=item["Key"])["Body"].read())
        return folder


@pytest.fixture
def s3(moto, monkeypatch, tmp_path):
    """A new bucket, with the environment pointed at it and a cache of its own."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{moto}")
    monkeypatch.setenv("PREP_CACHE_DIR", str(tmp_path / "cache"))
    return Bucket(moto)


@pytest.fixture
def proxy(s3, moto, monkeypatch):
    """Stands between prep and the bucket. `s3.client` goes round it."""
    with FlakyProxy(moto) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield proxy
