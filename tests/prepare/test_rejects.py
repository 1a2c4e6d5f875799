import json
import re

import pytest
from support import build, rows, shards, stored, swatch, write
from test_episodes import npz

import prep


def source(tmp_path, good, bad):
    files = {f"a/good{i}.png": swatch(i % 256) for i in range(good)}
    return write(tmp_path / "in", files | {f"a/bad{i}.png": b"" if i % 3 else b"junk" for i in range(bad)})


SIZE = {"width": 8, "height": 8}


def test_rejects_are_recorded_and_the_job_goes_on(tmp_path, out, capsys):
    assert len(rows(build(source(tmp_path, 30, 10), out, **SIZE))) == 30
    rejects = [json.loads(line) for line in (out / "_prep/rejects.jsonl").read_text().splitlines()]
    expected = {f"a/bad{i}.png": "empty" if i % 3 else "not an image" for i in range(10)}
    assert {reject["key"]: reject["reason"] for reject in rejects} == expected
    assert "10: 6 empty, 4 not an image" in capsys.readouterr().out


def test_one_in_a_hundred_is_allowed(tmp_path, out):
    assert len(rows(build(source(tmp_path, 1188, 12), out, **SIZE))) == 1188


def test_past_the_budget_nothing_is_published_and_raising_it_redoes_nothing(tmp_path, out):
    folder = source(tmp_path, 100, 11)
    with pytest.raises(prep.PrepError, match=r"11 of 111 .* 7 empty \(such as a/bad") as caught:
        build(folder, out, **SIZE)
    with pytest.raises(prep.PrepError, match="unfinished"):
        prep.Dataset(out)
    advised = float(re.search(r"--max-rejects ([\d.]+)", str(caught.value))[1])
    result = prep.run(prep.Job(input=folder, output=out, kernel=prep.Images(**SIZE), max_rejects=advised))
    assert (result.built, result.rows, result.rejected) == (0, 100, 11)


@pytest.mark.parametrize(("good", "bad"), [(1, 4), (2, 1), (29, 10), (10, 30)])
def test_a_few_rejects_never_excuse_more_than_a_quarter_and_the_advice_works(tmp_path, out, good, bad):
    files = {f"{i}.png": swatch(i) if i < good else b"" for i in range(good + bad)}
    folder, settings = write(tmp_path / "in", files), SIZE | {"order": "source", "shard_rows": 2}
    with pytest.raises(prep.PrepError, match=f"{bad} of {good + bad} samples") as caught:
        build(folder, out, **settings)
    advised = float(re.search(r"--max-rejects ([\d.]+)", str(caught.value))[1])
    assert len(rows(build(folder, out, max_rejects=advised, **settings))) == good


def test_all_rejects_or_a_budget_of_zero_publish_nothing(tmp_path):
    with pytest.raises(prep.PrepError, match="2 of 2 samples"):
        build(source(tmp_path, 0, 2), tmp_path / "a", max_rejects=1, **SIZE)
    with pytest.raises(prep.PrepError, match="2 of 52 samples"):
        build(source(tmp_path, 50, 2), tmp_path / "b", max_rejects=0, **SIZE)


def test_a_hopeless_job_stops_early(tmp_path, out):
    with pytest.raises(prep.PrepError, match="of the first"):
        build(source(tmp_path, 1000, 1000), out, shard_rows=10, **SIZE)
    assert len(shards(out)) < 100


def test_a_bug_is_not_a_reject(tmp_path, out, monkeypatch):
    monkeypatch.setattr("prep.ops.fit.fit", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        build(source(tmp_path, 3, 0), out, width=4, height=4)


@pytest.mark.parametrize("splits", [[""], ["train/", "val/"]])
def test_after_a_job_that_rejects_every_sample_other_settings_begin_again(tmp_path, out, splits):
    folder = write(tmp_path / "in", {f"{own}{i}.npz": npz({"obs": [5.0] * 3}) for own in splits for i in range(4)})
    with pytest.raises(prep.PrepError, match="4 of 4 samples"):
        build(folder, out, prep.Episodes(limits={"obs": 1}))
    corrected = prep.Episodes(limits={"obs": 9})
    assert stored(build(folder, out, corrected)) == stored(build(folder, tmp_path / "clean", corrected))


def test_so_does_an_input_that_is_put_right(tmp_path, out):
    with pytest.raises(prep.PrepError, match="Check the input"):
        build(folder := source(tmp_path, 0, 2), out, **SIZE)
    assert len(rows(build(write(folder, {f"a/bad{i}.png": swatch(i) for i in range(2)}), out, **SIZE))) == 2


def test_rows_that_a_stopped_job_has_made_are_not_cleared_unasked(tmp_path, out):
    folder = source(tmp_path, 10, 10)
    with pytest.raises(prep.PrepError, match="10 of 20 samples"):
        build(folder, out, **SIZE)
    with pytest.raises(prep.PrepError, match="was begun with width=8, but"):
        build(folder, out, width=4, height=8)
