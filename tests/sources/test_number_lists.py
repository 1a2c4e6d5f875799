"""A table's lists of numbers are stored as numbers."""

import json

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from support import build, rows, swatch, write
from test_containers import table
from tf_writer import tfrecord

import prep
from prep.cli.main import main
from prep.sources.number_lists import as_number_lists


def packed(form, split, values):
    if form == "parquet":
        return {f"{split}.parquet": table({"image": [swatch(1)] * len(values), "x": values})}
    records = [{} if value is None else {"x": value} for value in values]
    if form == "tfrecord":
        return {f"{split}.tfrecord": tfrecord({"image": swatch(1)} | record for record in records)}
    return {f"{split}.jsonl": "\n".join(json.dumps({"path": "1.png"} | r) for r in records), "1.png": swatch(1)}


@pytest.mark.parametrize("form", ["parquet", "tfrecord", "jsonl"])
def test_lists_are_numbers_to_duckdb_and_to_prep_with_one_type_in_all_splits(tmp_path, out, form, capsys):
    splits = {"train": [[1, 2], [], None, list(range(300_000))], "val": [[0.5], None], "test": [None, []]}
    files = {name: data for split, values in splits.items() for name, data in packed(form, split, values).items()}
    build(write(tmp_path / "in", files), out, order="source")
    for split, values in splits.items():
        sums = duckdb.sql(f"select typeof(x), len(x), list_sum(x) from '{out}/{split}/*.parquet'").fetchall()
        assert sums == [("DOUBLE[]", len(value or ()), sum(value) if value else None) for value in values]
        assert [row["x"].tolist() for row in prep.Dataset(out / split)] == [value or [] for value in values]
    main(["verify", str(out)])
    assert capsys.readouterr().out.count("is whole") == 3


@pytest.mark.parametrize("form", ["parquet", "jsonl"])
def test_boxes_keep_their_shape(tmp_path, out, form):
    boxes = [[[1, 2, 3, 4], [5, 6, 7, 2**60 + 1]], [], None, [[0, 0, 1, 1]] * 20_000]
    build(write(tmp_path / "in", packed(form, "a", boxes)), out, order="source")
    assert duckdb.sql(f"select x[2][4] from '{out}/*.parquet' limit 1").fetchall() == [(2**60 + 1,)]
    data = prep.Dataset(out)
    assert [row["x"].shape for row in data] == [(2, 4), (0, 4), (0, 4), (20_000, 4)]
    assert data[0]["x"].tolist() == boxes[0]
    main(["verify", str(out)])


@pytest.mark.parametrize("form", ["parquet", "jsonl"])
@pytest.mark.parametrize("values", [[[[1], [2, 3]]], [["a"], []], [{"a": 1}], [[[1, 2], None]], [[[]]]])
def test_other_nesting_is_json(tmp_path, out, form, values):
    build(write(tmp_path / "in", packed(form, "a", values)), out, order="source")
    assert [json.loads(row["x"]) for row in rows(out)] == values


def test_a_missing_number_is_nan_and_narrow_types_widen(tmp_path, out):
    values = pa.array([[1, None], None], pa.list_(pa.uint8(), 2))
    data = prep.Dataset(build(write(tmp_path / "in", packed("parquet", "a", values[:1])), out))
    assert np.array_equal(data[0]["x"], [1, np.nan], equal_nan=True)


def test_whole_numbers_that_floats_would_round_are_not_made_floats():
    assert as_number_lists("ids", [pa.chunked_array([[[2**60 + 1, None]]])]) is None
    assert as_number_lists("ids", [pa.chunked_array([[[2**50 + 1, None]]])])[0].dtype == "float64"
