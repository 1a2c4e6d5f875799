"""The user's function or class: any source, fields by name, any number of rows, batches, and transforms of images."""

import gzip
import json
import os
import threading
from collections import Counter
from compression import zstd
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from layouts import as_parquet, as_tar, as_zip, json_lines
from PIL import Image, ImageOps
from scenes import coco, number_of, scene, segmented
from support import build, by_key, by_name, encoded, noise, rows, shards, stored, write
from tf_writer import tfrecord

import prep

TEXTS = [" ".join(f"w{n}x{at}" for at in range(n % 4)) + "." for n in range(40)]
TABLE = [{"text": text, "label": "ab"[n % 2], "size": n} for n, text in enumerate(TEXTS)]
LINES = json_lines(TABLE)
CSV = "text,label,size\n" + "".join(f"{row['text']},{row['label']},{row['size']}\n" for row in TABLE)
TABLES = {
    "t.jsonl": LINES,
    "t.ndjson": "\ufeff" + LINES.replace("\n", "\r\n \r\n"),
    "t.jsonl.gz": gzip.compress(LINES.encode()),
    "t.jsonl.zst": zstd.compress(LINES.encode()),
    "t.json": json.dumps(TABLE),
    "t.csv": CSV,
    "T.CSV": ("Corpus of 2020\n\n" + CSV.replace(",", ";").replace("text", "Text") + ";;\n").encode("utf-16"),
    "t.tsv": CSV.replace(",", "\t"),
    "t.parquet": as_parquet(**{name: [row[name] for row in TABLE] for name in TABLE[0]}),
}


def echo(text, key, label, size):
    return {"seen": f"{text}|{label}|{size + 1}", "own_key": key}


def words(text, size=0):
    for word in text.removesuffix(".").split():
        yield {"word": word, "twice": 2 * size}


WORDS = Counter(word for text in TEXTS for word in text.removesuffix(".").split())


@pytest.fixture(params=["driver", "tasks"])
def either(request, monkeypatch):
    """With tasks, the input counts as large, and files are shared among them."""
    if request.param == "tasks":
        monkeypatch.setattr("prep.prepare.plan.survey.SMALL_BYTES", 0)
        monkeypatch.setattr("prep.prepare.plan.survey._LEAST_LARGE", 100)
        monkeypatch.setattr("prep.prepare.plan.assign_shards._LEAST_BYTES", 300)


@pytest.mark.parametrize("name", TABLES)
def test_a_tables_rows_are_samples_with_fields_by_name(tmp_path, out, name, either):
    source = write(tmp_path / "in", {name: TABLES[name], "README.md": "Words."})
    found = sorted(by_name(build(source, out, prep.Custom(echo, column="text"))), key=lambda row: row["size"])
    assert [row["seen"] for row in found] == [f"{row['text']}|{row['label']}|{row['size'] + 1}" for row in TABLE]
    assert [row["label"] for row in found] == [[row["label"]] for row in TABLE] and "text" not in found[0]
    assert all(row["own_key"] == row["key"] for row in found) and prep.verify(out)
    assert len(rows(build(source / name, tmp_path / "alone", prep.Custom(echo, column="text")))) == 40


def test_columns_of_numbers_and_further_files_arrive_as_arrays_and_bytes(tmp_path):
    numbers = [[1, 2], [3, 4, 5]]
    files = {
        "t.jsonl": json_lines({"x": own} for own in numbers),
        "t.parquet": as_parquet(x=numbers),
        "t.tfrecord": tfrecord([{"x": own, "y": b"y"} for own in numbers]),
    }
    for name, data in files.items():
        out = build(
            write(tmp_path / name, {name: data}),
            tmp_path / f"{name}-out",
            prep.Custom(lambda x: {"sum": x.sum()}, column="x"),
        )
        assert sorted(row["sum"] for row in rows(out)) == [3, 12]
    source = write(tmp_path / "two", {"t.parquet": as_parquet(sound=[b"a", b"b"], picture=[b"c", b"d"])})
    out = build(source, tmp_path / "out", prep.Custom(lambda sound, picture: {"both": sound + picture}, column="sound"))
    assert sorted(row["both"] for row in rows(out)) == [b"ac", b"bd"]


