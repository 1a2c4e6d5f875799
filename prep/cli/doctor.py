"""`prep doctor`."""

import os
import shutil
import sys
from collections.abc import Iterator

from prep.errors import PrepError
from prep.format.manifest import read_splits
from prep.load.read.cache import Cache
from prep.load.read.shard_reader import ShardReader
from prep.machine import usable_cpus, usable_memory
from prep.storage import FIRST_CONTACT, names_a_store, open_folder
from prep.storage.clouds import cloud_of
from prep.tools import frameworks
from prep.tools.stages import measure_stages
from prep.words import printable, size_in_words, time_in_words

Check = tuple[str, bool | None, str]
"""What was checked, whether it is well or None if that can't be told, and the finding."""

_STAGES = {"read": "reading", "decode": "decoding", "copy": "copying"}
_MARKS = {True: "ok", False: "FIX", None: "?"}


def doctor(output: str | None = None, /, cpu: bool = False) -> None:
    """Check this machine for training, and how fast it can feed a data set. To try your own step, see prep.doctor.

    It exits with 1 if it finds something to fix.

    Args:
        output: A data set or a folder of splits, local or in a bucket.
        cpu: Training on the CPU is meant, so look for no GPU.
    """
    seen = [] if cpu else list(map(frameworks.gpus_of, frameworks.installed()))
    checks = [*([] if cpu else _gpus(seen)), *_machine(), *_buckets(output)]
    for name, well, finding in checks:
        print(printable(f"{_MARKS[well]:<4} {name:<9} {finding}"))
    if output:
        folder = open_folder(output, FIRST_CONTACT)
        for uri in [f"{folder.uri}/{split}" for split in read_splits(folder)] or [output]:
            _feeding(ShardReader(uri, None, None, None), any(own.names for own in seen if own.framework == "torch"))
    if any(well is False for _, well, _ in checks):
        sys.exit(1)


def _gpus(seen: list[frameworks.Gpus]) -> Iterator[Check]:
    """One framework that sees a GPU is enough, since the others may only have come with some package."""
    if not seen:
        yield "GPU", None, "can't tell, since none of torch, TensorFlow and JAX is installed"
    for framework, names, cause in seen:
        if names:
            yield "GPU", True, f"{framework} sees {', '.join(names)}"
        else:
            yield (
                "GPU",
                None if any(own.names for own in seen) else False,
                f"{framework} can't use one, because {cause}.",
            )


def _machine() -> Iterator[Check]:
    cpus, memory = usable_cpus(), usable_memory()
    yield "cores", cpus > 1, f"{cpus}" + (". Decoding and the training loop will take turns." if cpus == 1 else "")
    yield "memory", memory > 2e9, f"{size_in_words(memory)} free. A loader takes up to 1 GB for each rank."
    if os.path.isdir("/dev/shm"):
        room = shutil.disk_usage("/dev/shm").free
        remedy = ". prep.Loader does without, but Ray, NCCL and torch's DataLoader need more: docker run --shm-size 8g."
        yield "/dev/shm", room > 1e9, f"{size_in_words(room)} free" + ("" if room > 1e9 else remedy)
    try:
        cache = Cache.open()
        remedy = ". Read-ahead needs 1 GB: set PREP_CACHE_DIR or PREP_CACHE_GB." if cache.limit < 1e9 else ""
        yield "cache", not remedy, f"up to {size_in_words(cache.limit)} in {cache.folder}{remedy}"
    except PrepError as error:
        yield "cache", False, str(error)


def _buckets(output: str | None) -> Iterator[Check]:
    places = (output, os.environ.get("PREP_INPUT"), os.environ.get("PREP_OUTPUT"))
    folders = [open_folder(uri, FIRST_CONTACT) for uri in dict.fromkeys(places) if uri and names_a_store(uri)]
    if not folders:
        yield "storage", True, "not tried: neither the data set, $PREP_INPUT nor $PREP_OUTPUT is in an object store"
    for folder in folders:
        try:
            yield (
                cloud_of(folder.uri).name,
                True,
                f"can list {folder.uri}" + (", which is empty" if not folder.peek() else ""),
            )
        except PrepError as error:
            yield cloud_of(folder.uri).name, False, str(error)


def _feeding(stored: ShardReader, gpu: bool) -> None:
    to_gpu = None
    if gpu:
        from prep.load.adapters.device import copy_bytes_per_second

        to_gpu = copy_bytes_per_second()
    stages = measure_stages(stored, to_gpu=to_gpu)
    rates, slowest = stages.rates, stages.slowest
    notes = {
        "read": f"{size_in_words(stages.read_bytes_per_second)}/s",
        "copy": "to the GPU" if gpu else "within memory",
    }
    print(printable("", stored.folder.uri))
    for stage in _STAGES:
        print(
            f"  {stage:<7}"
            + (f"{rates[stage]:>12,.0f} rows/s  {notes.get(stage, '')}" if stage in rates else "  nothing to decode")
        )
    epoch = time_in_words(stored.manifest.rows / rates[slowest])
    print(f"The slowest stage is {_STAGES[slowest]}: at most {rates[slowest]:,.0f} rows a second, or {epoch} an epoch.")
