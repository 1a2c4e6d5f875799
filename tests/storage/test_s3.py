"""Slow links, conflicts, odd keys, and the ways in which stores and AWS settings differ."""

import hashlib
import ipaddress
import json
import random
import signal
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from flaky_proxy import FlakyProxy
from support import SMALL, build, by_key, finish, start_in_terminal, swatch, wait_until, write

import prep
from prep.storage import connection, open_folder
from prep.storage.folder import Changed, Denied, Span
from prep.storage.probe import check_writable


def keys(s3):
    return [item["Key"] for item in s3.client.list_objects_v2(Bucket=s3.name).get("Contents", [])]


def use_every_request(uri):
    folder = open_folder(f"{uri}/in", 5)
    assert folder.put("a", b"old") and folder.put("a", b"data") and folder.put("b", b"more", replace=False)
    assert folder.peek() == folder.listing()["file"].to_pylist() == ["a", "b"]
    assert folder.read("a") == b"data" and folder.read_span(Span("b", 1, 2, folder.stat("b").version)) == b"or"
    folder.delete(["a", "b"])
    assert folder.stat("a") is None and not folder.peek()


def watch(proxy, fault=lambda *_: None):
    """The headers of each request from now on."""
    seen = []
    proxy.fault = lambda method, path, headers: seen.append(headers) or fault(method, path, headers)
    return seen


def all_by_obstore(seen):
    return seen and all(headers["User-Agent"].startswith(("object_store", "obstore")) for headers in seen)


def configure(monkeypatch, tmp_path, text):
    monkeypatch.setenv("AWS_CONFIG_FILE", str(write(tmp_path, {"config": f"[default]\n{text}\n"}) / "config"))


def without_keys(monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")


@pytest.mark.slow
def test_transfers_that_share_a_slow_link_may_outlast_every_timeout(s3, proxy, monkeypatch):
    monkeypatch.setattr(connection, "STALL", 0.4)
    proxy.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
    proxy.pace = lambda: time.sleep(0.012)
    folder, data = open_folder(s3.uri, 1), random.Random(0).randbytes(16 << 20)
    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(lambda name: folder.put(name, data, replace=False), "ab"))
    seen = watch(proxy)
    folder.put("c", data[: 4 << 20])
    assert len(seen) == 1, "it has learnt that the link is slow"
    assert folder.read("a") == data and all_by_obstore(seen[1:])


@pytest.mark.parametrize("fault", ["409", "reset"])
def test_every_request_is_sent_again(s3, proxy, fault):
    def until_the_second_by_botocore(method, path, headers):
        by_botocore.extend([path] * ("Botocore" in headers["User-Agent"]))
        return by_botocore.clear() if len(by_botocore) == 2 else fault

    by_botocore, proxy.fault = [], until_the_second_by_botocore
    use_every_request(s3.uri)


@pytest.mark.parametrize("replace", [True, False])
def test_a_put_that_always_conflicts_is_an_error(s3, proxy, replace):
    proxy.fault = lambda *_: "409"
    with pytest.raises(prep.PrepError, match=r"still failing .*ConditionalRequestConflict"):
        open_folder(s3.uri, 0.1).put("a", b"data", replace=replace)
    proxy.fault = lambda *_: (412, "PreconditionFailed")
    with pytest.raises(prep.PrepError, match="PreconditionFailed"):
        open_folder(s3.uri).put("a", b"data")


def test_a_conditional_put_whose_reply_is_lost_replaces_nothing(s3, proxy):
    folder = open_folder(s3.uri)
    for data in (b"first", b"second"):
        faults = iter(["lost reply"] * 5)
        proxy.fault = lambda *_, faults=faults: next(faults, None)
        assert not folder.put("a", data, replace=False)
        assert folder.read("a") == b"first"


def test_a_store_needs_no_bulk_delete(s3, proxy):
    seen = watch(proxy, lambda method, *_: (501, "NotImplemented") if method == "POST" else None)
    use_every_request(s3.uri)
    assert all_by_obstore(seen)