@settings(max_examples=40)
@given(
    st.lists(
        st.one_of(
            st.text().map(lambda own: json.dumps({"text": own}).encode()),
            st.binary(max_size=9),
            st.sampled_from([b"", b" \r", b"[1]", b'{"a": NaN}']),
        )
    ),
    st.integers(3, 40),
)
def test_any_lines_are_read_as_pythons_own_parser_reads_them(tmp_path_factory, lines, block):
    lines = b"\n".join([b'{"text": "first"}', *lines]).split(b"\n")
    folder, expected, bad = tmp_path_factory.mktemp("lines"), {}, 0
    for number, line in enumerate(lines, 1):
        try:
            expected[f"t.jsonl#{number}"] = json.loads(line)["text"]
        except ValueError, TypeError, KeyError:
            bad += bool(line.strip())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("prep.sources.formats.json_lines._BLOCK", 18 + block)
        source = write(folder / "in", {"t.jsonl": b"\n".join(lines)})
        out = build(source, folder / "out", prep.Custom(lambda text: {"same": text}, column="text"), max_rejects=1)
    assert by_key(out, "same") == expected and sum(prep.Dataset(out).manifest.rejects.values()) == bad


def test_a_field_that_only_late_lines_have_is_kept(tmp_path, out, either):
    lines = json_lines({"text": f"t{n}"} | ({"extra": "late"} if n == 2777 else {}) for n in range(3000))
    build(write(tmp_path / "in", {"t.jsonl": lines}), out, prep.Custom(lambda text: {"n": len(text)}, column="text"))
    assert Counter(by_key(out, "extra").values()) == {"": 2999, "late": 1}


def test_no_container_is_a_sample_unless_its_suffix_is_named(tmp_path):
    members = {"1.wav": b"a", "2.wav": b"bb"}
    files = {
        "a.tar": as_tar(members),
        "a.tgz": as_tar({"inner.tar": as_tar(members)}, "gz"),
        "a.zip": as_zip(members),
        "a.parquet": as_parquet(image=list(members.values())),
        "a.tfrecord": tfrecord([{"sound": own} for own in members.values()]),
    }
    for name, data in files.items():
        source, size = write(tmp_path / name, {name: data}), lambda data: {"size": len(data)}
        assert sorted(by_key(build(source, tmp_path / f"{name}-1", prep.Custom(size)), "size").values()) == [1, 2]
        assert by_key(build(source, tmp_path / f"{name}-2", prep.Custom(size, name[1:])), "size") == {name: len(data)}


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (
            prep.Custom(lambda text, sise: {}, column="text"),
            "parameter sise, but the samples have only key, label, size",
        ),
        (prep.Custom(lambda text: {}), "with the columns text, label, size. Pass column="),
        (prep.Custom(lambda text: {}, column="body"), "column is 'body', but .* has only text, label, size"),
        (prep.Custom(lambda text: [{"a": 1}], column="text"), "To give several rows, yield each"),
        (prep.Custom(lambda text: {"a": 1, "key": "k"}, column="text"), "can't change the key"),
        (prep.Custom(lambda texts: {"a": [1]}, column="text", batch_size=4), "an entry for each of the batch's 4"),
        (prep.Custom(lambda texts: (yield {"a": 1}), column="text", batch_size=4), "Take key as a parameter"),
        (prep.Custom(lambda text: {"a": os.urandom(8)}, column="text"), "pass deterministic=False"),
        (prep.Custom(lambda text: (yield from ()), column="text"), "gave no row"),
        (prep.Custom(lambda text: (yield from iter(lambda: {"a": bytes(1 << 24)}, 0)), column="text"), "over 512 MB"),
        (prep.Custom(lambda text: {"a": [1], "a_shape": 1}, column="text"), "gives a_shape, which loaders add"),
        (prep.Custom(lambda text: {"a": None}, column="text"), r"Can't use t\.jsonl#1: your function's a is None"),
        (prep.Custom(lambda texts: {"a": texts, "key": texts}, column="text", batch_size=4), "can't change the key"),
        (prep.Custom(Counter, column="text"), "needs a __call__ method"),
    ],
)
@pytest.mark.parametrize("dry_run", [False, True])
def test_what_cannot_work_stops_the_job_before_it_writes(tmp_path, out, kernel, message, dry_run):
    with pytest.raises(prep.PrepError, match=message):
        build(write(tmp_path / "in", {"t.jsonl": LINES}), out, kernel, dry_run=dry_run)
    assert not shards(out)


