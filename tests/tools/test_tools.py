"""`prep.inspect` and `prep.verify`, from Python."""

import json

import pytest
from support import SMALL, build, python, shards, swatch, write

import prep


def test_they_return_data_and_print_nothing(faces, out, capsys):
    build(faces, out, **SMALL)
    capsys.readouterr()
    assert prep.inspect(out) == json.loads(python("-m", "prep", "inspect", out, "--json"))
    assert prep.inspect(out)["rows"] == 240
    assert (found := prep.verify(out)) and list(found.whole) == [str(out)]
    shards(out)[2].unlink()
    assert not (found := prep.verify(out)) and [line.rpartition(" is ")[2] for line in found.damage] == ["missing"]
    assert capsys.readouterr() == ("", "")


def test_a_changed_mean_is_damage(faces, out):
    path = build(faces, out, **SMALL) / "_prep/manifest.json"
    manifest = json.loads(path.read_text())
    path.write_text(json.dumps(manifest, indent=2))
    assert prep.verify(out)
    manifest["columns"][0]["mean"][0] += 0.25
    path.write_text(json.dumps(manifest))
    assert "manifest.json is damaged" in prep.verify(out).damage[0]


def test_a_split_that_is_added_by_its_path_must_agree_and_is_verified(tmp_path, out):
    files = {f"{split}/{name}/1.png": swatch(1) for split in ("train", "val") for name in ("cat", "dog")}
    whole = write(tmp_path / "in", files)
    build(whole, out)
    more = write(tmp_path / "more", {f"{name}/1.png": swatch(2) for name in ("ant", "cat", "dog")})
    with pytest.raises(prep.PrepError, match="another class list"):
        build(more, out / "test")
    build(whole / "val", out / "test")
    assert str(out / "test") in prep.verify(out).whole
    build(whole, out, mean=0.25, overwrite=True)
    assert "the mean of image" in prep.verify(out).disagreement
