"""Putting real values back where an edited body still shows the mask. When in doubt, it refuses."""

import re
from collections import defaultdict
from collections.abc import Sequence

from dlq.payloads import jsontext
from dlq.payloads.pieces import child
from dlq.payloads.splicing import EditError, Member, members, splice
from dlq.payloads.veil import Veil
from triage.diagnosis.masking import MASK

_LABEL = re.compile(r"\W*(\w*)")


def in_json(new: str, old: str, path: str, veil: Veil) -> str:
    if MASK not in new:
        return new
    if new == jsontext.MASKED:
        return old
    if new[0] != old[0] or veil.hides(path):
        raise _unclear(path)
    if new[0] == '"':
        real = jsontext.unquote(old)
        restored = in_text(jsontext.unquote(new), real, veil.value(path, real), path)
        return old if restored == real else jsontext.quote(restored)
    edited, originals = list(members(new)), list(members(old))
    match = _match_fields if new[0] == "{" else _match_items
    pairs = match(new, edited, old, originals, path, veil)
    changes = []
    for position, member in enumerate(edited):
        if MASK not in new[member.start : member.end]:
            continue
        if position not in pairs:
            raise _unclear(child(path, member.name))
        original = originals[pairs[position]]
        inner = child(path, veil.name(original.name)) if new[0] == "{" else path
        if MASK in member.name:
            changes.append((member.start, member.name_end, old[original.start : original.name_end]))
        value = in_json(_value(new, member), _value(old, original), inner, veil)
        changes.append((member.value_start, member.end, value))
    return splice(new, changes)


def _value(text: str, member: Member) -> str:
    return text[member.value_start : member.end]


def _match_fields(
    new: str, edited: list[Member], old: str, originals: list[Member], path: str, veil: Veil
) -> dict[int, int]:
    names, looks = [m.name for m in edited], [veil.name(m.name) for m in originals]
    pairs = _match(names, looks, [old[m.start : m.end] for m in originals])
    if any(MASK in name and names.count(name) > 1 for name in set(names)):
        # Fields whose names are masked can be told apart only by their values.
        return _match_items(new, edited, old, originals, path, veil) | {
            mine: theirs for mine, theirs in pairs.items() if MASK not in names[mine]
        }
    return pairs


def _match_items(
    new: str, edited: list[Member], old: str, originals: list[Member], path: str, veil: Veil
) -> dict[int, int]:
    """Items are known by how they look, as they may have moved. One changed item is known by being left."""
    reals = [old[m.start : m.end] for m in originals]
    looks = [_look(real, path, veil) for real in reals]
    mine = [_look(new[m.start : m.end], path, Veil(None)) for m in edited]
    pairs = _match(mine, looks, reals)
    taken = set(pairs.values())
    for opener in '{["':
        changed = [i for i, look in enumerate(mine) if i not in pairs and look[0] == opener]
        left = [i for i, look in enumerate(looks) if i not in taken and look[0] == opener]
        if len(changed) == len(left) == 1 and MASK in looks[left[0]]:
            pairs[changed[0]] = left[0]
    return pairs


def _look(text: str, path: str, veil: Veil) -> str:
    return "".join(jsontext.indent(jsontext.scan(text, veil, path)))


def _match(edited: Sequence[str], looks: Sequence[str], reals: Sequence[str]) -> dict[int, int]:
    """Pair positions that look alike: in order if all are still there, or any if all are really alike."""
    theirs, mine = _positions(looks), _positions(edited)
    pairs: dict[int, int] = {}
    for look, positions in mine.items():
        if len(positions) == len(theirs[look]):
            pairs.update(zip(positions, theirs[look], strict=True))
        elif len({reals[position] for position in theirs[look]}) == 1:
            pairs.update(dict.fromkeys(positions, theirs[look][0]))
    return pairs


def _positions(looks: Sequence[str]) -> defaultdict[str, list[int]]:
    found = defaultdict(list)
    for position, look in enumerate(looks):
        found[look].append(position)
    return found


def in_text(new: str, old: str, shown: str, path: str = "") -> str:
    """Each mask is known by the word before it. Masks after one word must keep what lies between them."""
    if new == shown:
        return old
    if MASK not in new:
        return new
    parts, kept = new.split(MASK), shown.split(MASK)
    reals = _hidden(old, kept, path)
    labels, old_labels = _labels(parts), _labels(kept)
    pairs = _match(labels, old_labels, reals)
    if len(pairs) < len(labels):
        raise _unclear(path)
    for positions in _positions(labels).values():
        first, last = positions[0], positions[-1]
        differ = len({reals[pairs[position]] for position in positions}) > 1
        if differ and parts[first + 1 : last + 1] != kept[pairs[first] + 1 : pairs[last] + 1]:
            raise _unclear(path)
    return "".join(part + reals[pairs[position]] for position, part in enumerate(parts[:-1])) + parts[-1]


def _labels(parts: list[str]) -> list[str]:
    found = (_LABEL.match(part[-100:][::-1]) for part in parts[:-1])
    return [match[1] if match else "" for match in found]


def _hidden(old: str, kept: list[str], path: str) -> list[str]:
    """What each mask stands for. Reading from either end must give the same."""
    forwards = _between(old, kept)
    backwards = _between(old[::-1], [part[::-1] for part in reversed(kept)])
    if forwards is None or backwards is None or forwards != [real[::-1] for real in reversed(backwards)]:
        raise _unclear(path)
    return forwards


def _between(text: str, kept: list[str]) -> list[str] | None:
    if len(kept) < 2 or not (text.startswith(kept[0]) and text.endswith(kept[-1])):
        return None
    reals, at, stop = [], len(kept[0]), len(text) - len(kept[-1])
    for part in kept[1:-1]:
        found = text.find(part, at, stop)
        if found < 0:
            return None
        reals.append(text[at:found])
        at = found + len(part)
    return [*reals, text[at:stop]]


def _unclear(path: str) -> EditError:
    place = f" at “{path[-80:]}”" if path and "@" not in path else ""
    return EditError(
        f"It is not clear which real value the {MASK}{place} stands for. Leave it where it was and change "
        "one item at a time, write the value out, or set the field by its path."
    )
