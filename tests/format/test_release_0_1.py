"""What 0.1.0 wrote opens whole, and what its manual showed still runs."""

import json

import pytest
from release_0_1 import readings
from support import ROOT
from test_docs import run_page, runnable

from prep.cli.main import main

pytestmark = pytest.mark.slow

SETS = ROOT / "tests/release_0_1/sets"
RECORDED = json.loads((SETS.parent / "recorded.json").read_text())


@pytest.mark.parametrize("name", readings.SETS)
def test_its_data_sets_open_whole(name):
    assert readings.read_set(SETS / name) == RECORDED["sets"][name]


@pytest.mark.parametrize("name", sorted({name.partition("/")[0] for name in readings.SETS}))
def test_the_tools_take_them(name, tmp_path, capsys):
    for command, *flags in (
        ["verify"],
        ["inspect"],
        ["inspect", "--json"],
        ["report", "--to", str(tmp_path / "a.html")],
    ):
        main([command, str(SETS / name), *flags])
    assert "is whole" in capsys.readouterr().out and "<img" in (tmp_path / "a.html").read_text()


@pytest.mark.parametrize("name", readings.LOADERS)
def test_its_loader_states_resume_at_the_same_batch_with_the_same_flips_and_crops(name):
    saved = RECORDED["states"][name]
    assert readings.resume(SETS, name, saved["state"]) == saved["batches"]


@pytest.mark.parametrize(
    "page", [page for page, blocks in RECORDED["snippets"].items() if blocks and "cluster" not in page]
)
def test_the_snippets_of_its_manual_run(page, faces, images, tmp_path):
    old, present = list(map(tuple, RECORDED["snippets"][page])), iter(runnable(page))
    if not all(block in present for block in old):  # Otherwise the test of today's page runs them, in this order.
        run_page(page, old, faces, images, tmp_path)
