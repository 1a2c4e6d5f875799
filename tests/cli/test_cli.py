import json
import re
import shutil
from dataclasses import replace

import pytest
from support import GLINT, SMALL, build, python, rows, shards, swatch, write

import prep
from prep.cli.flags import parse
from prep.cli.main import main

pytestmark = pytest.mark.slow


def fails(*arguments):
    with pytest.raises(SystemExit) as caught:
        main(list(map(str, arguments)))
    return caught.value.code


def inspected(output, capsys):
    capsys.readouterr()
    main(["inspect", str(output), "--json"])
    return json.loads(capsys.readouterr().out)


def test_the_job_takes_its_places_from_the_environment_and_needs_no_ray(faces, out):
    said = python("-X", "importtime", GLINT, env={"PREP_INPUT": str(faces), "PREP_OUTPUT": str(out)})
    assert f"Running {GLINT} with prep {prep.__version__}" in said
    assert " ray\n" not in said and " torch\n" not in said
    image = prep.Dataset(out).columns["image"]
    assert (image.encoding, image.shape, image.mean, image.std) == ("jpeg", (112, 96, 3), (0.5,) * 3, (128 / 255,) * 3)


def test_with_no_places_the_job_says_so():
    said = python(GLINT, code=1)
    assert said.endswith("Pass --input and --output, or set PREP_INPUT and PREP_OUTPUT.\n") and "Traceback" not in said


def test_flags_reach_the_kernel_and_the_job(faces, out):
    flags = "--width 8 --height 9 --dtype float16 --mean 0.1 0.2 0.3 --std 0.5 --shard-rows 100 --fit crop"
    main(["images", "--input", str(faces), "--output", str(out), *flags.split()])
    image = prep.Dataset(out).columns["image"]
    assert (image.shape, image.mean, len(shards(out))) == ((3, 9, 8), (0.1, 0.2, 0.3), 3)


def test_bad_places_fail_in_one_sentence(faces, tmp_path, out):
    assert fails("images", "--input", tmp_path / "no", "--output", out).endswith("no does not exist, or is empty.")
    assert not out.exists()
    file = write(tmp_path, {"file": b""}) / "file"
    assert fails("images", "--input", faces, "--output", file / "out").endswith("file/out: Not a directory.")
    assert "not a place that prep can reach" in fails("images", "--input", faces, "--output", "s3:/one/slash")
    assert "not a place that prep can reach" in fails("images", "--input", "ftp://a/b", "--output", out)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"width": 5}, "both --width and --height"),
        ({"width": 0, "height": 5}, "width is 0"),
        ({"width": (5, 5), "height": 5}, r"width can't be \(5, 5\)"),
        ({"mean": 127.5}, "Divide it by 255"),
        ({"std": 128}, "Divide it by 255"),
        ({"std": 0}, "above 0"),
        ({"mean": [0.1, 0.2]}, "mean has 2 numbers"),
        ({"quality": 80}, "Pass --encoding jpeg"),
        ({"encoding": "png"}, "Choose from raw, jpeg"),
        ({"encoding": "jpeg", "dtype": "float16"}, "--encoding raw"),
    ],
)
def test_bad_settings_are_refused_when_built(settings, words):
    with pytest.raises(prep.PrepError, match=words):
        prep.Images(**settings)


def test_near_misses_get_their_remedy(faces, prepared, out):
    assert "choose among them with --pattern" in fails("images", "--input", faces / "id_*", "--output", out)
    assert fails("inspect", shards(prepared)[0]).endswith(f"Give the data set's folder, {prepared}.")
    assert "must be a local file" in fails("report", prepared, "--to", "s3://bucket/report.html")


def test_verify_allows_the_clutter_that_a_job_allows(faces, out, capsys):
    main(["verify", str(build(faces, write(out, {"Thumbs.db": b"x", "lost+found/1": b"x"}), **SMALL))])
    assert "is whole" in capsys.readouterr().out


def test_inspect_gives_the_figures_finished_or_not(faces, out, capsys):
    facts = inspected(build(faces, out, **SMALL), capsys)
    size = sum(path.stat().st_size for path in shards(out))
    assert [facts[name] for name in ("complete", "rows", "rejected", "num_classes", "bytes")] == [
        True,
        240,
        0,
        12,
        size,
    ]
    write(out, {"INCOMPLETE-rerun-the-job.parquet": b"text"})
    for name in (min(out.glob("_prep/receipts/*")), "_prep/manifest.json", "_prep/versions/00001.json"):
        (out / name).unlink()
    facts = inspected(out, capsys)
    assert (facts["complete"], facts["rows"]) == (False, 210)


def test_verify_names_every_fault(prepared, out, capsys):
    main(["verify", str(prepared)])
    assert "is whole: 240 rows" in capsys.readouterr().out
    first, second, third, *_ = shards(shutil.copytree(prepared, out))
    data = bytearray(first.read_bytes())
    data[500] ^= 1
    first.write_bytes(data)
    second.unlink()
    write(out, {"stray.parquet": b"", f"_prep/index/{third.stem}.bin": b"x"})
    said = fails("verify", out)
    for words in (
        f"{first.name} is damaged",
        f"{second.name} is missing",
        "stray.parquet is a stray",
        f"{third.stem}.bin",
    ):
        assert words in said


