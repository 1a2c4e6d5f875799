import contextlib
import os
import pickle
import tempfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import build, opened, rows, swatch, write

import prep

FACES = {
    f"lfw/{name}/{name}_{i:04}.jpg": swatch(10 * n + i) for n, name in enumerate(["Al_B", "Cy", "Di"]) for i in (1, 2)
}
PAIRS = "2\t1\nAl_B\t1\t2\nAl_B\t2\tCy\t1\nDi\t1\t2\nCy\t2\tDi\t1\n"


def facts(output):
    return [(row["image"][0], row["pair"], row["same"], row["fold"]) for row in rows(output)]


@pytest.mark.parametrize(
    "respell",
    [str, lambda t: "\ufeffLFW\n" + t.replace("\t", " ").replace("\n", "\r\n\r\n"), lambda t: t.replace("\t", ",")],
)
def test_lfw_pairs_keep_their_order_flags_and_folds(tmp_path, out, respell):
    build(write(tmp_path / "in", FACES | {"pairs.txt": respell(PAIRS)}), out, shard_rows=3)
    assert facts(out) == [
        (1, 0, 1, 0),
        (2, 0, 1, 0),
        (2, 1, 0, 0),
        (11, 1, 0, 0),
        (21, 2, 1, 1),
        (22, 2, 1, 1),
        (12, 3, 0, 1),
        (21, 3, 0, 1),
    ]


@pytest.mark.parametrize(
    ("files", "settings", "words"),
    [
        ({"lfw/Di/Di_0002.jpg": b"junk"}, {"max_rejects": 1}, r"Di_0002\.jpg.*change the score"),
        ({"pairs.txt": PAIRS.replace("Cy", "Ed")}, {}, "names Ed_0001"),
        ({"pairs.txt": PAIRS[:-10]}, {}, "holds 3 pairs, but its first line promises 4"),
        ({"pairs.txt": PAIRS + "what"}, {}, "Line 6"),
        ({"funneled/Cy/Cy_0001.jpg": swatch(0)}, {}, "more than one copy"),
        ({}, {"order": "mixed"}, "mixing would part"),
    ],
)
def test_nothing_may_change_the_score(tmp_path, out, files, settings, words):
    with pytest.raises(prep.PrepError, match=words):
        build(write(tmp_path / "in", FACES | {"pairs.txt": PAIRS} | files), out, **settings)


IMAGES, SAME = [swatch(i) for i in range(46)], [i % 3 == 0 for i in range(23)]


def from_python_2():
    images = b"".join(b"T" + len(image).to_bytes(4, "little") + image for image in IMAGES)
    return b"\x80\x02](" + images + b"e](" + bytes(0x88 if same else 0x89 for same in SAME) + b"e\x86."


@pytest.mark.parametrize(
    "data",
    [from_python_2()]
    + [pickle.dumps((IMAGES, SAME), protocol) for protocol in (2, 4)]
    + [pickle.dumps(([np.frombuffer(i, np.uint8)[:, None].copy() for i in IMAGES], flags), protocol)
       for protocol, flags in ((2, np.array(SAME)), (4, list(np.array(SAME))), (5, np.array(SAME, np.int64)))],
    ids=range(6),
)  # fmt: skip
def test_verification_pickles(tmp_path, out, data):
    build(write(tmp_path / "in", {"lfw.bin": data}), out, shard_rows=20)
    folds = np.repeat(range(10), [3, 3, 3, 2, 2, 2, 2, 2, 2, 2])
    assert facts(out) == [(i, i // 2, SAME[i // 2], folds[i // 2]) for i in range(46)]


def test_nothing_in_a_pickle_runs(tmp_path, out):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(prep.PrepError, match=r"asks for \w+\.mkdir"):
        build(write(tmp_path / "in", {"lfw.bin": pickle.dumps(([Trap()] * 2, [True]))}), out)
    assert not (tmp_path / "ran").exists()


@settings(max_examples=80)
@given(st.integers(0, 10**6), st.integers(0, 255))
def test_a_damaged_pickle_gives_whole_pairs_or_a_clear_error(at, value):
    data = bytearray(pickle.dumps(([np.frombuffer(i, np.uint8) for i in IMAGES[:2]], [True]), 4))
    data[at % len(data)] = value
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(prep.PrepError):
        assert len(rows(build(write(f"{folder}/in", {"a.bin": bytes(data)}), f"{folder}/out"))) == 2


def test_real_verification_pairs(real, out):
    path = real / "recordio/small_lfw.bin"
    images, same = pickle.loads(path.read_bytes(), encoding="bytes")
    found = rows(build(path, out, width=96, height=112))
    assert [row["image"] for row in found] == [opened(bytes(image)).resize((96, 112)).tobytes() for image in images]
    assert [row["same"] for row in found[::2]] == list(same)
