import numpy as np
import pytest
from support import build, python, rows, write

import prep


def measure(data):
    if not data:
        raise prep.Reject("silent", "no bytes")
    values = np.frombuffer(data, np.uint8)
    return {
        "all": values[None].astype(np.float32),
        "ends": values[[0, -1]],
        "size": len(data),
        "mean": values.mean(),
        "text": data.decode(),
    }


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "in", {"a/1.dat": b"abc", "a/2.DAT": b"", "b/3.dat": b"hello", "b/notes.md": b"\xff"})


def test_fixed_and_varying_values_are_stored_stacked_and_padded(source, out):
    data = prep.Dataset(build(source, out, prep.Custom(measure, suffixes=".dat"), order="source", max_rejects=1))
    assert [(row["size"], row["text"], row["label"]) for row in rows(out)] == [(3, "abc", 0), (5, "hello", 1)]
    assert data["b/3.dat"]["all"].tolist() == [list(b"hello")] and data.manifest.rejects == {"silent": 1}
    (batch,) = prep.Loader(out, 2, shuffle=False)
    assert batch["all"].tolist() == [[list(b"abc\0\0")], [list(b"hello")]] and batch["all_shape"].tolist() == [
        [1, 3],
        [1, 5],
    ]
    assert batch["ends"].tolist() == [list(b"ac"), list(b"ho")] and batch["ends_shape"].tolist() == [[2], [2]]
    (decoded,) = prep.decoder(out)(
        {name: np.array([row[name] for row in rows(out)], object) for name in ("all", "ends")}
    )
    assert [array.shape for array in decoded["all"]] == [(1, 3), (1, 5)] and decoded["ends"].shape == (2, 2)


@pytest.mark.parametrize("good", [0, 9])
def test_an_exception_names_the_sample_and_shows_the_users_traceback(tmp_path, out, good):
    source = write(tmp_path / "in", {f"{i}.dat": b"ok" for i in range(good)} | {"z.dat": b"\xff"})
    with pytest.raises(
        prep.PrepError,
        match=r'(?s)z\.dat: your function failed.*test_custom\.py", line \d+, in measure.*UnicodeDecodeError',
    ):
        build(source, out, prep.Custom(measure))


@pytest.mark.parametrize(
    ("odd", "words"),
    [
        ({"x": 0.5}, "x is float64, but for the first samples int64"),
        ({"y": 1}, r"gave \['y'\]"),
        ({"x": None}, "x is None"),
        ({"x": 2**63 + 5}, "too large for int64"),
        ([1], "must return a dict"),
    ],
)
def test_an_unsteady_result_stops_the_job(tmp_path, out, odd, words):
    source = write(tmp_path / "in", {f"{i}.dat": bytes([i]) for i in range(9)})
    with pytest.raises(prep.PrepError, match=rf"8\.dat: .*{words}"):
        build(source, out, prep.Custom(lambda data: odd if data == b"\10" else {"x": 1}))


def test_the_functions_own_label_wins(source, out):
    build(source, out, prep.Custom(lambda data: {"label": len(data), "size": 1}))
    assert sorted(row["label"] for row in rows(out)) == [0, 1, 3, 5] and prep.Dataset(out).num_classes == 6


JOB = """
import prep
from prep import cli
def count(data):
    return {{"size": len(data) * {factor}}}
with cli.plain_errors():
    prep.run(cli.parse(prep.Job(kernel=prep.Custom(count), shard_rows=1)))
"""


@pytest.mark.slow
def test_a_function_in_the_job_script_runs_on_ray_and_an_edit_is_refused(source, tmp_path, out):
    flags = ["--input", source, "--output", out, "--engine", "ray"]
    python(write(tmp_path, {"job.py": JOB.format(factor=2)}) / "job.py", *flags)
    assert sorted(row["size"] for row in rows(out)) == [0, 2, 6, 10]
    assert "was built with function=count@" in python(
        write(tmp_path, {"job.py": JOB.format(factor=3)}) / "job.py", *flags, code=1
    )