def test_the_quick_commands_import_nothing_heavy(prepared):
    for arguments in (["--help"], ["images", "--help"], ["inspect", prepared]):
        said = python("-X", "importtime", "-m", "prep", *arguments)
        assert not [name for name in ("ray", "torch", "numba", "pyarrow", "boto3") if f" {name}\n" in said]


def test_the_demo_runs_on_ray_without_its_noise(out):
    said = python(
        GLINT, "--demo", "--output", out, env={"PREP_OUTPUT": "s3://never/touched", "TMPDIR": str(out.parent)}
    )
    assert "on embedded Ray" in said and "Read back: 4,000 rows, 100 classes" in said and "prep.Loader(" in said
    assert not [word for word in ("INFO", "token", "WARNING", "Traceback", "MapBatches") if word in said]
    assert len(rows(out)) == 4000


def test_no_kernel_is_compiled_again(faces, tmp_path):
    script = """
import sys, prep, numpy as np
source, out = sys.argv[1:]
prep.run(prep.Job(input=source, output=f"{out}/a", kernel=prep.Images(width=32, height=32), engine="local"))
np.save(f"{out}/cloud.npy", np.random.rand(99, 3))
prep.run(prep.Job(input=f"{out}/cloud.npy", output=f"{out}/b", kernel=prep.Points(), engine="local"))
list(prep.Dataset(f"{out}/b").batches(9, sample=prep.Patches(k=5, per_shape=9)))
"""
    _, second = (python("-c", script, faces, tmp_path / run, env={"NUMBA_DEBUG_CACHE": "1"}) for run in "12")
    assert "data loaded" in second and "data saved" not in second


def test_kernels_run_where_numba_has_nowhere_to_cache():
    script = """
from numba.core.caching import CacheImpl
CacheImpl._locator_classes = []
import numpy as np
from prep.ops.gather import split_planes
pixels, out = np.arange(6, dtype="u1"), np.empty((3, 2), "u1")
split_planes(out.ctypes.data, pixels.ctypes.data, 2, 0)
print(out.tolist())
"""
    assert python("-c", script).strip() == "[[0, 3], [1, 4], [2, 5]]"


def test_the_command_runs_on_embedded_ray_under_a_runtime_environment(faces, out):
    asked = {"RAY_JOB_CONFIG_JSON_ENV_VAR": '{"runtime_env": {"env_vars": {"A": "1"}}, "metadata": {}}'}
    said = python("-m", "prep", "images", "--input", faces, "--output", out, "--engine", "ray", env=asked)
    assert "on embedded Ray" in said and "Warning" not in said and len(rows(out)) == 240


def test_control_characters_in_names_are_printed_escaped(tmp_path, capsys):
    odd = "a\x1b[2J\nok\x07"
    files = {f"{odd}/1.png": swatch(1), f"b/{odd}.png": b"junk", f"b/{odd}.txt": ""}
    job = ["images", "--input", str(write(tmp_path / "in", files)), "--output", str(out := tmp_path / odd)]
    said = fails(*job, "--engine", "local", "--max-rejects", 0)
    for command in ([*job, "--max-rejects", "1"], [*job, "--dry-run"], ["inspect", str(out)], ["verify", str(out)]):
        main(command)
    said += fails("verify", write(out, {odd: b""})) + "".join(capsys.readouterr())
    assert r"a\x1b[2J\nok\x07" in said and "\x1b" not in said and "\x07" not in said and "\nok" not in said


@pytest.mark.parametrize(
    ("command", "offered", "refused"),
    [
        ("images", "halves mask-border dtype masks", "version no-deterministic"),
        ("videos", "fps width", "halves mask-border dtype version no-deterministic images masks"),
        ("episodes", "cast width", "halves mask-border dtype version no-deterministic images masks suffixes"),
        ("points", "voxel", "suffixes images masks"),
    ],
)
def test_help_offers_no_flag_that_is_always_refused(command, offered, refused, capsys):
    fails(command, "--help")
    flags = set(re.findall(r"^\W --([\w-]+)", capsys.readouterr().out, re.MULTILINE))
    assert flags >= set(offered.split()) and flags.isdisjoint(refused.split())


def test_a_script_with_code_of_its_own_has_the_flags_for_that():
    images = parse(prep.Job(kernel=prep.Images(transform=dict)), ["--version", "2"]).kernel
    assert images == prep.Images(transform=dict, version="2")
    given = prep.Episodes(read=lambda file: {}, frames=prep.Images(encoding="jpeg", quality=80))
    parsed = parse(prep.Job(kernel=given), ["--suffixes", ".h5", "--longest", "64"]).kernel
    assert parsed == replace(given, suffixes=(".h5",), frames=replace(given.frames, longest=64))
