"""Subsets, splits, balanced classes and mixes keep the loader's guarantees."""

import pickle
import warnings
from collections import Counter
from itertools import islice

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import coco, segmented, voc
from support import build, by_name, encoded, noise, rows, write
from test_episodes import play

import prep

SIZES = {"ant": 50, "bee": 21, "cat": 6, "dog": 3}


def lay_out(folder, sizes, tag=0, table=True):
    """An image's first pixel says which it is."""
    files, lines = {}, ["path,label,patient"]
    for number, name in enumerate(name for name, count in sizes.items() for _ in range(count)):
        pixels = noise(6, 6, 3, seed=number)
        pixels[0, 0] = tag, number % 256, number // 256
        files[path := f"{tag}-{number}.png"] = encoded(pixels)
        lines.append(f"{path},{name},{number % 17}")
    return write(folder, files | {"labels.csv": "\n".join(lines)})


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    root = tmp_path_factory.mktemp("sets")
    each = SIZES, {"eel": 4, "cat": 7}, {"dog": 20, "fox": 13}
    return [
        prep.Dataset(build(lay_out(root / f"in{n}", own, n), root / f"out{n}", shard_rows=9))
        for n, own in enumerate(each)
    ]


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    monkeypatch.setattr("prep.load.read.prefetch.WINDOW_BYTES", 12_000)


def keys(batches):
    return [key for batch in batches for key in batch["key"]]


def epoch(data, number=0, **options):
    batches = data.batches(7, **{"shuffle": True, "key": True, "workers": 0} | options)
    batches.set_epoch(number)
    return list(batches)


def names(data, batches):
    return Counter(data.classes[label] for batch in batches for label in batch["label"])


CHOICES = {
    "mask": lambda a, b, c: a.select(a.column("patient") % 2 == 0),
    "repeats": lambda a, b, c: a.select([70, 3, 3, 41, 0, 79, 12, 3, 55, 54, 20]),
    "split": lambda a, b, c: a.split(0.3)[0],
    "balanced": lambda a, b, c: a.balanced(),
    "mix": lambda a, b, c: prep.mix([a, b, c]),
    "weights": lambda a, b, c: prep.mix([a, b, c], [1, 3, 1], 90),
    "nested": lambda a, b, c: prep.mix([prep.mix([a.balanced(), b], [1, 1]), c.split(0.5)[1]], [2, 1]).unique(),
    "balanced mix": lambda a, b, c: prep.mix([a, b, c]).balanced().split(0.2)[0],
}


@settings(max_examples=150)
@given(
    st.sampled_from(list(CHOICES)),
    st.integers(1, 4),
    st.integers(1, 4),
    st.integers(2, 9),
    st.integers(0, 2),
    st.data(),
)
def test_any_choice_has_equal_steps_and_resumes_exactly_on_other_ranks(sets, name, before, after, size, number, data):
    chosen = CHOICES[name](*sets)

    def ranks(count):
        each = [
            chosen.batches(size, shuffle=True, key=True, flip=True, rank=n, world_size=count, workers=0)
            for n in range(count)
        ]
        for own in each:
            own.set_epoch(number)
        return each

    whole = [list(own) for own in ranks(before)]
    assert {len(own) for own in whole} == {len(ranks(before)[0])}
    assert Counter(key for own in whole for key in keys(own)) == Counter(keys(epoch(chosen, number)))
    steps, first = data.draw(st.integers(0, len(whole[0]) - 1)), ranks(before)
    passes = list(map(iter, first))
    taken = [key for own in passes for key in keys(islice(own, steps))]
    state = pickle.loads(pickle.dumps(first[0].state_dict()))
    for count in {before, after}:
        rest = []
        for own in ranks(count):
            own.load_state_dict(state)
            rest.append(list(own))
        if count == before:
            for ours, theirs in zip(rest, whole, strict=True):
                assert all(np.array_equal(a["image"], b["image"]) for a, b in zip(ours, theirs[steps:], strict=True))
        elif len(chosen) - len(taken) >= count:
            assert Counter(taken + [key for own in rest for key in keys(own)]) == Counter(keys(epoch(chosen, number)))


