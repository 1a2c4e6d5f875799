"""Google Cloud's and Azure's usual credentials, and what a dry run charges for each store."""

import json
import os
import sys
import time
from datetime import UTC, datetime, timedelta

import jwt
import pytest
import trustme
from azure.storage.blob import ContainerClient, generate_container_sas
from stores import ACCOUNT, KEY, connection_string, serving_azurite
from support import python, write
from test_stores import use_every_request

import prep
from prep.cli.main import main
from prep.storage import connection, open_folder
from prep.storage.folder import Denied


def test_a_google_token_is_shared_and_renewed(on_gcs, gcs_server):
    use_every_request(on_gcs.uri)
    assert gcs_server.issued == 1
    gcs_server.tokens.clear()
    use_every_request(on_gcs.uri)
    assert gcs_server.issued > 1 and set(gcs_server.cache_control.values()) == {"no-cache"}


def test_google_credentials_that_are_wrong_are_named(on_gcs, gcs_server, monkeypatch, tmp_path):
    gcs_server.revoked = True
    with pytest.raises(prep.PrepError, match=r"refused the credentials.*The key was deleted.*gcloud auth"):
        open_folder(on_gcs.uri).read("a")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", (tmp_path / "account.json").read_text())
    with pytest.raises(prep.PrepError, match="must be the path of a file") as caught:
        open_folder(on_gcs.uri).read("a")
    assert "PRIVATE" not in str(caught.value)


@pytest.mark.parametrize(
    "uri",
    ["az://box/in?sv=1&sig=HUSH", "https://127.0.0.1:9/in?X-Amz-Signature=HUSH", "s3://name:HUSH@bucket/in"],
)
def test_a_secret_in_a_uri_is_refused_and_not_shown(uri, faces, out, capsys):
    for command in (
        ["verify", uri],
        ["doctor", uri],
        ["images", "--input", uri, "--output", out],
        ["images", "--input", faces, "--output", uri],
    ):
        with pytest.raises(SystemExit) as caught:
            main(list(map(str, command)))
        said = "".join(capsys.readouterr()) + str(caught.value)
        assert "holds a signature" in said and "HUSH" not in said


def test_an_azure_key_that_is_cut_off_is_named(monkeypatch):
    by_account(monkeypatch, "http://127.0.0.1:9", KEY=KEY[:-3])
    with pytest.raises(prep.PrepError, match="key is not whole Base64"):
        open_folder("az://box/in").peek()


def test_the_file_of_gcloud_is_found(on_gcs, monkeypatch, tmp_path):
    write(tmp_path, {"gcloud/application_default_credentials.json": (tmp_path / "account.json").read_text()})
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS")
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path / "gcloud"))
    use_every_request(on_gcs.uri)


def test_credentials_that_only_google_auth_knows_still_let_obstore_start(on_gcs, gcs_server, tmp_path):
    federated = {"type": "external_account", "audience": "tests", "subject_token_type": "jwt"}
    federated |= {"token_url": f"http://127.0.0.1:{gcs_server.server_port}/token"}
    federated |= {"credential_source": {"file": str(write(tmp_path, {"subject": "a token"}) / "subject")}}
    (tmp_path / "account.json").write_text(json.dumps(federated))
    use_every_request(on_gcs.uri)


def test_a_public_bucket_needs_no_credentials(on_gcs, gcs_server, monkeypatch):
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS")
    on_gcs.put("a", b"data")
    gcs_server.public.add(on_gcs.name)
    assert open_folder(on_gcs.uri).read("a") == b"data"
    with pytest.raises(Denied, match="No Google Cloud credentials were found"):
        open_folder(on_gcs.uri).put("b", b"data")