@pytest.mark.parametrize("signed", [True, False])
def test_a_bucket_in_another_region_is_followed_once(s3, proxy, monkeypatch, tmp_path, signed):
    """The proxy stands for every host, so the names of the regions' endpoints are never looked up."""

    def elsewhere(method, path, headers):
        if "eu-west-1" not in headers["Host"] or (signed and "/eu-west-1/" not in headers["Authorization"]):
            return 301, "PermanentRedirect", ("x-amz-bucket-region", "eu-west-1")

    allow = {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": f"arn:aws:s3:::{s3.name}/*"}
    s3.client.put_bucket_policy(Bucket=s3.name, Policy=json.dumps({"Statement": [allow]}))
    s3.client.put_object(Bucket=s3.name, Key="in/a", Body=b"data", ACL="public-read")
    if not signed:
        without_keys(monkeypatch)
    monkeypatch.setenv("AWS_DATA_PATH", str(regions_at_test_names(tmp_path)))
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    stand_for_every_host(proxy, s3, monkeypatch)
    seen, folder = watch(proxy, elsewhere), open_folder(f"{s3.uri}/in", 1)
    assert folder.peek() == ["a"]
    assert all(("Authorization" in headers) == signed for headers in seen)
    seen.clear()
    assert folder.read("a") == b"data" and len(folder.listing()) == 1
    assert len(seen) == 2 and all_by_obstore(seen)


def regions_at_test_names(tmp_path):
    """botocore's data, with S3 at http://REGION.test."""
    scheme = {"name": "sigv4", "signingName": "s3", "signingRegion": "{Region}", "disableDoubleEncoding": True}
    url = {"url": "http://{Region}.test/{Bucket}", "properties": {"authSchemes": [scheme]}, "headers": {}}
    parameters = {"Region": {"builtIn": "AWS::Region", "type": "string"}, "Bucket": {"type": "string"}}
    rules = {
        "version": "1.0",
        "parameters": parameters,
        "rules": [{"conditions": [], "endpoint": url, "type": "endpoint"}],
    }
    service = {
        "defaults": {"protocols": ["http"]},
        "partitionEndpoint": "us-east-1",
        "endpoints": {"us-east-1": {}, "eu-west-1": {}},
    }
    partition = {"partition": "aws", "dnsSuffix": "test", "defaults": {"hostname": "{region}.{dnsSuffix}"}}
    endpoints = {"version": 3, "partitions": [partition | {"regions": {}, "services": {"s3": service}}]}
    files = {"s3/2006-03-01/endpoint-rule-set-1.json": json.dumps(rules), "endpoints.json": json.dumps(endpoints)}
    return write(tmp_path / "data", files)


def stand_for_every_host(proxy, s3, monkeypatch):
    def route(url, headers):
        parts = urlsplit(url)
        path = f"/{s3.name}" * headers["Host"].startswith(f"{s3.name}.") + parts.path
        headers.replace_header("Host", "127.0.0.1")
        headers["X-Host"] = parts.hostname
        return f"{path}?{parts.query}"

    proxy.route = route
    for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.setenv(name, proxy.url)


@pytest.mark.parametrize("variable", ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"])
@pytest.mark.parametrize("style", ["virtual", "path", "auto"])
def test_the_addressing_style_is_followed(s3, proxy, monkeypatch, tmp_path, style, variable):
    configure(monkeypatch, tmp_path, f"s3 =\n  addressing_style = {style}")
    monkeypatch.setenv(variable, "http://store.test")
    stand_for_every_host(proxy, s3, monkeypatch)
    seen = watch(proxy)
    use_every_request(s3.uri)
    assert all_by_obstore(seen)
    assert open_folder(s3.uri).put("odd//key", b"data")
    assert {headers["X-Host"] for headers in seen} == {f"{s3.name}." * (style == "virtual") + "store.test"}


@pytest.fixture
def tls(s3, moto, tmp_path, monkeypatch):
    """A proxy that speaks TLS, with a certificate from the authority in `ca.pem`."""

    def certificate(name, key, extension):
        subject, issuer = (x509.Name.from_rfc4514_string(f"CN={text}") for text in (name, "authority"))
        now, day = datetime.now(UTC), timedelta(1)
        made = x509.CertificateBuilder(
            issuer, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        return (
            made.add_extension(extension, True).sign(ca_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
        )

    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    authority = certificate("authority", ca_key, x509.BasicConstraints(True, None))
    write(tmp_path, {"ca.pem": authority, "server.pem": certificate("store", key, address) + pem(key)})
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem")
    proxy = FlakyProxy(moto)
    proxy.socket = context.wrap_socket(proxy.socket, server_side=True, do_handshake_on_connect=False)
    monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url.replace("http", "https"))
    monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)
    with proxy:
        yield proxy


def pem(key):
    form = serialization.PrivateFormat.TraditionalOpenSSL
    return key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption())


@pytest.mark.parametrize("setting", ["AWS_CA_BUNDLE", "ca_bundle", "SSL_CERT_FILE"])
def test_a_private_authority_can_be_trusted(s3, tls, monkeypatch, tmp_path, setting):
    if setting.isupper():
        monkeypatch.setenv(setting, str(tmp_path / "ca.pem"))
    else:
        configure(monkeypatch, tmp_path, f"{setting} = {tmp_path}/ca.pem")
    seen = watch(tls)
    use_every_request(s3.uri)
    assert all_by_obstore(seen)
    assert open_folder(s3.uri).put("odd//key", b"data")


def test_an_unknown_authority_or_a_missing_bundle_is_named(s3, tls, monkeypatch):
    with pytest.raises(prep.PrepError, match=r"certificate is not trusted .* AWS_CA_BUNDLE"):
        open_folder(s3.uri).read("a")
    monkeypatch.setenv("AWS_CA_BUNDLE", "/no/such.pem")
    with pytest.raises(prep.PrepError, match=r"settings are wrong.*/no/such\.pem"):
        open_folder(s3.uri).read("a")


def test_the_credentials_of_aws_login_are_used(s3, proxy, monkeypatch, tmp_path):
    session = "arn:aws:iam::123456789012:user/someone"
    expiry = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    access = {"accessKeyId": "LOGIN", "secretAccessKey": "s", "sessionToken": "t", "accountId": "123456789012"}
    token = {"accessToken": access | {"expiresAt": expiry}, "refreshToken": "r", "clientId": "c"}
    token["dpopKey"] = pem(ec.generate_private_key(ec.SECP256R1())).decode()
    write(tmp_path, {f"{hashlib.sha256(session.encode()).hexdigest()}.json": json.dumps(token)})
    monkeypatch.setenv("AWS_LOGIN_CACHE_DIRECTORY", str(tmp_path))
    configure(monkeypatch, tmp_path, f"login_session = {session}")
    without_keys(monkeypatch)
    seen = watch(proxy)
    use_every_request(s3.uri)
    assert all_by_obstore(seen) and all("Credential=LOGIN/" in headers["Authorization"] for headers in seen)


ODD = ["Icon\r", "a//b", "a/./b", "a/../b", "../x", "/lead", "tab\tx", "bell\x07", "del\x7f"]


@pytest.mark.parametrize("prefix", ["", "in/"])
@pytest.mark.parametrize("odd", ODD)
def test_an_odd_key_is_a_file_of_its_own(s3, prefix, odd):
    names = sorted([odd, "a/b", "b", "x", "lead", "Icon"])
    for name in names:
        s3.put(prefix + name, name.encode())
    folder = open_folder(f"{s3.uri}/{prefix}", 1)
    listing = folder.listing().to_pylist()
    assert [file["file"] for file in listing] == names and folder.peek()
    spans = [Span(file["file"], 0, file["size"], file["version"]) for file in listing]
    assert {i: bytes(data).decode() for i, data in folder.read_spans(spans)} == dict(enumerate(names))
    assert folder.stat(odd).size == len(odd) and not folder.put(odd, b"new", replace=False)
    assert folder.put(odd, b"x" * len(odd))
    with pytest.raises(Changed):
        folder.read_span(spans[names.index(odd)])
    folder.delete([odd])
    assert keys(s3) == [prefix + name for name in names if name != odd]
    assert folder.stat(odd) is None


def test_only_the_pages_with_odd_keys_leave_obstore(s3, proxy, monkeypatch):
    monkeypatch.setattr("prep.storage.objects.PAGE", 3)
    monkeypatch.setattr("prep.storage.key_ranges.PAGE", 3)
    names = ["a/1", "a/2", "a/3\r", "b//1", "b/2", "v1.0/a", "v1.0/empty.jpg", "w", "x"]
    for name in [*names, "", "b/", "v1.0/"]:
        s3.put(f"in/{name}", b"x" * (name in names and "empty" not in name))
    assert open_folder(f"{s3.uri}/in").listing()["file"].to_pylist() == names
    seen = watch(proxy)
    assert open_folder(f"{s3.uri}/in").listing("v1.0")["file"].to_pylist() == names[5:7] and all_by_obstore(seen)


def test_a_sample_with_an_odd_key_is_a_row(s3, images, out):
    names = ["cat//1.jpg", "cat/1.jpg", "dog/\r2.jpg"]
    for name, (_, data) in zip([*names, "cat/Icon\r"], images, strict=False):
        s3.put(f"in/{name}", data)
    found = by_key(build(f"{s3.uri}/in", out, **SMALL), "image")
    assert sorted(found) == names and found[names[0]] != found[names[1]]


@pytest.mark.parametrize(
    ("reply", "words", "denied"),
    [
        ((403, "InvalidObjectState"), "archived, as in Glacier. Restore it", False),
        ((403, "AccessDenied"), "AccessDenied. Check the AWS credentials", True),
        ((401, "Unauthorized"), "Unauthorized. Check the AWS credentials", True),
    ],
)
def test_a_refusal_names_its_cause(s3, proxy, reply, words, denied):
    proxy.fault, folder = lambda *_: reply, open_folder(s3.uri)
    for request in (lambda: folder.read("a"), folder.listing, folder.peek):
        with pytest.raises(prep.PrepError, match=words) as caught:
            request()
        assert isinstance(caught.value, Denied) == denied


@pytest.mark.parametrize("uri", ["s3://", "s3://my bucket/in"])
def test_a_name_that_no_bucket_can_have_is_refused(s3, uri):
    with pytest.raises(prep.PrepError, match="is not a bucket's name"):
        open_folder(uri).peek()


def test_a_store_that_ignores_ranges_gives_no_wrong_bytes(s3, proxy):
    s3.put("a", b"data")
    proxy.fault = lambda method, path, headers: headers.__delitem__("Range")
    with pytest.raises(prep.PrepError, match="ignores Range"):
        open_folder(s3.uri).read_span(Span("a", 1, 2))


@pytest.mark.parametrize("reply", [None, (501, "NotImplemented"), (400, "InvalidArgument")])
def test_a_store_without_conditional_puts_is_refused_and_left_empty(records, s3, proxy, reply):
    def lacking(method, path, headers):
        if "If-None-Match" in headers:
            del headers["If-None-Match"]
            return reply

    proxy.fault = lacking
    with pytest.raises(prep.PrepError, match=f"the store {'refuses' if reply else 'ignores'} If-None-Match"):
        build(records, f"{s3.uri}/out")
    assert not keys(s3)


def test_the_probe_bears_a_lost_reply_and_a_twin_that_sweeps(s3, proxy):
    faults = iter([lambda: "lost reply", lambda: s3.client.delete_object(Bucket=s3.name, Key=keys(s3)[0]) and None])
    proxy.fault = lambda *_: next(faults, lambda: None)()
    check_writable(open_folder(s3.uri))
    assert not keys(s3)


@pytest.mark.parametrize("outage", ["503", "stall"])
@pytest.mark.parametrize("call", ["listing()", "delete(['a'])", "read_spans([Span('a', 0, 1)]).__next__()"])
def test_ctrl_c_ends_the_process_during_an_outage(s3, proxy, call, outage):
    seen = watch(proxy, lambda method, path, headers: outage if "Botocore" in headers["User-Agent"] else "503")
    script = "import sys; from prep.storage import open_folder; from prep.storage.folder import Span\n"
    process = start_in_terminal("-c", f"{script}open_folder(sys.argv[1] + '/in').{call}", s3.uri)
    wait_until(lambda: seen and not all_by_obstore(seen))
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in finish(process, -signal.SIGINT)


def test_a_job_reads_samples_whose_keys_have_odd_parts(s3, out):
    keys = ["a//1.png", "a/./2.png", "a/../3.png", "a/4.png", "b/5.png"]
    for level, key in enumerate(keys):
        s3.put(f"in/{key}", swatch(level))
    s3.put("in/a/Icon\r", b"x")
    images = by_key(build(f"{s3.uri}/in", out), "image")
    assert {key: image[0] for key, image in images.items()} == {key: level for level, key in enumerate(keys)}


def test_expired_credentials_are_named_by_every_request(s3, proxy):
    proxy.fault, folder = lambda *_: "expired", open_folder(s3.uri, 0.1)
    for request in (folder.stat, folder.read, folder.listing, lambda name: folder.put(name, b"data")):
        with pytest.raises(prep.PrepError, match="credentials have expired"):
            request("a")