@pytest.mark.parametrize("name", CHOICES)
def test_indexing_columns_and_batches_agree(sets, name):
    data = CHOICES[name](*sets)
    stored = {row["key"]: (row["image"], own.classes[row["label"]]) for own in sets for row in rows(own.uri)}
    assert data.column("key").tolist() == [row["key"] for row in data] == keys(epoch(data, shuffle=False))
    assert data.column("label").tolist() == [row["label"] for row in data]
    assert np.array_equal(data.column("image"), [row["image"] for row in data])
    for batch in (*epoch(data, 1), *epoch(data, 2, resident=True)):
        for key, image, label in zip(batch["key"], batch["image"], batch["label"], strict=True):
            assert (image.tobytes(), data.classes[label]) == stored[key]
    assert data[data[-1]["key"]]["patient"] == pickle.loads(pickle.dumps(data))[-1]["patient"]


def test_select_takes_positions_masks_slices_and_keys(sets):
    data, stored = sets[0], [row["key"] for row in rows(sets[0].uri)]
    for given_, expected in (
        ([5, -1, 5], [stored[5], stored[-1], stored[5]]),
        (torch.arange(80) > 77, stored[78:]),
        (slice(None, None, -30), stored[::-30]),
        (range(3), stored[:3]),
        (iter([stored[9], stored[2]]), [stored[9], stored[2]]),
        (data.column("key")[4:6], stored[4:6]),
        ([], []),
    ):
        assert [row["key"] for row in data.select(given_)] == expected
    assert data.select(slice(10, 30)).select([1])[0]["key"] == stored[11]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: a.select([80]), "no row 80"),
        (lambda a: a.select([True]), "mask has 1 entries"),
        (lambda a: a.select([0.5]), "positions or of keys"),
        (lambda a: a.select(["nope"]), "no row with the key 'nope'. Its keys are like"),
        (lambda a: a.select([]).batches(1), "no row is chosen"),
        (lambda a: prep.decoder(a.balanced()), r"data\.save\(uri\)"),
        (lambda a: a.select(a.column("label") % 2), "flag for each row"),
        (lambda a: a.select(len), "positions or of keys"),
        (lambda a: a.split(0.2, seed=None), "whole number"),
        (lambda a: prep.mix({a: 9}), "weights as a list"),
        (lambda a: prep.mix([a.batches(1)]), "this is a Batches"),
        (lambda a: a.column("age"), "no column 'age'"),
        (lambda a: a.split(10), "between 0 and 1"),
        (lambda a: a.split(1e-9), "leaves one side empty"),
        (lambda a: prep.mix(a), "a list"),
        (lambda a: prep.mix([a, a], [1]), "for each of the 2 sets"),
        (lambda a: prep.mix([a, a.select([])], [1, 1]), "has a weight, and no rows"),
        (lambda a: prep.mix([a, a], [1, 2]).balanced(), "Balance each set"),
        (lambda a: a.batches(9, sample=prep.Groups(2, 4)), "makes batches of 8"),
        (lambda a: a.batches(10, sample=prep.Groups(5, 2)), "these rows have 4"),
        (lambda a: a.batches(4, pad=True, drop_last=True), "Leave one out"),
        (lambda a: a.batches(4).load_state_dict(a.balanced().batches(4).state_dict()), "another choice of rows"),
    ],
)
def test_what_cannot_be_meant_is_refused(sets, call, message):
    with pytest.raises(prep.PrepError, match=message):
        call(sets[0])


