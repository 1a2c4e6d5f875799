"""Building and reading with a real Ray, which the caller started."""

import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import ray
import torch
from scenes import coco, segmented
from support import SMALL, build, by_key, opened, shards, stored, swatch, write

import prep

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def cluster():
    ray.init(address="local", num_cpus=2, include_dashboard=False, log_to_driver=False, object_store_memory=300 << 20)
    yield
    ray.shutdown()


def test_auto_uses_the_attached_cluster_gives_the_same_bytes_and_leaves_it_running(records, tmp_path, capsys):
    on_ray = stored(build(records, tmp_path / "ray", engine="auto", encoding="jpeg", **SMALL))
    assert "on the Ray cluster" in capsys.readouterr().err
    assert on_ray == stored(build(records, tmp_path / "local", encoding="jpeg", **SMALL))
    assert ray.is_initialized() and ray.data.DataContext.get_current().op_resource_reservation_enabled


def test_a_workers_error_arrives_as_one_message(faces, tmp_path, out):
    source = write(shutil.copytree(faces, tmp_path / "in"), {"id_9/odd.png": swatch(0)})
    with pytest.raises(prep.PrepError, match=r"^Can't use id_9/odd\.png: it is 8x8"):
        build(source, out, engine="ray", shard_rows=60, dtype="float16")


def test_workers_with_other_versions_are_refused_before_any_work(faces, out, monkeypatch):
    monkeypatch.setattr(prep, "__version__", "9.9")
    with pytest.raises(prep.PrepError, match=r"The worker on .* has prep 0\..* planned with prep 9\.9"):
        build(faces, out, engine="ray", **SMALL)
    assert not shards(out)


def test_read_parquet_gives_exactly_the_newest_rows(tmp_path, out):
    files = {f"{split}/{name}/{n}.png": swatch(n) for split in ("train", "val") for name in "ab" for n in range(3)}
    source = write(tmp_path / "in", files)
    build(source, out, shard_rows=2)
    build(source / "train", out, engine="ray", overwrite=True, keep=5, shard_rows=2)
    (source / "train/a/0.png").unlink()
    build(write(source / "train", {"c/0.png": swatch(9)}), out, engine="ray", update=True, keep=5, shard_rows=2)
    keys = sorted(row["key"] for row in ray.data.read_parquet(str(out)).take_all())
    assert keys == ["a/1.png", "a/2.png", "b/0.png", "b/1.png", "b/2.png", "c/0.png"]


def expected_tensors(output):
    def tensor(data):
        pixels = (
            np.asarray(opened(data)) if len(data) != 32 * 24 * 3 else np.frombuffer(data, np.uint8).reshape(32, 24, 3)
        )
        return ((pixels - 127.5) / 128).transpose(2, 0, 1).astype(np.float32)

    return {key: tensor(data) for key, data in by_key(output, "image").items()}


def test_the_decoder_feeds_torch(prepared):
    data = ray.data.read_parquet(str(prepared), shuffle="files").map_batches(prep.decoder(prepared, flip=True))
    batches = list(data.iter_torch_batches(batch_size=100))
    assert [len(batch["label"]) for batch in batches] == [100, 100, 40]
    first = {name: (value.dtype, value.shape) for name, value in batches[0].items()}
    assert first == {"image": (torch.float32, (100, 3, 32, 24)), "label": (torch.int64, (100,))}


def test_the_decoder_gives_the_users_tensors_and_flips_anew_each_pass(prepared):
    expected, passes = expected_tensors(prepared), []
    data = ray.data.read_parquet(str(prepared)).map_batches(prep.decoder(prepared, flip=True, key=True))
    for _ in range(2):
        images = {row["key"]: row["image"] for row in data.take_all()}
        flipped = {key for key, image in images.items() if not np.array_equal(image, expected[key])}
        assert all(np.array_equal(images[key], expected[key][..., ::-1]) for key in flipped)
        assert images.keys() == expected.keys() and 70 < len(flipped) < 170
        passes.append(flipped)
    assert passes[0] != passes[1]


def test_crops_with_masks_and_boxes_come_through_ray_as_the_decoder_makes_them(tmp_path, out):
    build(
        write(tmp_path / "in", coco(range(12)) | segmented(range(12))),
        out,
        prep.Images(longest=64, encoding="jpeg"),
        shard_rows=5,
    )
    decoder = prep.decoder(out, crop=prep.RandomResizedCrop(32), flip=True, seed=3, dtype="uint8")
    (whole,) = decoder({name: np.fromiter(own, object) for name, own in pq.read_table(out).to_pydict().items()})
    (batch,) = ray.data.read_parquet(str(out)).map_batches(decoder).iter_torch_batches(batch_size=12)
    assert batch["mask"].shape == (12, 32, 32) and {"image", "boxes", "box_labels"} < batch.keys() == whole.keys()
    orders = [np.argsort([np.asarray(image).tobytes() for image in own["image"]]) for own in (batch, whole)]
    assert all(np.array_equal(batch[name][orders[0]], whole[name][orders[1]]) for name in batch)


def test_floats_are_not_normalised_twice_and_read_without_prep(faces, out):
    build(faces, out, dtype="float32", mean=0.5, std=0.5, **SMALL)
    plain = ray.data.read_parquet(str(out), tensor_column_schema={"image": (np.float32, (3, 32, 24))})
    decoded = ray.data.read_parquet(str(out)).map_batches(prep.decoder(out, key=True))
    for data in (plain, decoded):
        assert {row["key"]: row["image"].tobytes() for row in data.take_all()} == by_key(out, "image")


def test_ray_refuses_an_unfinished_data_set_and_a_folder_of_splits(faces, tmp_path, out):
    write(build(faces, out, **SMALL), {"INCOMPLETE-rerun-the-job.parquet": b"This data set is unfinished.\n"})
    with pytest.raises(Exception, match=r"INCOMPLETE-rerun-the-job|magic bytes"):  # Ray 2.58 names no file.
        ray.data.read_parquet(str(out)).take_all()
    build(write(tmp_path / "in", {"train/a.png": swatch(1), "test/b.png": swatch(2)}), tmp_path / "splits")
    with pytest.raises(Exception, match=r"CHOOSE-A-SPLIT|magic bytes"):
        ray.data.read_parquet(str(tmp_path / "splits")).take_all()


def test_seeded_flips_repeat_however_the_rows_are_batched(prepared):
    def flipped(seed, **batching):
        rows = ray.data.read_parquet(str(prepared), shuffle="files")
        rows = rows.map_batches(prep.decoder(prepared, flip=True, seed=seed, key=True), **batching).take_all()
        return {row["key"] for row in rows if not np.array_equal(row["image"], expected[row["key"]])}

    expected = expected_tensors(prepared)
    first = flipped(0)
    assert 70 < len(first) < 170 and first == flipped(0, batch_size=7) != flipped(1)
