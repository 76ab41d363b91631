"""The catalog as docs/reference.md."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from hebelnet.config.dump import plain
from hebelnet.config.hints import alternatives, is_class, kind_of
from hebelnet.config.reference.catalog import FAMILIES, TOP, Entry, is_section, sections, types
from hebelnet.config.signatures import Key
from hebelnet.core.errors import InputError
from hebelnet.core.registry import Registered
from hebelnet.layers import Layer
from hebelnet.layers.dense import DEFAULTS
from hebelnet.losses import Loss

HEAD = """\
# Config reference

Every key, with its default; a **bold** one is required. Any other is off, or settled by the data.
A flag is true or false. In Python, keys are arguments of the same names. `bin/make-reference`
writes this page from the code."""
ESCAPED_BAR = "\\|"
MARKUP_OUTSIDE_CODE = re.compile(r"[*_](?=[^`]*(`[^`]*`[^`]*)*$)")
WORDS = {int: "integer", float: "number", bool: "flag", str: "text", Path: "file"}


def markdown() -> str:
    return "\n\n".join(_blocks()) + "\n"


def _blocks() -> Iterator[str]:
    yield HEAD
    for entry in sections():
        yield "## Top level" if entry.name == TOP else f"## {entry.name}"
        yield from _keys(entry, entry.keys)
    for family in FAMILIES:
        entries = list(types(family))
        yield f"## {family.registry_family.capitalize()}s"
        yield _table(["`type`, class", "Keys", "What it is"], map(_type_row, entries))
        yield _table(["Key", "Type", "Meaning"], _shared_keys(entries))
        if family is Layer:
            hidden = next(entry for entry in entries if entry.name == "hidden")
            yield "### Weight options"
            yield from _keys(hidden, {name: hidden.keys[name] for name in DEFAULTS})


def _keys(entry: Entry, keys: Mapping[str, Key]) -> Iterator[str]:
    rows = ([_key(name, key), _type(key.hint), entry.meaning(name)] for name, key in keys.items())
    yield _table(["Key", "Type", "Meaning"], rows)


def _key(name: str, key: Key) -> str:
    if key.required:
        return f"**`{name}`**"
    return (
        f"`{name}`" if (default := _default(key.default)) in ("", "null") else f"`{name}={default}`"
    )


def _type_row(entry: Entry) -> list[str]:
    keys = [_key(name, key) for name, key in _own_keys(entry).items()]
    keys += ["[weight options](#weight-options)"] * (len(keys) < len(entry.keys))
    summary = MARKUP_OUTSIDE_CODE.sub(r"\\\g<0>", entry.summary)
    return [f"`{entry.name}`, `{entry.owner.__name__}`", ", ".join(keys), summary]


def _shared_keys(entries: Sequence[Entry]) -> list[list[str]]:
    """A key stands once for all the types in which it means the same."""
    owners: dict[tuple[str, str, str], list[str]] = {}
    for entry in entries:
        for name, key in _own_keys(entry).items():
            owners.setdefault((name, _type(key.hint), entry.meaning(name)), []).append(entry.name)
    meanings = Counter(name for name, _, _ in owners)
    return [
        [f"`{name}`" + f" of {', '.join(found)}" * (meanings[name] > 1), *rest]
        for (name, *rest), found in sorted(owners.items())
    ]


def _own_keys(entry: Entry) -> dict[str, Key]:
    weighted = entry.keys.keys() >= DEFAULTS.keys()
    return {name: key for name, key in entry.keys.items() if not (weighted and name in DEFAULTS)}


def _table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [
        f"| {' | '.join(cell.replace('|', ESCAPED_BAR) for cell in row)} |"
        for row in (titles, *rows)
    ]
    return "\n".join([lines[0], "|---" * len(titles) + "|", *lines[1:]])


def _default(value: Any) -> str:
    try:
        return json.dumps(plain(value)).replace('"', "")
    except InputError:  # there is no default, or none that a config could hold
        return ""


def _type(hint: Any) -> str:
    hints = [each for each in alternatives(hint) if each is not type(None)]
    return " or ".join(dict.fromkeys(map(_single, hints))) if all(map(kind_of, hints)) else "any"


def _single(hint: Any) -> str:
    inner = get_args(hint)
    if get_origin(hint) is Literal:
        return ", ".join(f"`{choice}`" for choice in inner)
    if kind_of(hint) == "scalar":
        return WORDS[hint]
    if hint is Loss:
        return "[your own](layers.md#your-own-loss)"
    if is_class(hint, Registered):
        return f"[{hint.registry_family}](#{hint.registry_family}s)"
    if kind_of(hint) == "mapping":
        return "section" if is_section(hint) else "mapping"
    if get_origin(hint) is tuple and inner[-1] is not ...:
        return (
            f"{len(inner)} of {_type(inner[0])}"
            if inner[2:]
            else f"[{', '.join(map(_type, inner))}]"
        )
    return f"[{_type(inner[0]) if inner else 'any'}, ...]"
