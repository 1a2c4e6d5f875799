"""Choosing the columns of episodes, from the first few."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from prep.errors import PrepError, Reject, Unusable
from prep.fields import FIRST_STEP, STEPS, AnyField, Array, Field, Frames, PixelMaps, Text
from prep.kernels import LARGE_ROW_BYTES
from prep.kernels.episode_fields import (
    RESERVED,
    Arrays,
    Fields,
    as_picture,
    cast,
    channels_last,
    first_steps,
    holds_maps,
    is_camera,
    is_map,
    is_steady,
    length_of,
    resized_maps,
    value_column,
)
from prep.kernels.stored_episodes import StoredEpisodes
from prep.ops.placement import Size
from prep.records import Episode, Streamed

if TYPE_CHECKING:
    from prep.kernels.episodes import Episodes

_PROBES = 5
"""Fields and shapes are those of most of the first episodes, so that one bad one does not condemn the rest."""

_MOST_WHOLE = 16

_PROBE_BYTES = 256 << 20
"""Those are in memory together, so large ones are fewer."""


def resolve_episodes(
    asked: Episodes, first: Iterator[Any], saved: Sequence[AnyField], episode_of: Callable[[Any], Episode]
) -> StoredEpisodes:
    episodes, sizes = _probed(asked, first, episode_of, saved)
    if saved:
        maps = [column.name for column in saved if isinstance(column, Array)]
        whole = [column.name for column in saved if column.shape[:1] != (-1,)]
    else:
        deep, named = asked.frames.bits is None, asked.cameras or ()
        maps = _usual(
            [[n for n, own in e.cameras.items() if n not in named and holds_maps(n, own, deep)] for e in episodes]
        )
        whole = _of_whole_episodes(asked, episodes)
    episodes = [own.regrouped(maps, whole) for own in episodes]
    _check_names(asked, episodes if not saved else [])
    names = _usual([[n for n in (*own.arrays, *own.streams) if asked.keeps(n, own)] for own in episodes])
    names += [n for n in asked.fields or () if n not in names and any(n in e.arrays | e.streams for e in episodes)]
    if saved and asked.transform is None:
        names = [column.name for column in saved if column.shape[:1] == (-1,)]
    elif asked.fields:
        names.sort(key=[*asked.fields, *names].index)
    results = []
    for episode in episodes:
        with suppress(Reject):
            results.append(asked.kept(episode, names, [c.name for c in saved if isinstance(c, Frames)]))
    heads = [own.arrays | {n: cast(_head(s), asked.cast) for n, s in own.streams.items()} for own in results]
    arrays, filmed = _array_columns(asked, heads, results)
    cameras = [name for name in asked.cameras or _usual([list(own.cameras) for own in episodes]) if name not in filmed]
    cameras = filmed + cameras * (asked.cameras != ())
    values = _value_columns(asked, episodes)
    if saved:
        arrays = [column for column in saved if isinstance(column, Array) and column.free_sides]
        cameras = [column.name for column in saved if isinstance(column, Frames)]
        values = [column for column in saved if column.shape[:1] != (-1,) and column not in (STEPS, FIRST_STEP)]
    kernels = {
        name: asked.frames_of(name).resolve_frames(
            _frames(name, results or episodes), [c for c in saved if c.name == name]
        )
        for name in cameras
    }
    _check_columns(asked, arrays, cameras, values)
    limits = {name: _bound(name, bound, {own.name: own for own in arrays}) for name, bound in asked.limits.items()}
    steps = sum(map(_about_steps, results)) / max(1, len(results))
    usual = steps * (sum(c.decoded_bytes for c in arrays) + sum(k.row_bytes(0) for k in kernels.values()))
    streamed = any(isinstance(own, Streamed) for e in episodes for own in (e.cameras | e.streams).values())
    return StoredEpisodes(
        asked,
        episode_of,
        tuple(names),
        tuple(arrays),
        kernels,
        tuple(values),
        tuple(maps),
        limits,
        divisible=not saved or FIRST_STEP in saved,
        growth=1 if streamed else usual / max(1, sum(sizes) / max(1, len(sizes))),
        usual_bytes=usual,
        large=max([usual * (not streamed), *sizes]) > LARGE_ROW_BYTES,
        streamed=streamed,
    )


def _probed(
    asked: Episodes, first: Iterator[Any], episode_of: Callable[[Any], Episode], saved: Sequence[AnyField]
) -> tuple[list[Fields], list[int]]:
    """The first episodes that can be read, and the bytes that each holds."""
    episodes, sizes, why = [], [], "each is damaged, incomplete or too large"
    for record in first:
        try:
            episode = Fields.of(episode_of(record))
            for name, own in (episode.cameras | episode.streams).items():
                chosen = asked.cameras if name in episode.cameras else asked.fields
                if isinstance(own, Streamed) and (chosen is None or name in chosen):
                    _try_reading(name, own)
        except Reject as reject:
            why = f"this one is a reject ({f'{reject.reason}: {reject.detail}'.strip(': ')})"
            continue
        frames = (frame for own in episode.cameras.values() if isinstance(own, list) for frame in own)
        episodes.append(episode)
        sizes.append(sum(own.nbytes for own in episode.arrays.values()) + sum(map(len, frames)))
        if len(episodes) == _PROBES or sum(sizes) > _PROBE_BYTES:
            break
    if not episodes and not saved:
        raise Unusable(f"neither it nor any sample before it can be read: {why}.")
    return episodes, sizes


def _try_reading(name: str, field: Streamed) -> None:
    try:
        _head(field)
    except Reject as reject:
        flag = "--cameras" if field.camera else "--fields"
        where = f". That is its {name}, which {flag} can leave out" * (name != "frames")
        raise Reject(reject.reason, reject.detail + where) from None


def _of_whole_episodes(asked: Episodes, episodes: Sequence[Fields]) -> list[str]:
    """The few numbers, such as a camera's matrix, whose length is never that of their episode.

    Raises for a longer array that never has it, since every episode would be a reject.
    """
    odd: list[dict[str, tuple[int, int]]] = []
    for own in episodes:
        kept = {name: steps for name, steps in (own.arrays | own.streams).items() if asked.keeps(name, own)}
        lengths = {name: length_of(steps) for name, steps in (kept | own.cameras).items()}
        counts = Counter(lengths.values())
        steps = max(counts, key=lambda length: (counts[length], length), default=0)
        odd.append({name: (lengths[name], steps) for name in kept if lengths[name] != steps})
    whole = [name for name in odd[0] if all(name in own for own in odd)]
    for name in whole:
        (length, steps), *others = (own[name] for own in odd)
        near = all(abs(own - steps) == 1 for own, steps in [(length, steps), *others])
        if length > _MOST_WHOLE or near or any(own != length for own, _ in others):
            if len(episodes) == 1:
                return []
            raise PrepError(
                f"In each of the first episodes, {name} has not as many steps as the rest, such as {length:,} for "
                f"{steps:,}. Leave it out with --fields, or make it fit in a function for Episodes(read=)."
            )
    return [name for name in whole if name in episodes[0].arrays]


def _check_names(asked: Episodes, episodes: Sequence[Fields]) -> None:
    """Raise for a field or a camera that is asked for, and that none of the episodes has."""
    fields = dict.fromkeys(n for e in episodes for n in (*e.arrays, *e.streams, *e.texts, *e.values))
    cameras = dict.fromkeys(name for episode in episodes for name in episode.cameras)
    cameras |= {n: None for e in episodes for n, a in e.arrays.items() if is_camera(n, a.dtype, a.shape[1:], True)}
    cameras |= {n: None for e in episodes for n in e.streams if n in (asked.cameras or ())}
    for flag, chosen, present in (("fields", asked.fields, fields), ("cameras", asked.cameras, cameras)):
        if episodes and (unknown := [name for name in chosen or () if name not in present]):
            why = f" {unknown[0]} is there, but it is neither numbers nor text." * any(
                unknown[0] in e.others for e in episodes
            )
            why += " Cameras are chosen with --cameras." * (unknown[0] in cameras)
            raise PrepError(f"--{flag} names {unknown[0]}, but the episodes have {', '.join(present) or 'none'}.{why}")


def _array_columns(
    asked: Episodes, episodes: Sequence[Arrays], kept: Sequence[Fields]
) -> tuple[list[Array], list[str]]:
    """The columns of the arrays that most of them have, and the names of those that are frames instead."""
    from prep.ops.decode import shape_of

    forms, filmed, columns = [], [], dict[str, Array]()
    for arrays, own in zip(episodes, kept, strict=True):
        filmed.append([n for n, a in arrays.items() if is_camera(n, a.dtype, a.shape[1:], n in (asked.cameras or ()))])
        sizes = set[Size]()
        for name in (*filmed[-1], *(n for n in own.cameras if asked.cameras is None or n in asked.cameras)):
            with suppress(Reject):
                sizes.update(shape_of(frame)[:2] for frame in islice(_frames(name, [own]), 1))
        forms.append([(n, _kind(a), *_form(asked, n, a, sizes)) for n, a in arrays.items() if n not in filmed[-1]])
    for name, kind, type_, shape in _usual(forms):  # One episode with values too large for the cast widens it.
        dtype = np.result_type(*(own[name].dtype for own in episodes if name in own and _kind(own[name]) == kind))
        columns.setdefault(name, type_(name, dtype.name, (-1, *shape)))
    return list(columns.values()), [name for name in _usual(filmed) if name not in columns]


def _form(asked: Episodes, name: str, array: NDArray[Any], cameras: set[Size]) -> tuple[type[Array], tuple[int, ...]]:
    """Its column's type, and the shape of a stored step."""
    if len(array) and is_map(name, (maps := channels_last(array[:1])).shape[1:], cameras):
        return PixelMaps, resized_maps(maps, asked.frames_of(name)).shape[1:]
    return Array, array.shape[1:]