def test_a_split_survives_an_update_keeps_groups_together_and_can_be_split_again(tmp_path, out):
    def sides(data, *given_, **options):
        return [set(own.column("key").tolist()) for own in data.split(*given_, **options)]

    before = sides(prep.Dataset(build(lay_out(tmp_path / "in", {"a": 300}), out)), 0.2)
    data = prep.Dataset(build(lay_out(tmp_path / "in", {"a": 300, "b": 300}), out, update=True))
    train, val = sides(data, 0.2)
    assert before[0] < train and before[1] < val and not train & val and 90 < len(val) < 150
    assert sides(data, 0.2, seed=1)[1] != val
    assert not set.intersection(*(set(own.column("patient").tolist()) for own in data.split(0.3, by="patient")))
    rest = data.split(0.2)[0]
    assert 90 < len(sides(rest, 0.25)[1]) < 150 and sides(rest.save(tmp_path / "rest"), 0.25) == sides(rest, 0.25)


def test_unique_drops_repeats_and_what_another_set_has(tmp_path):
    files = {f"train/a/{n:03}.png": encoded(noise(4, 4, seed=n % 130)) for n in range(390)}
    files |= {f"val/a/{n}.png": encoded(noise(4, 4, seed=n)) for n in range(10, 140)}
    out = build(write(tmp_path / "in", files), tmp_path / "out", order="source")
    train = prep.Dataset(out / "train")
    assert train.unique().column("key").tolist() == list(files)[:130]
    assert train.unique(against=out / "val").column("key").tolist() == list(files)[:10]
    assert len(train.unique(against=[out / "val", train.select([0])])) == 9
    assert len(train.select([1, 1, 131]).unique()) == 1
    found = prep.inspect(out)
    assert (
        sorted(row["key"] for own in found["splits"]["train"]["duplicate_sets"] for row in own["rows"])
        == list(files)[:390]
    )
    assert len(found["leaks"][0]["examples"]) == 120
    with pytest.raises(prep.PrepError, match="Build them with the same settings"):
        train.unique(against=build(tmp_path / "in/val", tmp_path / "other", width=3, height=3))


def test_balanced_gives_each_class_its_share_and_goes_on_through_its_rows(sets):
    data = sets[0].select(slice(79)).balanced()
    epochs = [epoch(data, number) for number in range(4)]
    assert all(sorted(names(data, own).values()) == [19, 20, 20, 20] for own in epochs)
    assert sum((names(data, own) for own in epochs), Counter()) == dict.fromkeys(SIZES, 79)
    assert set(keys(epochs[0])) != set(keys(epochs[1])) and len({key for own in epochs[:3] for key in keys(own)}) == 79
    for name in SIZES:
        counts = Counter(
            k for b in epochs[0] for k, n in zip(b["key"], b["label"], strict=True) if data.classes[n] == name
        )
        assert max(counts.values()) - min(counts.values()) <= 1


def test_a_mix_has_exact_shares_spread_through_the_epoch(sets):
    data = prep.mix(sets, weights=[0.25, 0.5, 0.25], samples=120)
    assert data.classes == ["ant", "bee", "cat", "dog", "eel", "fox"]
    batches = epoch(data)
    sources, order = np.concatenate([batch["source"] for batch in batches]), keys(batches)
    assert [int(key[0]) for key in order] == sources.tolist() and np.bincount(sources).tolist() == [30, 60, 30]
    assert all(abs((half == 1).mean() - 0.5) < 0.15 for half in np.split(sources, 2))
    assert set(Counter(key for key in order if key[0] == "1").values()) == {5, 6}
    assert len({key for number in range(3) for key in keys(epoch(data, number)) if key[0] == "0"}) == 80


def test_a_small_set_is_used_up_before_any_of_its_rows_repeats(sets, monkeypatch):
    monkeypatch.setattr("prep.load.read.prefetch.WINDOW_BYTES", 1 << 28)
    small = [key for key in keys(epoch(prep.mix(sets[:2], [1, 1]))) if key[0] == "1"]
    assert all(len(set(small[start : start + 11])) == 11 for start in (0, 11, 22, 33))


