"""Lightning, Accelerate and Trainer, with the real libraries: a resumed run is the rest of an unbroken one."""

import json
from pathlib import Path

import pytest
from support import SMALL, build, python

import prep

HERE = Path(__file__).parent
ONE_THREAD = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
TWO_RANKS = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", 2]


@pytest.fixture(scope="module")
def data(faces, tmp_path_factory):
    return build(faces, tmp_path_factory.mktemp("faces"), **SMALL)


def results(folder, rank):
    return {path.name.partition(".")[0]: json.loads(path.read_text()) for path in folder.glob(f"*.{rank}.json")}


@pytest.mark.parametrize("ranks", [1, 2])
def test_lightning(data, tmp_path, ranks):
    python(*TWO_RANKS * (ranks - 1), HERE / "under_lightning.py", data, tmp_path, ranks, env=ONE_THREAD)
    for rank in range(ranks):
        runs = results(tmp_path, rank)
        whole = runs.pop("whole")
        assert len(whole["seen"]) == 12 and whole["seen"][0][1] != whole["seen"][4][1] and whole["scored"] == 3 * 13
        assert len(runs) == 11
        for name, run in runs.items():
            done = {"reloading": 0, "epoch0": 4, "epoch1": 8, "step1": 1, "step4": 4, "step6": 6}[name.split()[0]]
            assert (name, run["seen"], run["weights"]) == (name, whole["seen"][done:], whole["weights"])


def test_accelerate_and_trainer(data, tmp_path):
    python(*TWO_RANKS, HERE / "under_hugging_face.py", data, tmp_path, env=ONE_THREAD)
    for rank in range(2):
        runs = results(tmp_path, rank)
        assert runs["accelerate"]["scored"] == sorted(prep.Dataset(data).column("label")[:13].tolist())
        assert runs["trainer"]["scored"] == 13 and runs["trainer"]["seen"] == runs["accelerate"]["seen"]
        assert len(runs) == 8 and len(runs["trainer"]["seen"]) == 12
        for name, run in runs.items():
            framework, _, way = name.partition(" ")
            whole, done = runs[framework], int(way) if way.isdigit() else 6 * bool(way)
            assert (name, run["seen"], run["weights"]) == (name, whole["seen"][done:], whole["weights"])