def test_what_cannot_be_sent_is_named_in_a_dry_run(tmp_path, out):
    class Holder:
        def __init__(self):
            self.lock = threading.Lock()

        def __call__(self, data):
            return {"held": self.lock.locked()}

    model, source = Holder(), write(tmp_path / "in", {"a.dat": "a"})
    with pytest.raises(prep.PrepError, match=r"it uses model\.lock, and .* pass that class"):
        build(source, out, prep.Custom(lambda data: model(data)), dry_run=True)
    assert rows(build(source, out, prep.Custom(Holder), engine="pool"))[0]["held"] == 0


@pytest.mark.parametrize("order", ["mixed", "source"])
def test_a_function_may_yield_any_number_of_rows(tmp_path, out, order, either):
    source = write(tmp_path / "in", {"t.jsonl": LINES})
    result = prep.run(
        prep.Job(
            input=source,
            output=out,
            kernel=prep.Custom(words, column="text"),
            engine="local",
            order=order,
            shard_rows=16,
            max_rejects=0,
        )
    )
    found, manifest = rows(out), prep.Dataset(out).manifest
    assert Counter(row["word"] for row in found) == WORDS and [own.rows for own in manifest.shards] == [16, 16, 16, 12]
    assert all(row["key"] == "t.jsonl#{}#{}".format(row["size"] + 1, row["word"][-1]) for row in found)
    assert (manifest.samples, manifest.rejects, result.rejected) == (40, {"no rows": 10}, 0) and prep.verify(out)
    assert ([row["word"] for row in found] == list(WORDS)) == (order == "source")


@pytest.mark.parametrize("order", ["mixed", "source"])
def test_shards_stay_near_their_size_however_samples_differ(tmp_path, out, order, monkeypatch):
    def blocks(data):
        yield from ({"block": noise(1000, seed=n)} for n in range(int(data)))

    monkeypatch.setattr("prep.prepare.plan.assign_shards._LEAST_BYTES", 100_000)
    source = write(tmp_path / "in", {f"{n:02}.dat": str(400 if n > 17 else 1) for n in range(20)})
    sizes = [path.stat().st_size for path in shards(build(source, out, prep.Custom(blocks), order=order))]
    assert len(sizes) == 8 and max(sizes) < 1.2 * min(sizes)


def test_an_update_of_tables_whose_rows_yield_equals_a_fresh_build(tmp_path, out, either):
    kernel, source = prep.Custom(words, column="text"), tmp_path / "in"
    files = {f"part-{n}.jsonl": json_lines(TABLE[10 * n :][:10]) for n in range(4)}
    build(write(source, dict(list(files.items())[:3])), out, kernel, shard_rows=16)
    (source / "part-0.jsonl").unlink()
    write(source, {"part-1.jsonl": json_lines(TABLE[11:19]), "part-3.jsonl": files["part-3.jsonl"]})
    for _ in range(2):
        build(source, out, kernel, shard_rows=16, update=True, max_removed=1)
    data, fresh = prep.Dataset(out), build(source, tmp_path / "fresh", kernel)
    assert by_name(out) == by_name(fresh) and data.version == 2 and prep.verify(out)
    assert (data.manifest.samples, data.manifest.rejects) == (28, prep.Dataset(fresh).manifest.rejects)


@pytest.mark.parametrize("yields", [False, True])
def test_an_update_follows_a_column_that_the_function_replaces(tmp_path, out, yields):
    def one(data, note):
        return {"note": note.upper() + data.decode(), "label": note[0]}

    def many(data, note):
        yield from [one(data, note)] * len(note)

    def table(*notes):
        return {"list.csv": "path,note\n" + "".join(f"{n}.dat,{own}\n" for n, own in enumerate(notes))}

    source = write(tmp_path / "in", {f"{n}.dat": str(n) for n in range(5)} | table("mx", "n", "mx", "n"))
    kernel, settings = prep.Custom(many if yields else one, ".dat"), {"table": "list.csv", "label_column": ()}
    assert prep.Dataset(build(source, out, kernel, **settings)).classes == ["m", "n"]
    write(source, table("mx", "a", "mx", "n", "n"))
    result = prep.run(prep.Job(input=source, output=out, kernel=kernel, engine="local", update=True, **settings))
    assert any("2 to convert" in line for line in result.messages) and prep.Dataset(out).classes == ["m", "n", "a"]
    assert by_name(out) == by_name(build(source, tmp_path / "fresh", kernel, **settings)) and prep.verify(out)
    shards(out)[0].unlink()
    assert by_name(build(source, out, kernel, update=True, **settings)) == by_name(tmp_path / "fresh")
    assert prep.Dataset(build(source, out, kernel, update=True, **settings)).version == 3