def test_sets_that_do_not_fit_are_refused_by_column(sets, tmp_path):
    source = lay_out(tmp_path / "in", {"owl": 3})
    with pytest.raises(prep.PrepError, match=r"The column image does not fit: its size is 6x6 in .*, but 5x4 in"):
        prep.mix([sets[0], build(source, tmp_path / "small", width=5, height=4)])
    bare = build(write(tmp_path / "bare", {"owl/1.png": encoded(noise(6, 6, 3))}), tmp_path / "out")
    with pytest.raises(prep.PrepError, match=r"has no column patient.*columns=\['image', 'label'\]"):
        prep.mix([sets[0], bare])
    data = prep.mix([sets[1], bare], columns=["image", "label"])
    assert names(data, epoch(data)) == {
        "eel": 4,
        "cat": 7,
        "owl": 1,
    }


def test_label_sets_and_boxes_are_joined_by_name(tmp_path):
    tables = "path,labels\n0.png,cat|dog\n1.png,dog", "path,labels\n0.png,ant|dog\n1.png,bee"
    files = {f"{n}.png": encoded(noise(4, 4, 3, seed=n)) for n in range(2)}
    data = prep.mix(
        [
            build(
                write(tmp_path / f"in{n}", files | {"l.csv": own}),
                tmp_path / f"out{n}",
                order="source",
                label_separator="|",
            )
            for n, own in enumerate(tables)
        ]
    )
    expected = [[1, 1, 0, 0], [0, 1, 0, 0], [0, 1, 1, 0], [0, 0, 0, 1]]
    for own in (data.column("label"), next(iter(data.batches(4)))["label"], [row["label"] for row in data]):
        assert np.array_equal(own, expected)
    each = [
        build(write(tmp_path / own.__name__, own([2]) | segmented([2])), tmp_path / f"{own.__name__}-out")
        for own in (coco, voc)
        if own is coco
    ]
    each.append(build(write(tmp_path / "voc", voc([2])), tmp_path / "voc-out"))
    boxes = prep.mix(each, columns=["image", "box_labels"])
    for own in (boxes, boxes.save(tmp_path / "saved")):
        (batch,) = own.batches(2, columns=[..., "geometry"])
        assert [[own.classes[n] for n in row] for row in batch["box_labels"]] == [["red", "green", "blue"]] * 2


def test_each_set_of_a_mix_keeps_its_own_transform(sets):
    data = prep.mix([prep.Dataset(sets[1].uri, transform=lambda row: row | {"patient": -1}), sets[2]])
    assert all(np.array_equal(batch["patient"] == -1, batch["source"] == 0) for batch in epoch(data))
    assert (data[0]["patient"], data[-1]["patient"] >= 0) == (-1, True)


def test_windows_of_a_mix_have_its_shares(tmp_path):
    play(tmp_path / "in")
    data = prep.Dataset(build(tmp_path / "in", tmp_path / "out", prep.Episodes()))
    window = prep.Windows(3)
    everything = epoch(data, sample=window)
    assert sum(map(len, (b["start"] for b in epoch(data.select([1]), sample=window)))) == sum(
        (b["episode"] == 1).sum() for b in everything
    )
    batches = epoch(prep.mix([data.select([0]), data], [3, 1], 40), sample=window)
    assert np.bincount(np.concatenate([batch["source"] for batch in batches])).tolist() == [30, 10]


@pytest.mark.parametrize("name", ["mask", "weights", "balanced"])
@pytest.mark.parametrize("world_size", [1, 3])
def test_groups_have_so_many_classes_with_so_many_rows(sets, name, world_size):
    data = CHOICES[name](*sets)
    for number in range(3):
        options = {"sample": prep.Groups(classes=3, each=2), "key": True, "world_size": world_size, "workers": 0}
        ranks = [prep.Loader(data, 6, rank=rank, **options) for rank in range(world_size)]
        for own in ranks:
            own.set_epoch(number)
            batches = list(own)
            assert len(batches) == len(ranks[0]) > 0
            for labels in (batch["label"].reshape(3, 2) for batch in batches):
                assert len(labels.unique()) == 3 and torch.equal(labels[:, 0], labels[:, 1])


