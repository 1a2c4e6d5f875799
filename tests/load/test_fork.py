"""Forking a process that is reading batches. Each case has a process of its own."""

from support import SMALL, build, python

_START = """
import os, signal, sys, prep

signal.alarm(60)
batches = prep.Dataset(sys.argv[1]).batches(16, shuffle=True, workers=1)
going = iter(batches)
"""

_OWN_COPIES = """
first, last = next(going)["image"], list(going)[-1]["image"]
wanted = first.copy()
listen, tell = os.pipe()
if not os.fork():
    os.read(listen, 1)
    print("child", (first == wanted).all(), flush=True)
    last[:] = 0
    os._exit(0)
first[:] = 1
wanted = last.copy()
os.write(tell, b".")
os.wait()
print("parent", (last == wanted).all())
"""

_GOING_ON = """
next(going)
if not os.fork():
    signal.alarm(60)
    try:
        list(going)
    except prep.PrepError as error:
        print(error, sum(len(batch["image"]) for batch in batches), flush=True)
    os._exit(0)
os.wait()
print("parent", len(list(going)))
"""


def test_parent_and_child_each_have_their_own_batches(faces, out):
    said = python("-c", _START + _OWN_COPIES, build(faces, out, encoding="jpeg", **SMALL))
    assert "child True\nparent True" in said


def test_a_child_is_told_to_start_its_own_pass_and_the_parent_goes_on(faces, out):
    said = python("-c", _START + _GOING_ON, build(faces, out, encoding="jpeg", **SMALL))
    assert "Iterate the loader again there. 224\nparent 14" in said


_WITHOUT_MEMFD = """
import os, threading
from prep.load.pipeline.shared_memory import SharedMemory

vars(os).pop("memfd_create", None)
local = threading.local()
local.memory = SharedMemory()
path = local.memory.path
(forking := threading.Thread(target=lambda: os.wait() if os.fork() else os._exit(0))).start()
forking.join()
print("kept", os.path.exists(path))
del local.memory
print("removed", not os.path.exists(path))
"""


def test_without_memfd_a_child_leaves_the_parents_shared_file_alone():
    assert "kept True\nremoved True" in python("-c", _WITHOUT_MEMFD)
