"""Each framework's part of the manual runs, in a process of its own."""

import pytest
from support import ROOT
from test_docs import BLOCK, run_page

PAGE = "docs/frameworks.md"
PARTS = {own.partition("\n")[0]: BLOCK.findall(own) for own in (ROOT / PAGE).read_text().split("\n## ")}


@pytest.mark.parametrize("part", [name for name, blocks in PARTS.items() if blocks])
def test_the_part_runs(part, faces, images, tmp_path):
    run_page(PAGE, [(kind, code) for _, kind, code in PARTS[part]], faces, images, tmp_path)