@given(st.lists(st.integers(1, 12), min_size=4, max_size=12), st.integers(1, 4), st.integers(1, 4), st.integers(0, 3))
def test_any_classes_are_dealt_without_one_twice_in_a_batch(sizes, classes, each, number):
    from prep.load.order.class_batches import ClassEpochs
    from prep.load.select.choices import Fixed

    labels = np.repeat(np.arange(len(sizes)), sizes)
    epochs = ClassEpochs(Fixed(range(len(labels))), np.array([0, len(labels)]), labels, classes, each)
    dealt = epochs.numbering(0, number).locate(np.arange(epochs.total)).rows.reshape(-1, classes, each)
    assert (labels[dealt] == labels[dealt[..., :1]]).all() and all(
        len(set(own[:, 0])) == classes for own in labels[dealt]
    )
    for label, size in enumerate(sizes):
        taken = dealt[labels[dealt] == label]
        assert len(set(taken.tolist())) == min(size, len(taken)) and len(taken) < size + each


def test_groups_take_every_row_once_and_resume_on_other_ranks(tmp_path, out):
    data = prep.Dataset(build(lay_out(tmp_path / "in", dict.fromkeys("abcdefgh", 12)), out, shard_rows=9))

    def reader(**ranks):
        return data.batches(8, sample=prep.Groups(4, 2), key=True, workers=0, **ranks)

    first = reader()
    one, two = keys(first), keys(first)
    assert sorted(one) == sorted(two) == sorted(data.column("key").tolist()) and one != two
    taken = keys(islice(going := iter(first := reader()), 4))
    for rank in range(2):
        (own := reader(rank=rank, world_size=2)).load_state_dict(first.state_dict())
        taken += keys(own)
    assert sorted(taken) == sorted(one) and going


@given(st.integers(1, 30), st.integers(1, 5), st.integers(1, 6), st.booleans())
def test_pad_gives_every_rank_full_batches_and_each_row_once(sets, count, world_size, size, shuffle):
    data, options = sets[0].select(slice(count)), {"pad": True, "key": True, "world_size": world_size, "workers": 0}
    ranks = [list(data.batches(size, shuffle=shuffle, rank=rank, **options)) for rank in range(world_size)]
    assert len(set(map(len, ranks))) == 1 and {len(batch["image"]) for own in ranks for batch in own} == {size}
    real = [key for own in ranks for batch in own for key in np.array(batch["key"])[batch["valid"]]]
    assert sorted(real) == sorted(data.column("key").tolist())


def test_set_epoch_can_begin_at_a_step(sets):
    (batches := sets[0].batches(7, shuffle=True, key=True)).set_epoch(3, 5)
    assert keys(batches) == keys(epoch(sets[0], 3)[5:]) and batches.epoch == 4


@pytest.mark.parametrize("name", CHOICES)
def test_a_saved_choice_is_a_plain_data_set_with_the_same_rows(sets, out, name, monkeypatch):
    monkeypatch.setattr("prep.load.select.save._MOST_ROWS", 16)
    data = CHOICES[name](*sets)
    saved = data.save(out)
    assert prep.verify(out) and saved.version == 1 and pq.read_table(out).num_rows == len(data)
    expected = sorted(
        (row["key"], row["image"].tobytes(), [data.classes[row["label"]]], row.get("source")) for row in data
    )
    assert sorted((row["key"], row["image"], row["label"], row.get("source")) for row in by_name(out)) == expected
    assert prep.inspect(out)["duplicates"] == len(data) - len(set(data.column("key").tolist()))
    assert data.save(out).manifest == saved.manifest
    with pytest.raises(prep.PrepError, match="Save to a new or empty folder"):
        sets[1].save(out)
    with pytest.raises(prep.PrepError, match="a copy that `save` wrote"):
        build(sets[0].uri.replace("out0", "in0"), out, update=True)


