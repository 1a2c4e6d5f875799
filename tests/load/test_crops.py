"""Crops give Pillow's pixels in torchvision's distributions, and masks, boxes and `geometry` follow them."""

import math
import random

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scenes import box_in_source, center_crop, coco, mirrored, number_of, scene, segmented
from scipy.stats import ks_2samp
from support import build, encoded, noise, opened, write

import prep
from prep import seeded
from prep.fields import Image as ImageField
from prep.fields.deferred import ImageFormat
from prep.ops.jpeg import encode_tiled_jpeg
from prep.ops.stored_values import StoredValues, fresh

COUNT = 20
FILTERS = ["bilinear", "bicubic", "lanczos", "nearest"]
ALL = [..., "geometry", "key"]


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    """Noise with masks and boxes, stored in each way."""
    made = {}

    def get(encoding, size=None, **settings):
        if (key := (encoding, size, *settings.items())) not in made:
            root = tmp_path_factory.mktemp("crops")
            files = coco(range(COUNT), size=size) | segmented(range(COUNT), size=size)
            for number in range(COUNT) if encoding != "painted" else ():
                files[f"images/{number}.png"] = encoded(noise(*scene(number, size)[0].size[::-1], 3, seed=number))
            stored = "jpeg" if encoding == "jpeg" else "raw"
            made[key] = prep.Dataset(build(write(root / "in", files), root / "out", encoding=stored, **settings))
        return made[key]

    return get


def samples(batches):
    for batch in batches:
        yield from ({name: values[i] for name, values in batch.items()} for i in range(len(batch["key"])))


def stored(data, key):
    row = data[key]
    return Image.fromarray(row["image"]), Image.fromarray(row["mask"].astype(np.uint8))


@pytest.mark.parametrize("filter", FILTERS)
@pytest.mark.parametrize(("encoding", "size"), [("jpeg", None), ("raw", None), ("jpeg", (90, 70)), ("raw", (90, 70))])
def test_a_random_resized_crop_is_pillows_crop_and_resize(sets, encoding, size, filter):
    data, crop = sets(encoding, size), prep.RandomResizedCrop((40, 56), scale=(0.01, 1), interpolation=filter)
    flips = 0
    for sample in samples(data.batches(8, crop=crop, flip=True, columns=ALL, workers=0)):
        (image, mask), (box, flipped) = stored(data, sample["key"]), box_in_source(sample["geometry"], (40, 56))
        expected = image.crop(box).resize((56, 40), Image.Resampling[filter.upper()])
        assert np.array_equal(sample["image"], mirrored(expected, flipped))
        assert np.array_equal(sample["mask"], mirrored(mask.crop(box).resize((56, 40), Image.NEAREST), flipped))
        flips += flipped
    assert 0 < flips < COUNT


SIDES = st.tuples(st.integers(1, 70), st.integers(1, 70))


@settings(max_examples=300)
@given(SIDES, SIDES, st.none() | SIDES | st.integers(1, 60), st.sampled_from(FILTERS), st.booleans(), st.booleans())
def test_a_centre_crop_is_torchvisions(source, size, resize, filter, grey, jpeg):
    pixels, filter = noise(*source, 1 if grey else 3), filter if resize else "bilinear"
    numbers = (0.0,) * pixels.shape[2]
    field = ImageField(
        "image", shape=(-1, -1, len(numbers)), encoding="jpeg" if jpeg else "array", mean=numbers, std=numbers
    )
    value = field.encode(encode_tiled_jpeg(pixels, 90) if jpeg else pixels)
    batch = field.gather(StoredValues.joined([value]), fresh)
    batch = batch.with_geometry(prep.CenterCrop(size, resize, filter).draw(np.array([source]), None))
    (ours,) = batch.decompressed(fresh).collate("image", ImageFormat(False, False), fresh)["image"].pixels
    image = opened(value) if jpeg else Image.fromarray(pixels[..., 0] if grey else pixels)
    assert np.array_equal(ours, np.atleast_3d(center_crop(image, size, resize, Image.Resampling[filter.upper()])))


