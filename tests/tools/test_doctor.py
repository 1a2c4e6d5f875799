"""Each verdict, on a case built to have it by a wide margin."""

import time

import pytest
import torch

import prep
from prep.cli.main import main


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