def test_a_stopped_save_cannot_be_opened_and_is_finished_by_the_same_call(sets, out, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("prep.load.select.save._manifest", lambda *_: 1 / 0)
        sets[0].save(out)
    with pytest.raises(prep.PrepError, match="unfinished"):
        prep.Dataset(out)
    assert len(sets[0].save(out)) == 80 and prep.verify(out)


@pytest.fixture
def remote(tmp_path, s3, proxy, monkeypatch):
    """200 rows of 27 kB, and how many of their shards' bytes have been fetched."""
    files = {f"{n % 4}/{n}.png": encoded(noise(96, 96, 3, seed=n)) for n in range(200)}
    local = prep.Dataset(build(write(tmp_path / "in", files), tmp_path / "out"))
    data, sizes = prep.Dataset(s3.upload(tmp_path / "out", "out")), []
    read = type(data.reader.folder).read_span

    def counting(folder, span):
        sizes.append(span.size * span.name.endswith(".parquet"))
        return read(folder, span)

    spans = type(data.reader.folder).read_spans
    monkeypatch.setattr(type(data.reader.folder), "read_span", counting)
    monkeypatch.setattr(
        type(data.reader.folder),
        "read_spans",
        lambda f, own: (sizes.extend(s.size * s.name.endswith(".parquet") for s in own), spans(f, own))[1],
    )
    return local, data, lambda: sum(sizes) / local.manifest.bytes


def test_a_column_and_a_sparse_selection_fetch_little_from_s3(remote, tmp_path):
    local, data, fetched = remote
    assert all(np.array_equal(data.column(name), local.column(name)) for name in ("label", "key", "source_width"))
    assert fetched() < 0.005
    with warnings.catch_warnings(action="error"):
        ours = epoch(data.select(slice(0, None, 20)))
    assert np.array_equal(ours[0]["image"], epoch(local.select(slice(0, None, 20)))[0]["image"])
    assert (first := fetched()) < 0.12
    epoch(data.select(slice(0, None, 20)), 1)
    assert fetched() == first
    assert len(data.select(slice(0, None, 20)).save(f"{data.uri}-few")) == 10


def test_a_selection_that_must_fetch_much_says_so(s3, sets):
    data = prep.Dataset(s3.upload(sets[0].uri, "out"))
    with pytest.warns(UserWarning, match=r"must be fetched for them. data\.save\(uri\)"):
        data.select(slice(0, None, 9)).batches(4)


def test_a_damaged_row_of_a_sparse_selection_raises(remote, s3):
    _, data, _ = remote
    name = f"out/{data.manifest.shards[0].name}"
    shard = bytearray(s3.client.get_object(Bucket=s3.name, Key=name)["Body"].read())
    shard[1000] ^= 1
    s3.put(name, bytes(shard))
    with pytest.raises(prep.PrepError, match="fails the checksum of a row"):
        epoch(data.select([0]))


def test_splitting_one_set_of_a_mix_moves_no_row_of_another(sets):
    alone, mixed = (own.split(0.3)[1].column("key") for own in (sets[0], prep.mix([sets[0], sets[2].split(0.5)[0]])))
    assert [key for key in mixed if key[0] == "0"] == alone.tolist()


@pytest.mark.parametrize("name", CHOICES)
def test_a_stock_loader_gets_each_epochs_rows_or_is_warned(sets, name):
    data = CHOICES[name](*sets)
    for number in range(4):
        with warnings.catch_warnings(action="error"):
            stock = keys(torch.utils.data.DataLoader(data.in_epoch(number), 9))
        assert stock == keys(epoch(data, number, shuffle=False))
    if name in ("balanced", "weights"):
        with pytest.warns(UserWarning, match=r"data\.in_epoch"):
            next(iter(torch.utils.data.DataLoader(data)))


@pytest.mark.parametrize("skipped", [3, 11, 12])
def test_a_pass_whose_first_batches_are_skipped_still_ends_its_epoch(sets, skipped):
    loader = prep.Loader(sets[0], 7, key=True, workers=0)
    rest = islice(loader.batch_sampler, skipped, None)
    stock = torch.utils.data.DataLoader(loader.dataset, batch_sampler=rest, collate_fn=loader.collate_fn)
    assert keys(stock) == keys(epoch(sets[0])[skipped:]) and keys(loader) == keys(epoch(sets[0], 1))