def test_a_dry_run_takes_its_prices_from_the_store(on_gcs, images, capsys):
    for number, (label, data) in enumerate(images[:30]):
        on_gcs.put(f"in/id_{label}/{number}.jpg", data)
    prep.run(prep.Job(input=f"{on_gcs.uri}/in", output=f"{on_gcs.uri}/out", kernel=prep.Images(), dry_run=True))
    said = capsys.readouterr().out
    assert "a month to store on GCS" in said and "$0.02 a GB month" in said


def test_inputs_in_two_stores_are_refused(on_gcs, on_moto, images):
    for store in (on_gcs, on_moto):
        store.put("in/a.jpg", images[0][1])
    with pytest.raises(prep.PrepError, match="in one bucket"):
        prep.run(prep.Job(input=[f"{on_gcs.uri}/in", f"{on_moto.uri}/in"], kernel=prep.Images(), dry_run=True))


def test_azure_needs_its_account_and_its_extra():
    with pytest.raises(prep.PrepError, match="neither AZURE_STORAGE_ACCOUNT nor"):
        open_folder("az://container/in").peek()
    script = "import sys; sys.modules['azure'] = None; import prep; prep.Dataset('az://container/out')"
    assert "the extra [azure]" in python("-c", script, code=1)


def by_account(monkeypatch, url, **more):
    monkeypatch.delenv("AZURE_STORAGE_CONNECTION_STRING", raising=False)
    for name, value in ({"ACCOUNT": ACCOUNT, "SERVICE_ENDPOINT": f"{url}/{ACCOUNT}"} | more).items():
        monkeypatch.setenv(f"AZURE_STORAGE_{name}", value)


@pytest.mark.slow
@pytest.mark.parametrize("secret", ["KEY", "SAS_TOKEN"])
def test_an_azure_key_or_signature(on_azurite, monkeypatch, secret):
    end = datetime.now(UTC) + timedelta(1)
    value = generate_container_sas(ACCOUNT, on_azurite.name, KEY, permission="racwdl", expiry=end)
    by_account(monkeypatch, on_azurite.proxy.url, **{secret: KEY if secret == "KEY" else value})
    use_every_request(on_azurite.uri)
    monkeypatch.setenv("AZURE_STORAGE_SERVICE_ENDPOINT", f"http://127.0.0.1:9/{ACCOUNT}")
    with pytest.raises(prep.PrepError, match="still failing") as caught:
        open_folder(on_azurite.uri, 0.1).read("a")
    assert "sig=" not in str(caught.value)


@pytest.mark.slow
def test_azure_without_credentials_says_so(on_azurite, monkeypatch):
    by_account(monkeypatch, on_azurite.proxy.url)
    with pytest.raises(Denied, match="No Azure credentials were found"):
        open_folder(on_azurite.uri).read("a")


@pytest.mark.slow
def test_the_token_of_az_login_is_asked_for_once(bucket_name, monkeypatch, tmp_path):
    authority, now = trustme.CA(), int(time.time())
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(both := tmp_path / "server.pem")
    claims = {"aud": "https://storage.azure.com", "iss": "https://sts.windows.net/tests/", "iat": now, "nbf": now - 60}
    reply = {"accessToken": jwt.encode(claims | {"exp": now + 3600}, KEY), "expires_on": now + 3600}
    script = f"#!{sys.executable}\nopen({str(tmp_path / 'calls')!r}, 'a').write('x')\nprint({json.dumps(reply)!r})"
    (write(tmp_path, {"bin/az": script}) / "bin/az").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "AzureCliCredential")
    monkeypatch.setattr(connection, "RENEWAL", 0)
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
        monkeypatch.setenv(name, str(tmp_path / "ca.pem"))
    with serving_azurite("--oauth", "basic", "--cert", both, "--key", both) as port:
        url = f"https://127.0.0.1:{port}"
        ContainerClient.from_connection_string(connection_string(url), bucket_name).create_container()
        by_account(monkeypatch, url)
        use_every_request(f"az://{bucket_name}")
    assert len((tmp_path / "calls").read_text()) <= 2  # Once for each client.