def test_text_labels_make_one_class_list_for_all_splits(tmp_path, out, either):
    files = {"train.jsonl": json_lines(TABLE[:30]), "val.jsonl": json_lines(TABLE[30:33])}
    kernel = prep.Custom(lambda text, label, size: {"n": size, "label": f"{label}{size // 4}"}, column="text")
    build(write(tmp_path / "in", files), out, kernel)
    expected = [f"{row['label']}{row['size'] // 4}" for row in TABLE[:33]]
    found = sorted((row["n"], *row["label"]) for split in ("train", "val") for row in by_name(out / split))
    assert found == list(enumerate(expected)) and prep.verify(out)
    assert prep.Dataset(out / "train").classes == prep.Dataset(out / "val").classes == sorted(set(expected))
    before = stored(out)
    shards(out / "val")[0].unlink()
    assert stored(build(tmp_path / "in", out, kernel)) == before


class Model:
    def __init__(self, log):
        with open(log, "a") as file:
            print(os.getpid(), file=file)

    def __call__(self, images, key, label):
        if "id_3/60.jpg" in key:
            raise prep.Reject("unwanted")
        means = torch.from_numpy(images).double().mean((1, 2)).requires_grad_()
        return {"means": means, "name": label, "together": [" ".join(key)] * len(key)}


def test_a_class_is_opened_once_in_each_worker_and_gets_the_same_batches_on_any_engine(faces, tmp_path):
    source = build(faces, tmp_path / "faces", width=8, height=8, shard_rows=100)
    images = {row["key"]: row for row in prep.Dataset(source)}
    kernel = prep.Custom(partial(Model, log := tmp_path / "log"), batch_size=7)
    local = stored(build(source, tmp_path / "local", kernel))
    assert stored(build(source, tmp_path / "pool", kernel, engine="pool")) == local
    assert max(Counter(log.read_text().split()).values()) == 1
    data = prep.Dataset(tmp_path / "pool")
    assert (
        len(data) == 239 and data.manifest.rejects == {"unwanted": 1} and data.classes == prep.Dataset(source).classes
    )
    for row in data:
        assert np.allclose(row["means"], images[row["key"]]["image"].mean((0, 1)))
        assert row["name"] == data.classes[row["label"]] == row["key"].partition("/")[0]
    assert Counter(len(own.split()) for own in data.column("together")).most_common(1)[0][0] == 7


def test_the_sample_that_fails_a_batch_is_named(tmp_path, out):
    source = write(tmp_path / "in", {f"{n:03}.dat": str(n - 99) for n in range(100)})
    with pytest.raises(prep.PrepError, match=r"(?s)^Can't use 099\.dat: your function failed.*ZeroDivisionError"):
        build(source, out, prep.Custom(lambda each: {"inverse": [1 / int(own) for own in each]}, batch_size=8))


def test_a_prepared_set_keeps_its_splits_and_follows_updates(tmp_path, out):
    files = {f"{split}/{name}": own for split in ("train", "val") for name, own in segmented(range(6)).items()}
    source = build(write(tmp_path / "in", files), tmp_path / "scenes", shard_rows=2)
    kernel = prep.Custom(
        lambda image, mask, source_width: {"sums": np.array([image.sum(), mask.sum(), source_width], "i8")}
    )

    def check():
        for split in ("train", "val"):
            expected = {
                r["key"]: [r["image"].sum(), r["mask"].sum(), r["source_width"]] for r in prep.Dataset(source / split)
            }
            assert {row["key"]: row["sums"].tolist() for row in prep.Dataset(out / split)} == expected

    build(source, out, kernel)
    check()
    build(tmp_path / "in", source, update=True, shard_rows=2, exclude="train/*/3.*")
    build(source, out, kernel, update=True)
    check()
    with open(shards(source / "val")[0], "r+b") as file:
        file.seek(200)
        file.write(b"damage")
    with pytest.raises(prep.PrepError, match="fails its checksum"):
        build(source, tmp_path / "other", kernel)


