import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from tqdm import tqdm

from prep.prepare.execute.signals import ctrl_c_held
from prep.prepare.progress import say


@pytest.fixture(autouse=True)
def usual_handler():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def test_the_first_ctrl_c_waits_and_the_second_does_not():
    survived = []
    with pytest.raises(KeyboardInterrupt), ctrl_c_held():
        for press in range(2):
            signal.raise_signal(signal.SIGINT)
            survived.append(press)
    assert survived == [0]


def test_it_works_outside_the_main_thread():
    with ThreadPoolExecutor() as pool:
        assert pool.submit(ctrl_c_held()(lambda: 1)).result() == 1


def test_ctrl_c_during_the_first_line_stays_a_ctrl_c(monkeypatch):
    monkeypatch.delattr(tqdm, "_lock", raising=False)
    monkeypatch.setattr("tqdm.std.TqdmDefaultWriteLock", lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        say("hello")