def test_a_centre_crop_is_the_same_in_every_pass_and_reader(sets):
    data, crop = sets("jpeg"), prep.CenterCrop(80, resize=64, mask_fill=-100)
    loader = prep.Loader(data, 6, shuffle=False, crop=crop, dtype=torch.uint8, key=True)
    table = pq.read_table(data.uri).to_pydict()
    (by_ray,) = prep.decoder(data.uri, crop=crop, dtype="uint8", key=True)(
        {n: np.fromiter(v, object) for n, v in table.items()}
    )
    for batches in (loader, loader, [by_ray]):
        for sample in samples(batches):
            image, mask = stored(data, sample["key"])
            assert np.array_equal(
                np.moveaxis(np.asarray(sample["image"]), 0, 2), center_crop(image, (80, 80), 64, Image.BILINEAR)
            )
            assert np.array_equal(sample["mask"], center_crop(mask.convert("I"), (80, 80), 64, Image.NEAREST, -100))
    assert by_ray["boxes"].shape == (COUNT, 3, 4)
    assert next(iter(loader))["mask"].dtype == torch.int64


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
@pytest.mark.parametrize(("encoding", "size", "resident"), [("jpeg", None, False), ("raw", (90, 70), True)])
def test_a_random_crop_is_a_window_of_the_padded_image(sets, encoding, size, resident, mode):
    data = sets(encoding, size)
    crop = prep.RandomCrop(100, (1, 2, 3, 4), pad_if_needed=True, fill=(7, 8, 9), padding_mode=mode, mask_fill=255)
    columns = ["image", "mask", "geometry", "key"]
    for sample in samples(data.batches(7, crop=crop, flip=True, columns=columns, resident=resident, workers=0)):
        (left, top, right, bottom), flipped = box_in_source(sample["geometry"], (100, 100))
        image, mask = map(np.asarray, stored(data, sample["key"]))
        for ours, plane, fill in zip(
            (*np.moveaxis(sample["image"], 2, 0), sample["mask"]),
            (*np.moveaxis(image, 2, 0), mask),
            (7, 8, 9, 255),
            strict=True,
        ):
            padded = np.pad(plane, 50, mode, **{"constant_values": fill} if mode == "constant" else {})
            assert np.array_equal(ours, mirrored(padded[top + 50 : bottom + 50, left + 50 : right + 50], flipped))


def draw(crop, size, count=20_000):
    return crop.draw(np.tile(size, (count, 1)), lambda name: seeded.uniform(np.arange(count), name))


def test_a_random_crop_reaches_every_place_that_torchvision_does():
    corners = draw(prep.RandomCrop(32, padding=(4, 2)), (32, 32)).corners
    assert (set(corners[:, 0]), set(corners[:, 1])) == (set(range(-2, 3)), set(range(-4, 5)))
    assert set(draw(prep.RandomCrop(32, pad_if_needed=True), (29, 34)).corners[:, 0]) == set(range(-3, 1))


def reference_box(height, width, scale, ratio):
    """torchvision's published rule, one sample at a time."""
    for _ in range(10):
        area, aspect = height * width * random.uniform(*scale), math.exp(random.uniform(*map(math.log, ratio)))
        across, down = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < across <= width and 0 < down <= height:
            return random.randint(0, height - down), random.randint(0, width - across), down, across
    down, across = min(height, round(width / ratio[0])), min(width, round(height * ratio[1]))
    return (height - down) // 2, (width - across) // 2, down, across


@pytest.mark.parametrize(("size", "scale"), [((375, 500), (0.08, 1)), ((500, 90), (0.08, 1)), ((60, 500), (0.9, 1))])
def test_resized_crops_are_drawn_as_torchvision_draws_them(size, scale):
    random.seed(0)
    geometry = draw(prep.RandomResizedCrop(224, scale), size)
    theirs = np.array([reference_box(*size, scale, (3 / 4, 4 / 3)) for _ in range(20_000)])
    for ours, reference in zip(np.hstack([geometry.starts, geometry.extents]).T, theirs.T, strict=True):
        assert ks_2samp(ours, reference).statistic < 0.02


@pytest.mark.parametrize("encoding", ["jpeg", "raw"])
def test_varied_sizes_without_a_crop_are_padded_with_zeros(sets, encoding):
    data = sets(encoding)
    for sample in samples(prep.Loader(data, 8, flip=True, mean=0.5, std=0.5, columns=ALL)):
        (image, mask), (_, height, width) = stored(data, sample["key"]), sample["image_shape"].tolist()
        box, flipped = box_in_source(sample["geometry"], (height, width))
        assert (box, sample["mask_shape"].tolist()) == ([0, 0, *image.size], [height, width])
        expected = np.zeros(sample["image"].shape, np.float32)
        expected[:, :height, :width] = (np.moveaxis(mirrored(image, flipped), 2, 0) - 127.5) / 127.5
        assert np.allclose(sample["image"], expected, atol=1e-6)
        assert np.array_equal(sample["mask"][:height, :width], mirrored(mask, flipped))
        assert sample["mask"].sum() == np.sum(mask, dtype=int)