def _value_columns(asked: Episodes, episodes: Sequence[Fields]) -> list[AnyField]:
    """For the texts and single values. Text that changes at most steps is left out: each would be a row."""
    columns: list[AnyField | None] = []
    for name in dict.fromkeys(name for own in episodes for name in (*own.texts, *own.values)):
        texts = [own.texts[name] for own in episodes if name in own.texts]
        values = [own.values[name] for own in episodes if name in own.values]
        if asked.fields is not None and name not in asked.fields:
            continue
        if texts:
            columns.append(Text(name) if is_steady(texts) or asked.fields else None)
        else:
            column = value_column(name, values)
            columns.append(column if asked.fields or isinstance(column, Text) or len(values) == len(episodes) else None)
    return list(filter(None, columns))


def _check_columns(asked: Episodes, arrays: Sequence[Array], cameras: Sequence[str], values: Sequence[Field]) -> None:
    if not (arrays or cameras):
        raise PrepError("The first episodes have no array of numbers in common. Check the input, and --fields.")
    names = [*(column.name for column in (*arrays, *values)), *cameras]
    if taken := [name for name in names if name in RESERVED or names.count(name) > 1]:
        raise PrepError(f"A field can't be named {taken[0]}. Leave it out with --fields, or rename it in a transform.")
    sized = [*cameras, *(column.name for column in arrays if isinstance(column, PixelMaps))]
    if unknown := [name for name in asked.sizes if name not in sized]:
        raise PrepError(f"--sizes names {unknown[0]}, but the cameras are {', '.join(sized) or 'none'}.")
    if (asked.frames.width or asked.frames.shrinks) and not sized:
        warnings.warn("A size is given for frames, but these episodes have no camera.", stacklevel=1)


