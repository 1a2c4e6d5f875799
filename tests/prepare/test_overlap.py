"""No job removes what it reads."""

import pytest
from support import build, rows, shards, stored, swatch, write

import prep


@pytest.fixture
def sets(tmp_path):
    """JPEG data sets, which are Parquet files that a job can read: one in `set`, and two splits in `s`."""
    source = write(tmp_path / "in", {f"{s}/{c}/1.png": swatch(ord(c)) for s in ("train", "val") for c in "ab"})
    build(source / "train", tmp_path / "set", encoding="jpeg")
    build(source, tmp_path / "s", encoding="jpeg")
    (tmp_path / "link").symlink_to(tmp_path / "set")
    (tmp_path / "links").mkdir()
    (tmp_path / "links/a.parquet").symlink_to(shards(tmp_path / "set")[0])
    return tmp_path


@pytest.mark.parametrize("overwrite", [True, False])
@pytest.mark.parametrize(
    ("input", "output"), [("set", "set"), ("link", "set"), ("set", "s/../link/"), ("s/train", "s"), ("s", "s")]
)
def test_a_job_that_would_replace_its_input_is_refused(sets, input, output, overwrite):
    before = stored(sets)
    with pytest.raises(prep.PrepError, match=r"(Write to|Choose) another output"):
        build(sets / input, f"{sets}/{output}", width=4, height=4, overwrite=overwrite)
    assert stored(sets) == before


def test_nor_one_shard_a_link_to_it_or_its_class_list(sets):
    before = stored(sets)
    for input, output, classes in [
        (shards(sets / "set")[0], "set", None),
        ("links", "set", None),
        ("in/train", "set", sets / "link"),
        ("in", "s", sets / "s/val"),
    ]:
        with pytest.raises(prep.PrepError, match="would remove it"):
            build(sets / input, sets / output, width=4, height=4, overwrite=True, classes_from=classes)
    assert stored(sets) == before


def test_nor_on_s3(sets, s3):
    uri = s3.upload(sets / "s", "s")
    for input in (f"{uri}/", f"{uri}/train"):
        with pytest.raises(prep.PrepError, match="Write to another output"):
            build(input, uri, width=4, height=4, overwrite=True)
    assert stored(s3.download("s", sets / "copy")) == stored(sets / "s")


def test_a_job_may_read_what_it_leaves_alone(sets):
    build(sets / "in", sets / "s", splits=["val"], encoding="jpeg", overwrite=True, classes_from=sets / "s/train")
    (sets / "links/a.parquet").unlink()
    (sets / "links/a.parquet").hardlink_to(shards(sets / "set")[0])
    assert len(rows(build(sets / "links", sets / "set", width=4, height=4, overwrite=True))) == 2