JOBS = [{}, {"longest": 64}, *({"width": 80, "height": 50, "fit": fit} for fit in ("stretch", "cover", "pad", "crop"))]


@pytest.mark.parametrize("job", JOBS, ids=str)
@pytest.mark.parametrize(
    "crop", [None, prep.RandomResizedCrop(96), prep.RandomCrop(30, padding=6), prep.CenterCrop(40, 70)], ids=str
)
def test_boxes_masks_and_geometry_stay_on_their_painted_shapes(sets, job, crop):
    seen = 0
    for sample in samples(sets("painted", **job).batches(7, crop=crop, flip=True, columns=ALL, workers=0)):
        matrix, real = sample["geometry"], sample["box_labels"] >= 0
        boxes = dict(zip(sample["box_labels"][real].tolist(), sample["boxes"][real], strict=True))
        stored_pixel = np.abs(matrix.diagonal()[:2]).max() * 2.7 + 1
        assert (sample["boxes"][~real] == -1).all()
        assert sample["box_ids"][real].tolist() == [10 * number_of(sample["key"]) + label for label in boxes]
        for label, (x1, y1, x2, y2) in scene(number_of(sample["key"]))[2]:
            rows, columns = np.nonzero(sample["mask"] == label)
            if not len(rows):
                assert label not in boxes or min(boxes[label][2:] - boxes[label][:2]) <= stored_pixel
                continue
            painted = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
            assert np.abs(boxes[label] - painted).max() <= stored_pixel / 2 + 0.5
            assert np.median(sample["image"][rows, columns], 0).argmax() == label - 1
            corners = np.sort(matrix[:2] @ [[x1, x2], [y1, y2], [1, 1]], 1).T
            assert (corners[0] - 0.01 <= boxes[label][:2]).all() and (boxes[label][2:] <= corners[1] + 0.01).all()
            if not crop and job.get("fit") not in ("cover", "crop"):
                assert np.allclose(corners.ravel(), boxes[label], atol=1e-3)
            seen += 1
    assert seen > 5


def test_columns_get_the_same_geometry_without_their_image(sets):
    options = {"crop": prep.RandomResizedCrop(32), "flip": True, "shuffle": True, "workers": 0}
    whole = next(iter(sets("jpeg").batches(COUNT, columns=ALL, **options)))
    for name in ("mask", "boxes", "box_labels", "geometry"):
        batch = next(iter(sets("jpeg").batches(COUNT, columns=[name], **options)))
        assert list(batch) == [name]
        assert np.array_equal(batch[name], whole[name])


def test_the_decoder_leaves_varied_images_unpadded_with_their_boxes(sets):
    data = sets("painted")
    table = {name: np.fromiter(values, object) for name, values in pq.read_table(data.uri).to_pydict().items()}
    for sample in samples(prep.decoder(data.uri, flip=True, seed=1, dtype="uint8", columns=ALL)(table)):
        image, mask, boxes = scene(number_of(sample["key"]))
        _, flipped = box_in_source(sample["geometry"], image.size[::-1])
        assert np.array_equal(np.moveaxis(sample["image"], 0, 2), mirrored(image, flipped))
        assert np.array_equal(sample["mask"], mirrored(mask, flipped))
        lefts = [image.width - x2 if flipped else x1 for _, (x1, _, x2, _) in boxes]
        assert sample["boxes"][:, 0].tolist() == [*lefts, -1, -1, -1][:3]