def _head(field: Streamed) -> Any:
    """Its first step, in a list."""
    if not (steps := first_steps(field, 1)):
        raise Reject("empty")
    return steps


def _frames(name: str, episodes: Sequence[Fields]) -> Iterator[Any]:
    """The first few of each episode."""
    for episode in episodes:
        with suppress(Reject):
            steps = (episode.cameras | episode.arrays | episode.streams).get(name, ())
            yield from map(as_picture, first_steps(steps, 2 if isinstance(steps, Streamed) else 32))


def _about_steps(episode: Fields) -> int:
    each = (episode.arrays | episode.streams | episode.cameras).values()
    return next(map(length_of, each), 0)


def _kind(array: NDArray[Any]) -> str:
    """The array's type, with all floats as one."""
    return "float" if array.dtype.kind == "f" else str(array.dtype.name)


def _bound(name: str, bound: Any, columns: Mapping[str, Field]) -> Any:
    if name not in columns:
        raise PrepError(f"There are limits for {name}, but the stored fields are {', '.join(columns)}.")
    width = int(np.prod(columns[name].shape[1:]))
    choices = bound if isinstance(bound, tuple) and bound and isinstance(bound[0], tuple) else (bound,)
    for choice in choices:
        if np.size(choice) in (1, width):
            return choice
    counts = " or ".join(str(np.size(choice)) for choice in choices)
    raise PrepError(f"There are {counts} limits for {name}, which has {width} dimensions. Pass others with --limits.")


def _usual(lists: list[list[Any]]) -> list[Any]:
    """What at least half of the lists hold, in the order first met."""
    counts = Counter(item for items in lists for item in items)
    return [item for item, count in counts.items() if 2 * count >= len(lists)]