def test_a_missing_gpu_is_an_error(tmp_path, out, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    source, kernel = write(tmp_path / "in", {"a.dat": "a"}), prep.Custom(lambda data: {"a": 1}, gpus=1)
    for options in ({"engine": "auto"}, {"engine": "local"}, {"dry_run": True}):
        with pytest.raises(prep.PrepError, match="gpus is 1, but this machine has no GPU"):
            build(source, out, kernel, **options)


def test_results_that_do_not_repeat_resume_with_every_sample_once(tmp_path, out, monkeypatch):
    def drawn(data):
        yield from ({"noise": os.urandom(np.random.default_rng().integers(9, 9999)), "n": int(data)} for _ in "12")

    monkeypatch.setattr("prep.prepare.plan.assign_shards.SHARD_BYTES", 30_000)
    source, kernel = (
        write(tmp_path / "in", {f"{n}.dat": str(n) for n in range(640)}),
        prep.Custom(drawn, deterministic=False),
    )
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("prep.prepare.produce.merge", lambda *_: 1 / 0)
        build(source, out, kernel)
    for path in sorted(out.rglob("piece-*.bin"))[::2]:
        path.unlink()
    assert Counter(row["n"] for row in rows(build(source, out, kernel))) == dict.fromkeys(range(640), 2)
    shards(out)[0].unlink()
    with pytest.raises(prep.PrepError, match="Pass --update"):
        build(source, out, kernel)


def test_a_reject_in_a_batch_that_yields_leaves_the_others_together(tmp_path, out):
    def together(texts, key):
        if "bad" in texts:
            raise prep.Reject("bad")
        yield {"key": key[0], "joined": "".join(texts)}

    source = write(tmp_path / "in", {"t.jsonl": "".join(f'{{"text": "{own}"}}\n' for own in ("a", "bad", "b", "c"))})
    data = prep.Dataset(build(source, out, prep.Custom(together, column="text", batch_size=4)))
    assert data.column("joined").tolist() == ["abc"] and data.manifest.rejects["bad"] == 1


def test_the_dry_run_counts_what_batches_yield(tmp_path, out):
    def blocks(texts, key):
        yield from ({"key": own, "block": noise(500, seed=n)} for own in key for n in range(3))

    job = {"input": write(tmp_path / "in", {"t.jsonl": LINES * 20}), "output": out, "engine": "local"}
    kernel = prep.Custom(blocks, column="text", batch_size=16)
    (guess,) = prep.run(prep.Job(kernel=kernel, dry_run=True, **job)).estimates.values()
    assert guess.bytes == pytest.approx(prep.run(prep.Job(kernel=kernel, **job)).manifests[str(out)].bytes, rel=0.1)


def test_a_transform_runs_before_resizing_and_may_add_and_change_columns(tmp_path, out):
    class Mirror:
        def __call__(self, sample):
            if sample["turns"] == 3:
                raise prep.Reject("three")
            sample["image"][0] = 0
            image = np.rot90(sample["image"], sample["turns"])
            return sample | {"image": image, "note": sample["note"].upper(), "both": sample["key"] + sample["label"]}

    images = {f"{n}.png": noise(20, 30, 3, seed=n) for n in range(12)}
    table = "path,label,turns,note\n" + "".join(f"{n}.png,{'yx'[n % 2]},{n},n{n}\n" for n in range(12))
    source = write(tmp_path / "in", {name: encoded(own) for name, own in images.items()} | {"l.csv": table})
    data = prep.Dataset(build(source, out, transform=Mirror, width=8, height=6, engine="pool"))
    assert (
        len(data) == 11
        and data.classes == ["x", "y"]
        and next(iter(prep.Loader(data, 4, crop=4)))["image"].shape == (4, 3, 4, 4)
    )
    for row in data:
        images[row["key"]][0] = 0
        assert np.array_equal(row["image"], Image.fromarray(np.rot90(images[row["key"]], row["turns"])).resize((8, 6)))
        assert (row["note"], row["both"]) == (f"N{row['turns']}", row["key"] + "yx"[row["turns"] % 2])
    write(source, {"l.csv": table.replace("1.png,x,1,", "1.png,x,2,", 1)})
    build(source, out, transform=Mirror, width=8, height=6, update=True)
    assert by_name(out) == by_name(build(source, tmp_path / "fresh", transform=Mirror, width=8, height=6))
    assert "Mirror@" in prep.inspect(out)["recipe"]["transform"]


def test_a_transform_may_yield_images_of_any_size_with_their_masks(tmp_path, out):
    def halves(sample):
        cut = 5 + number_of(sample["key"]) // 8
        for part in (slice(cut), slice(cut, 2 * cut)):
            yield {"image": ImageOps.invert(Image.fromarray(sample["image"][part])), "mask": sample["mask"][part]}

    data = prep.Dataset(build(write(tmp_path / "in", segmented(range(9))), out, transform=halves))
    image, mask = map(np.asarray, scene(8)[:2])
    assert len(data) == 18 and np.array_equal(data["images/8.png#1"]["image"], 255 - image[6:12])
    assert np.array_equal(data["images/8.png#1"]["mask"], mask[6:12])


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda sample: {"image": sample["image"] / 255}, "float64 with the shape"),
        (lambda sample: {"picture": sample["image"]}, "must return a dict with image"),
        (lambda sample, key: sample, "nothing fills key"),
        (lambda sample: sample | {"label": "new" if sample["key"] == "b/9.png" else sample["label"]}, "changes label"),
    ],
)
def test_a_transforms_faults_are_named(tmp_path, out, transform, message):
    source = write(tmp_path / "in", {f"{name}/{n}.png": encoded(noise(4, 4, 3)) for name in "ab" for n in range(10)})
    with pytest.raises(prep.PrepError, match=message):
        build(source, out, transform=transform)
    with pytest.raises(prep.PrepError, match="can't be used with boxes"):
        build(write(tmp_path / "boxes", coco(range(4))), tmp_path / "other", transform=lambda sample: sample)


