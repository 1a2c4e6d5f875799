"""An edit to the user's own code is noticed, and nothing else is taken for one."""

import runpy
import sys

import pytest
from support import ROOT, build, python, rows, write

import prep
from prep.kernels.user import fingerprint as module

SCRIPT = '''
import argparse, functools, numpy as np
import mine
SCALE, TABLE, KINDS = 2, np.arange(3), {"a", "b", "c"}
args, calls = argparse.Namespace(size=224, workers=66), 0
class Model:
    NAMES = ["p", "q"]
    def __init__(self): self.bias = 7
    def __call__(self, x): return x + self.bias + self.twice(x)
    @staticmethod
    def twice(x): return 2.0 * x
model = Model()
@functools.cache
def helper(x): return x + 1
def inner(data, gain, floor=0):
    """Words."""
    global calls
    calls += 1
    import late
    return {"x": [model(helper(v)) * SCALE * gain for v in TABLE], "k": KINDS, "f": np.sin(mine.f(args.size))}
def unused(): return 100
function, other = functools.partial(inner, gain=5), (lambda data: {"y": 10}, lambda data: {"y": 20}, dict(update=False))
'''
MODULES = {
    "mine.py": "LIMITS = {'low': 30}\ndef f(x): return x * LIMITS['low']\ndef g(): return 40",
    "late.py": "N = 50",
}


@pytest.fixture
def fingerprint(tmp_path, monkeypatch):
    def of(edit="|", script=SCRIPT, take=lambda scope: scope["function"]):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        write(folder, {name: text.replace(*edit.split("|")) for name, text in (MODULES | {"job.py": script}).items()})
        monkeypatch.syspath_prepend(folder)
        scope = {"__name__": "__main__", "__file__": str(folder / "job.py")}
        exec(compile((folder / "job.py").read_text(), scope["__file__"], "exec"), scope)
        found = module.reached_by(take(scope)).fingerprint
        sys.modules.pop("mine", None)
        return found

    return of


@pytest.mark.parametrize(
    "edit",
    [
        "= 2,|= 3,",
        "arange(3)|arange(4)",
        '"c"|"d"',
        "= 7|= 8",
        "x + self|x - self",
        "x + 1|x + 2",
        "floor=0|floor=1",
        "gain=5|gain=6",
        "sin|cos",
        "224|256",
        "2.0|3.0",
        '"q"|"r"',
        "30|31",
        "x * L|x + L",
        "50|51",
    ],
)
def test_any_edit_that_the_function_reaches_is_noticed(fingerprint, edit):
    assert fingerprint(edit) != fingerprint()


@pytest.mark.parametrize(
    "edit", ["Words|Others", "import mine|# Moved.\n\nimport mine", "x + 1|(x+1)", "100|101", "40|41", "66|67"]
)
def test_other_edits_change_nothing(fingerprint, edit):
    assert fingerprint(edit) == fingerprint()


def test_a_lambda_is_told_from_the_rest_of_its_line(fingerprint):
    edits = "|", "update=False|update=True", "20|21", "10|11"
    plain, *others = (fingerprint(edit, take=lambda scope: scope["other"][0]) for edit in edits)
    assert [own == plain for own in others] == [True, True, False]


def test_which_helper_is_repeated_and_an_arrays_type_are_noticed():
    def reaching(value):
        scope = {"__name__": "__main__"}
        exec(f"import numpy as np\nf, g = (lambda: 1), (lambda: 2)\nV = {value}\nfunction = lambda _: V", scope)
        return module.reached_by(scope["function"]).fingerprint

    assert reaching("[f, g, f]") != reaching("[f, g, g]")
    assert reaching("np.array([200], 'u1')") != reaching("np.array([-56], 'i1')")


def test_other_processes_agree(tmp_path, fingerprint):
    end = "\nfrom prep.kernels.user.fingerprint import reached_by; print(reached_by(function).fingerprint)"
    job = write(tmp_path / "own", MODULES | {"job.py": SCRIPT + end}) / "job.py"
    assert {python(job, env={"PYTHONHASHSEED": seed}).strip() for seed in "12"} == {fingerprint()}


def test_a_script_beside_the_package_is_the_users_own():
    assert not module._is_library_file(str(ROOT / "preprocess.py")) and module._is_library_file(runpy.__file__)


CACHE, calls = {}, 0


def remembering(data):
    global calls
    calls += 1
    return {"size": CACHE.setdefault(data, len(data))}


def test_a_second_run_in_one_process_is_the_same_job(tmp_path, out):
    source, seen = write(tmp_path / "in", {"a.dat": "abc"}), []
    for function in (remembering, lambda data: seen.append(1) or {"size": 1}):
        jobs = [
            prep.Job(input=source, output=out / function.__name__[1:4], kernel=prep.Custom(function), engine="local")
            for _ in "12"
        ]
        assert [prep.run(job).built for job in jobs] == [1, 0]
    with pytest.raises(prep.PrepError, match="was built with version=, but this job asks for version=2"):
        build(source, out / "eme", prep.Custom(remembering, version="2"))


INDIRECT = """
import functools, re
import mine
@functools.singledispatch
def kind(x): return 0
@kind.register
def _(x: bytes): return 60
HANDLERS = {}
HANDLERS["a"] = lambda: 70
def made(pattern): return lambda data: (pattern.match(data), kind(data), HANDLERS["a"](), getattr(mine, "g")())
function = made(re.compile("80"))
"""


@pytest.mark.parametrize("edit", ["60|61", "70|71", "80|81", "40|41"])
def test_code_that_is_reached_indirectly_is_seen(fingerprint, edit):
    assert fingerprint(edit, INDIRECT) != fingerprint(script=INDIRECT)


SETTINGS = """
import threading
SCALE, TABLE, LOCK, LATE = 1, {}, threading.Lock(), None
class Config: size = 1
class Options:
    def __init__(self): self.gain = 1
options = Options()
def set_up(value):
    global LATE
    LATE = value
def values():
    with LOCK:
        return [SCALE, TABLE.get("a", 1), LATE, Config.size, options.gain]
"""
SETTING = """
import sys, prep, settings
settings.SCALE, settings.TABLE["a"], settings.Config.size, settings.options.gain = 2, 3, 5, 6
settings.set_up(int(sys.argv[3]))
def row(data):
    if not data:
        sys.exit(0)
    return {"values": str(settings.values())}
prep.run(prep.Job(input=sys.argv[1], output=sys.argv[2], kernel=prep.Custom(row)))
"""


def test_what_the_script_sets_in_a_module_reaches_the_workers_and_the_hash(tmp_path, out):
    job = write(tmp_path, {"settings.py": SETTINGS, "job.py": SETTING, "in/a.dat": "a", "bad/a.dat": ""}) / "job.py"
    python(job, tmp_path / "in", out, 4)
    assert rows(out)[0]["values"] == "[2, 3, 4, 5, 6]"
    assert "was built with function=row@" in python(job, tmp_path / "in", out, 7, code=1)
    said = python(job, tmp_path / "bad", tmp_path / "other", 4, code=1)
    assert "Can't use a.dat" in said and 'job.py", line 7, in row\n    sys.exit(0)' in said
