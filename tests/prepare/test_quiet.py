"""A quiet job prints nothing, and its result says what it would have."""

from dataclasses import replace

import pytest
from support import swatch, write

import prep

pytestmark = pytest.mark.slow


@pytest.fixture
def job(tmp_path, out):
    files = {"train/a/1.png": swatch(1), "train/b/2.png": swatch(2), "val/a/3.png": swatch(1)}
    return prep.Job(input=write(tmp_path / "in", files), output=out, kernel=prep.Images(), engine="local")


@pytest.mark.parametrize("engine", ["local", "pool", "ray"])
def test_a_quiet_job_prints_nothing_and_tells_of_leaks(job, engine, capfd):
    result = prep.run(replace(job, engine=engine), quiet=True)
    assert capfd.readouterr() == ("", "")
    assert result.leaks == {("train", "val"): 1} and any(text.startswith("Leak: 1 ") for text in result.messages)
    assert prep.run(job, quiet=True).leaks == result.leaks


def test_a_quiet_dry_run_prints_nothing_and_the_next_job_prints_its_messages(job, capfd):
    assert "Nothing was written" in prep.run(replace(job, dry_run=True), quiet=True).messages[-1]
    assert capfd.readouterr() == ("", "")
    result, printed = prep.run(job), "".join(capfd.readouterr())
    assert len(result.messages) > 3 and all(text in printed for text in result.messages)