def test_windows_cut_any_array_along_its_first_axis(tmp_path, out):
    def arrays(data):
        tokens = 100 * int(data) + np.arange(int(data), dtype=np.int16)
        return {"tokens": tokens, "pairs": np.stack([tokens, -tokens], 1), "summary": np.full(3, int(data))}

    data = prep.Dataset(
        build(write(tmp_path / "in", {f"{n}.dat": str(n) for n in (3, 8, 13)}), out, prep.Custom(arrays))
    )
    with pytest.warns(UserWarning, match="1 of 3 rows are shorter"):
        (batch,) = prep.mix([data]).batches(
            9, shuffle=True, sample=prep.Windows(4, shift=4, arrays=("tokens", "pairs"))
        )
    assert sorted(batch["tokens"].tolist()) == [list(range(n, n + 4)) for n in (800, 804, 1300, 1304, 1308)]
    assert (
        np.array_equal(batch["pairs"][..., 1], -batch["tokens"])
        and (batch["tokens"][:, 0] // 100 == batch["summary"].T).all()
    )
    assert (
        len(next(iter(prep.Loader(data, 99, sample=prep.Windows(2, arrays="summary"), columns=["summary"])))["summary"])
        == 6
    )
    with pytest.raises(prep.PrepError, match=r"differ in length.*arrays='tokens'"):
        data.batches(4, sample=prep.Windows(2))


def test_a_batch_that_is_returned_in_another_order_goes_by_its_keys(tmp_path, out):
    kernel = prep.Custom(lambda texts, key: {"same": texts[::-1], "key": key[::-1]}, column="text", batch_size=7)
    found = rows(build(write(tmp_path / "in", {"t.jsonl": LINES}), out, kernel))
    assert sorted((row["size"], row["same"]) for row in found) == list(enumerate(TEXTS))


def test_one_csv_file_is_not_taken_for_one_sample(tmp_path, out):
    with pytest.raises(prep.PrepError, match=r"t\.csv is a table\. Pass column="):
        build(write(tmp_path / "in", {"t.csv": CSV}), out, prep.Custom(lambda data: {"size": len(data)}))
