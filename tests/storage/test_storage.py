import bisect
import json
import random
import sys
import time

import pytest
from flaky_proxy import FAULTS
from hypothesis import given
from hypothesis import strategies as st
from support import SMALL, build, rows, stored, write

import prep
from prep.storage import connection, key_ranges, open_folder, retry
from prep.storage.folder import listing_batch


def test_a_slow_disk_is_listed_by_threads_in_the_same_order(tmp_path, monkeypatch):
    names = sorted(f"{i}/{j}.jpg" for i in range(150) for j in range(2))
    write(tmp_path, dict.fromkeys(names, b"x"))
    monkeypatch.setattr(time, "thread_time", lambda: 0)
    assert open_folder(tmp_path).listing()["file"].to_pylist() == names


def listed(keys, threads):
    asked = []

    def page_after(key):
        asked.append(key)
        page = keys[bisect.bisect_right(keys, key) :][: key_ranges.PAGE]
        return listing_batch(page, [1] * len(page), [1] * len(page))

    return [key for page in key_ranges.list_in_parallel(page_after, threads) for key in page["file"].to_pylist()], asked


@given(st.sets(st.text("01ab/_é", min_size=1, max_size=6), max_size=200), st.integers(1, 8))
def test_key_ranges_list_every_key_once(keys, threads):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(key_ranges, "PAGE", 3)
        assert listed(sorted(keys), threads)[0] == sorted(keys)


def test_glint_keys_are_listed_by_many_ranges_at_little_extra_cost(monkeypatch):
    monkeypatch.setattr(key_ranges, "PAGE", 50)
    keys = sorted(f"id_{i}/{j}.jpg" for i in range(8000) for j in range(5))
    found, asked = listed(keys, 16)
    assert found == keys
    assert len(set(asked) - set(keys)) >= 16 and len(asked) < 1.5 * len(keys) / 50


@pytest.mark.slow
def test_more_than_a_page_with_folder_markers(s3):
    names = [f"a-b/{i:04}.jpg" for i in range(999)] + ["a/1.jpg", "b/2.jpg"]
    for name in [*names, "a/"]:
        s3.put(f"in/{name}", b"x" * (name != "a/"))
    assert open_folder(f"{s3.uri}/in").listing()["file"].to_pylist() == names


@pytest.mark.parametrize("fault", [*FAULTS, "409"])
def test_storage_faults_never_make_rejects(records, tmp_path, s3, proxy, fault):
    source, chance = s3.upload(records, "in"), random.Random(0)
    proxy.fault = lambda *_: fault if chance.random() < 0.15 else None
    build(source, f"{s3.uri}/out", **SMALL)
    assert stored(s3.download("out", tmp_path / "copy")) == stored(build(records, tmp_path / "calm", **SMALL))


def test_a_stalled_request_is_sent_again(s3, proxy, monkeypatch):
    monkeypatch.setattr(connection, "STALL", 0.3)
    faults = iter(["stall", "stall", None] * 2)
    proxy.fault = lambda *_: next(faults, None)
    assert open_folder(s3.uri).put("a", b"data")
    assert open_folder(s3.uri).read("a") == b"data"
    assert next(faults, "all used") == "all used"


def test_an_object_replaced_under_the_job_is_named(records, s3, proxy, out):
    source = s3.upload(records, "in")

    def replace_once_planned(*_):
        if (out / "_prep/plan.json").exists():
            s3.put("in/train.rec", (records / "train.rec").read_bytes()[:-4] + b"1234")

    proxy.fault = replace_once_planned
    with pytest.raises(prep.PrepError, match=r"in/train\.rec was changed"):
        build(source, out, **SMALL)


def test_refusals_are_named_at_once(records, s3, proxy, out):
    source = s3.upload(records, "in")
    with pytest.raises(prep.PrepError, match=r"Can't list s3://no-such-bucket/in: S3 answered NoSuchBucket"):
        build("s3://no-such-bucket/in", out)
    with pytest.raises(prep.PrepError, match=r"/nothing does not exist"):
        build(f"{s3.uri}/nothing", out)
    proxy.fault = lambda method, *_: "denied" if method == "PUT" else None
    with pytest.raises(prep.PrepError, match=r"Can't write .*/out.*AccessDenied"):
        build(source, f"{s3.uri}/out")


@pytest.mark.slow
def test_a_profile_gives_the_endpoint_and_credentials_that_are_renewed(records, tmp_path, s3, proxy, monkeypatch, out):
    source, key = s3.upload(records, "in"), tmp_path / "key"
    helper = write(tmp_path, {"key": "FIRST", "helper.py": HELPER}) / "helper.py"
    config = f"[profile job]\nendpoint_url={proxy.url}\ncredential_process={sys.executable} {helper} {key}\n"
    for name in ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(write(tmp_path, {"config": config}) / "config"))
    monkeypatch.setenv("AWS_PROFILE", "job")
    monkeypatch.setattr(connection, "RENEWAL", 1)
    monkeypatch.setattr(retry, "_EXPIRED_SECONDS", 3)
    signed = []

    def expire_midway(method, path, headers):
        signed.append(headers["Authorization"].split("Credential=")[1].split("/")[0])
        if "train.rec" in path:
            key.write_text({"HEAD": "SECOND", "GET": "THIRD"}[method] if key.read_text() != "THIRD" else "THIRD")
        return "expired" if signed[-1] != key.read_text() else None

    proxy.fault = expire_midway
    assert len(rows(build(source, out, **SMALL))) == 240
    assert list(dict.fromkeys(signed)) == ["FIRST", "SECOND", "THIRD"]
    proxy.fault = lambda *_: "expired"
    with pytest.raises(prep.PrepError, match="credentials have expired"):
        open_folder(source).read("train.idx")


HELPER = f"""
import datetime, json, sys
soon = datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=1)
facts = {json.dumps({"Version": 1, "SecretAccessKey": "secret", "SessionToken": "token"})}
print(json.dumps(facts | {{"AccessKeyId": open(sys.argv[1]).read(), "Expiration": soon.isoformat()}}))
"""


def test_an_outage_is_told_of(s3, proxy, monkeypatch, caplog):
    monkeypatch.setattr(retry, "_QUIET_SECONDS", 0)
    retry._warn.cache_clear()
    s3.put("a", b"data")
    faults = iter(["503"] * 6)
    proxy.fault = lambda *_: next(faults, None)
    assert open_folder(s3.uri).read("a") == b"data" and "Still trying" in caplog.text
