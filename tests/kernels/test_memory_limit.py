"""Commands and readers in 3.5 GB of address space."""

import resource
from functools import partial

import pytest
from support import build, python, swatch, write

import prep

limited = partial(python, preexec_fn=partial(resource.setrlimit, resource.RLIMIT_AS, (3_500_000_000,) * 2))


def test_a_huge_label_costs_nothing_unless_its_classes_are_listed(tmp_path, out):
    build(
        write(tmp_path / "in", {"a.png": swatch(1), "b.png": swatch(2), "list.txt": "a.png 3\nb.png 400000000\n"}), out
    )
    assert "is whole" in limited("-m", "prep", "verify", out)
    assert '"400000000": 1' in limited("-m", "prep", "inspect", out, "--json")
    assert "Wrote" in limited("-m", "prep", "report", out, "--to", tmp_path / "report.html")
    for listing in (
        lambda: prep.Dataset(out).classes,
        lambda: build(tmp_path / "in", tmp_path / "b", classes_from=out),
    ):
        with pytest.raises(prep.PrepError, match="numbers up to 400,000,000"):
            listing()


@pytest.mark.parametrize("workers", [0, 2])
def test_a_large_batch_takes_only_the_memory_that_it_needs(faces, out, workers):
    build(faces, out, encoding="jpeg")
    script = f"import prep; print([len(b['image']) for b in prep.Dataset('{out}').batches(4096, workers={workers})])"
    assert limited("-c", script) == "[240]\n"
