"""Print the trainers' stacks for people, with equal ones grouped and the user's line first."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from .reports import Frame, Trainer


def describe_stacks(trainers: Iterable[Trainer]) -> str:
    """Return a paragraph for each distinct stack. The rarest is first, as it is the odd one out."""
    paragraphs = []
    for group in rarest_first(trainers, lambda trainer: tuple(_lines_of(trainer))):
        first, *rest = _lines_of(group[0])
        ranks = name_ranks(trainer["rank"] for trainer in group).capitalize()
        paragraphs.append("\n".join([f"{ranks}: {first}", *rest]))
    return "\n\n".join(paragraphs)


def rarest_first(
    trainers: Iterable[Trainer], key: Callable[[Trainer], Hashable]
) -> list[list[Trainer]]:
    """Return the trainers in groups that are alike: the smallest first, and otherwise by rank."""
    groups: dict[Hashable, list[Trainer]] = {}
    for trainer in sorted(trainers, key=lambda each: each["rank"]):
        groups.setdefault(key(trainer), []).append(trainer)
    return sorted(groups.values(), key=len)


def place_of(stack: Sequence[Frame]) -> str | None:
    """Return the user's innermost line as `file.py:LINE`, or failing that a library's."""
    frame = next((each for each in stack if each["is_own"]), stack[0] if stack else None)
    return f"{frame['file']}:{frame['line']}" if frame else None


def name_ranks(ranks: Iterable[int]) -> str:
    """Return words such as "rank 3" or "ranks 0-2, 7"."""
    numbers = sorted(set(ranks))
    spans = []
    for _, pairs in itertools.groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0]):
        run = [str(number) for _, number in pairs]
        spans += [f"{run[0]}-{run[-1]}"] if len(run) > 2 else run
    return f"rank{'s' * (len(numbers) > 1)} {', '.join(spans)}"


def _lines_of(trainer: Trainer) -> Iterator[str]:
    place = place_of(trainer["stack"])
    if not place:
        yield "has ended" if trainer["has_ended"] else f"{trainer['program']}, with no Python stack"
    elif trainer["has_ended"]:
        yield f"last seen at {place}"
    else:
        yield f"{place}, waiting in {trainer['collective']}" if trainer["collective"] else place
    yield from _frames(trainer["stack"], "  ")
    for helper in trainer["helpers"]:
        place = place_of(helper["stack"])
        yield f"  Its {helper['name']}" + (f": {place}" if place else "")
        yield from _frames(helper["stack"], "    ")


def _frames(stack: Sequence[Frame], indent: str) -> Iterator[str]:
    """Yield the user's calls from the innermost out, and then the libraries' inside them."""
    own = [frame for frame in stack if frame["is_own"]]
    for frame in own:
        source = f": {frame['source']}" if frame["source"] else ""
        yield f"{indent}{frame['file']}:{frame['line']} in {frame['function']}{source}"
    inside = list(itertools.takewhile(lambda frame: not frame["is_own"], stack))
    for frame in reversed(inside):
        yield f"{indent}  -> {frame['file']}:{frame['line']} in {frame['function']}"
