"""Each verdict, on a case built to have it by a wide margin."""

import time

import pytest
import torch
from support import WITHOUT_TORCH, build, python, swatch, write

import prep
from prep.cli.main import main

pytestmark = pytest.mark.slow


def slow_step(batch):
    torch.mm(batch["image"].flatten(1), batch["image"].flatten(1).T)
    time.sleep(0.01 * len(batch["label"]))


def doctor(step, data, **options):
    return prep.doctor(
        step, data, **{"batch_sizes": [4, 8], "seconds": 0.2, "expect_gpu": False, "workers": 0} | options
    )


@pytest.fixture
def throttled(prepared, s3, proxy):
    uri = s3.upload(prepared, "d")
    proxy.fault = lambda _, path, __: time.sleep(0.4 * (".parquet" in path))
    return uri


def test_a_slow_step_is_bound_by_compute(prepared, capsys):
    diagnosis = doctor(slow_step, prepared)
    assert diagnosis.finding == "bound by compute" and [trial.batch_size for trial in diagnosis.trials] == [4, 8]
    assert all(
        trial.samples_per_second < 100 and trial.peak_bytes and trial.epoch_hours > 2.4 / 3600
        for trial in diagnosis.trials
    )
    said = capsys.readouterr().out
    assert "weights are changed" in said and said.endswith(diagnosis.verdict + "\n")


def test_throttled_storage_is_bound_by_data_though_read_ahead_hides_it(throttled):
    diagnosis = doctor(lambda batch: time.sleep(0.001), throttled, batch_sizes=[32])
    assert diagnosis.finding == "bound by data" and "reading is the slowest" in diagnosis.verdict


def test_a_step_on_the_cpu_is_not_on_the_gpu_at_all(prepared):
    assert doctor(slow_step, prepared, expect_gpu=True, device="cpu").finding == "not on the GPU at all"


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_on_a_gpu_it_sees_where_the_step_computes(prepared):
    assert doctor(slow_step, prepared, expect_gpu=True).finding == "bound by compute"
    on_the_cpu = doctor(
        lambda batch: slow_step({name: t.cpu() for name, t in batch.items()}), prepared, expect_gpu=True
    )
    assert "move the model" in on_the_cpu.verdict


def test_it_recovers_from_running_out_of_memory_but_hides_no_bug(prepared):
    def greedy(batch):
        torch.empty(2**60 if len(batch["label"]) > 8 else 1, dtype=torch.uint8, device=batch["label"].device)

    diagnosis = doctor(greedy, prepared, batch_sizes=[4, 8, 16, 32])
    assert (len(diagnosis.trials), diagnosis.out_of_memory_at) == (2, 16)
    with pytest.raises(RuntimeError, match="shape"):
        doctor(lambda batch: batch["image"].view(7), prepared)


def test_the_command_checks_the_machine_and_names_the_slowest_stage(throttled, capsys, monkeypatch):
    monkeypatch.setenv("PREP_INPUT", "s3://no-such-bucket")
    with pytest.raises(SystemExit, match="1"):
        main(["doctor", throttled])
    said = capsys.readouterr().out
    assert all(f" {name} " in said for name in ("GPU", "cores", "memory", "cache"))
    assert f"can list {throttled}" in said and "NoSuchBucket" in said and "The slowest stage is reading" in said
    assert ("FIX  GPU" in said) != torch.cuda.is_available()


def test_a_compiled_step_stays_compiled(prepared):
    runs = []

    def backend(graph, inputs):
        return lambda *values: (runs.append(1), graph(*values))[1]

    step = torch.compile(lambda batch: batch["image"].square().sum(), backend=backend)
    assert doctor(step, prepared, expect_gpu=True, device="cpu").finding == "not on the GPU at all"
    runs.clear()
    step(next(iter(prep.Loader(prepared, 4, workers=0))))
    assert runs


@pytest.fixture
def splits(tmp_path, out):
    return build(
        write(tmp_path / "in", {f"{s}/{n % 2}/{n}.png": swatch(n) for s in ("test", "train") for n in range(16)}), out
    )


def test_it_takes_a_folder_of_splits(splits, capsys, monkeypatch):
    assert doctor(slow_step, splits).trials and "Trying the split train." in capsys.readouterr().out
    monkeypatch.setattr("prep.cli.doctor._machine", list)
    main(["doctor", str(splits), "--cpu"])
    assert capsys.readouterr().out.count("The slowest stage") == 2


def test_it_takes_any_loader_and_puts_its_own_back(prepared):
    loader, options = prep.Loader(prepared, 6, workers=0), {"seconds": 0.1, "expect_gpu": False}
    state = loader.state_dict()
    assert [trial.batch_size for trial in prep.doctor(slow_step, loader, **options).trials] == [6]
    assert loader.state_dict() == state

    def slow():
        while True:
            time.sleep(0.02)
            yield torch.zeros(5, 3), torch.zeros(5)

    verdict = prep.doctor(lambda pair: pair[0].sum(), slow(), **options).verdict
    assert "bound by data: at batch 5" in verdict and "can't tell which stage" in verdict
    stock = torch.utils.data.DataLoader(prep.Dataset(prepared), 8)
    assert prep.doctor(lambda _: time.sleep(0.05), stock, **options).trials[0].epoch_hours > 1 / 3600
    with pytest.raises(prep.PrepError, match="tried as it is"):
        prep.doctor(slow_step, stock, flip=True)


WITHOUT_FRAMEWORKS = """
import sys, time
import prep
from prep.cli.main import main
prep.doctor(lambda batch: time.sleep(0.01), sys.argv[1], batch_sizes=[4], seconds=0.1, workers=0)
try:
    main(["doctor"])
except SystemExit:
    pass
"""


def test_without_a_framework_it_says_that_it_cannot_tell(prepared):
    said = python("-c", WITHOUT_TORCH + WITHOUT_FRAMEWORKS, prepared)
    assert "can't tell whether the step runs on a GPU" in said and "?    GPU       can't tell" in said
    assert "not on the GPU" not in said and "Install" not in said


def test_groups_are_tried_at_their_own_batch_size(prepared):
    found = prep.doctor(slow_step, prepared, sample=prep.Groups(3, 4), seconds=0.1, workers=0)
    assert [trial.batch_size for trial in found.trials] == [12]
    with pytest.raises(prep.PrepError, match="takes your step"):
        prep.doctor(prepared, slow_step)