@pytest.mark.parametrize(("encoding", "column"), [("jpeg", "image"), ("raw", "image"), ("raw", "mask")])
def test_the_decoder_raises_for_a_damaged_value(sets, encoding, column):
    data = sets(encoding)
    value = pq.read_table(data.uri)[column][0].as_py()
    for bad in (b"", value[:10], value[: len(value) // 2], b"\xff" * len(value)):
        with pytest.raises(prep.PrepError, match="is damaged"):
            list(
                prep.decoder(data.uri, crop=prep.CenterCrop(200), columns=[column])(
                    {column: np.fromiter([bad], object)}
                )
            )


def test_the_size_may_change_between_epochs_and_a_resume_is_exact(sets):
    def loader():
        return prep.Loader(sets("jpeg"), 8, crop=prep.RandomResizedCrop(24), flip=True, workers=0)

    first, sides = loader(), []
    for batch in first:
        first.crop = prep.RandomResizedCrop(48)
        sides.append(batch["image"].shape[-1])
    state, second = first.state_dict(), loader()
    second.load_state_dict(state)
    second.crop = prep.RandomResizedCrop(48)
    for one, other in zip(first, second, strict=True):
        assert all(torch.equal(one[name], other[name]) for name in one)
        sides.append(one["mask"].shape[-1])
    assert sides == [24] * 3 + [48] * 3


@pytest.mark.parametrize("crop", [None, prep.RandomResizedCrop(32)])
def test_a_transform_gets_each_samples_own_mask_and_boxes(sets, crop):
    def halved(sample):
        assert sample["mask"].shape == sample["image"].shape[1:] and (sample["box_labels"] >= 0).all()
        return sample | {"image": sample["image"][:, ::2], "mask": sample["mask"][::2], "boxes": sample["boxes"] / 2}

    plain, changed = (next(iter(prep.Loader(sets("jpeg"), 8, crop=crop, transform=own))) for own in (None, halved))
    assert plain.keys() == changed.keys()
    assert torch.equal(plain["image"][:, :, ::2], changed["image"]) and torch.equal(
        plain["mask"][:, ::2], changed["mask"]
    )
    assert torch.equal(plain["boxes"].where(plain["boxes"] < 0, plain["boxes"] / 2), changed["boxes"])
    with pytest.raises(prep.PrepError, match="another number of box_labels than of boxes"):
        next(iter(prep.Loader(sets("jpeg"), 8, transform=lambda own: own | {"boxes": own["boxes"][:1]}, workers=0)))


def test_floats_and_frames_are_cropped_as_pixels_are(sets):
    options = {"crop": prep.RandomCrop(64, padding=9, fill=30), "columns": ["image"], "mean": None}
    pixels, floats = (sets("raw", (90, 70), mean=0.5, std=0.25, dtype=dtype) for dtype in ("uint8", "float32"))
    batches = [
        next(iter(prep.Loader(own, COUNT, shuffle=False, resident=kept, **options)))["image"]
        for own in (pixels, floats)
        for kept in (False, True)
    ]
    keys = [[row["key"] for row in own] for own in (pixels, floats)]
    assert keys[0] == keys[1]
    assert all(torch.equal(batches[0], own) for own in batches)


def test_another_device_gets_padded_images_and_wide_masks(sets):
    batch = next(iter(prep.Loader(sets("raw"), 4, device="meta")))
    assert (batch["image"].dtype, batch["mask"].dtype, batch["mask"].device.type) == (
        torch.float32,
        torch.int64,
        "meta",
    )
    options = {"device": "meta", "resident": True, "columns": ["image", "mask"]}
    loader = prep.Loader(sets("raw", (90, 70)), 4, crop=prep.RandomCrop(80, padding=9), **options)
    assert next(iter(loader))["image"].shape == (4, 3, 80, 80)
    with pytest.raises(prep.PrepError, match="resized on the CPU"):
        loader.crop = prep.RandomResizedCrop(8)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: prep.RandomResizedCrop(0), "size of RandomResizedCrop can't be 0"),
        (lambda: prep.RandomResizedCrop(224.5), "whole numbers"),
        (lambda: prep.RandomResizedCrop(8, scale=(1, 0.5)), "scale"),
        (lambda: prep.RandomResizedCrop(8, ratio=1), "ratio"),
        (lambda: prep.RandomResizedCrop(8, interpolation="area"), "one of nearest"),
        (lambda: prep.RandomResizedCrop(8, antialias=False), "antialias"),
        (lambda: prep.RandomCrop(8, padding=(1, 2, 3)), "one number, two or four"),
        (lambda: prep.RandomCrop(8, padding_mode="wrap"), "one of constant"),
        (lambda: prep.CenterCrop(8, resize="256"), "resize"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(prep.PrepError, match=message):
        make()


def test_what_varied_sizes_rule_out_is_refused_at_once(sets):
    with pytest.raises(prep.PrepError, match=r"does not fit in images as narrow as .* pad_if_needed"):
        sets("raw").batches(4, crop=100)
    with pytest.raises(prep.PrepError, match="rows of one shape"):
        sets("raw").batches(4, crop=prep.CenterCrop(8), resident=True)
    with pytest.raises(prep.PrepError, match="varied sizes"):
        _ = sets("raw").image_size
