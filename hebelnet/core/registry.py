"""Names for layers, optimizers and schedules, so that a file can ask for one without running code.

Defining a subclass registers it. An instance remembers the arguments it was made with, which is
all that a checkpoint needs to make it again.
"""

import functools
import inspect
import re
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from types import FunctionType
from typing import Any, ClassVar, Self

import numpy as np

from hebelnet.core.errors import InputError, SettingError, suggestion
from hebelnet.core.fingerprint import fingerprint

# Two tables, so that a built-in name added later cannot displace a user's class of that name.
_BUILT_IN: dict[str, dict[str, type[Any]]] = {}
_PLUGINS: dict[str, dict[str, type[Any]]] = {}
# Users' classes again, by family, name and module, since two modules may choose one name.
_BY_MODULE: dict[tuple[str, str, str], type[Any]] = {}
_signature = functools.lru_cache(256)(inspect.signature)  # a search asks thousands of times


class _Registration:
    """Enters a user's class in the tables, and does so again whenever it is unpickled.

    joblib and Ray pickle a script's classes by value. Reading one defines an empty class, which
    registers itself under its default name, and is then filled in or dropped for the original.
    """

    def __init__(self, cls: type["Registered"], name: str) -> None:
        self.cls, self.name = cls, name
        _PLUGINS.setdefault(cls.registry_family, {})[name] = cls
        _BY_MODULE[cls.registry_family, name, cls.__module__] = cls

    def __reduce__(self) -> tuple[Any, ...]:
        return _Registration, (self.cls, self.name)


class Registered:
    """Base of each family.

    `class MyScaleLayer(Layer)` is called `my_scale`; `class Foo(Layer, name="bar")` chooses its
    name, and `name=""` keeps a base class out of the registry.
    """

    registry_family: ClassVar[str]
    type_name: ClassVar[str]
    _registration: ClassVar[_Registration]
    _call: tuple[tuple[Any, ...], dict[str, Any]]

    def __init_subclass__(cls, name: str | None = None) -> None:
        if name is None:
            words = re.sub(r"(?<=.)Layer$", "", cls.__name__)
            name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", words).lower()
        cls.type_name = name
        if name and is_built_in(cls):
            _BUILT_IN.setdefault(cls.registry_family, {})[name] = cls
        elif name:
            cls._registration = _Registration(cls, name)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        self._call = _copied((args, kwargs), lambda item: item)  # the caller may reuse its lists
        return self

    def __init__(self) -> None:
        """Takes nothing, so that a stray argument is refused and not just remembered."""

    def __repr__(self) -> str:
        args, kwargs = self._call
        shown = [*map(repr, args), *(f"{key}={value!r}" for key, value in kwargs.items())]
        return f"{type(self).__name__}({', '.join(shown)})"

    @classmethod
    def known_types(cls) -> dict[str, type[Self]]:
        """The family's classes by name. A user's class hides a built-in one of the same name."""
        return _BUILT_IN.get(cls.registry_family, {}) | _PLUGINS.get(cls.registry_family, {})

    @classmethod
    def find_type(cls, name: str) -> type[Self]:
        known = cls.known_types()
        if name not in known:
            hint = suggestion(name, known) or "; for one of your own, pass --plugin MODULE"
            message = (
                f"unknown {cls.registry_family} type {name!r} (known: {', '.join(sorted(known))})"
            )
            raise SettingError(message + hint, "type")
        return known[name]

    def given(self, key: str) -> Any:
        """The argument that the constructor was given under that name, or else None."""
        return (dict(zip(self._positions(), self._call[0], strict=False)) | self._call[1]).get(key)

    def replace_argument(self, key: str, value: Any) -> None:
        """Remember another value for an argument, so that checkpoints and clones have it."""
        args, kwargs, value = *self._call, _copied(value, lambda item: item)
        if key in (names := self._positions()[: len(args)]):
            self._call = (
                tuple((dict(zip(names, args, strict=True)) | {key: value}).values()),
                kwargs,
            )
        else:
            self._call = args, kwargs | {key: value}

    def follow_changes(self, original: Self) -> None:
        """Called on a clone, to take over what was set on the original besides its arguments."""

    def _positions(self) -> list[str]:
        return list(_signature(type(self).__init__).parameters)[1:]

    def arguments(self) -> dict[str, Any]:
        """What the constructor was given, by name, with the defaults filled in."""
        signature = _signature(type(self).__init__)
        bound = signature.bind(self, *self._call[0], **self._call[1])
        bound.apply_defaults()
        named: dict[str, Any] = {}
        for key, value in list(bound.arguments.items())[1:]:
            kind = signature.parameters[key].kind
            if kind is inspect.Parameter.VAR_KEYWORD:
                named |= value
            elif kind is not inspect.Parameter.VAR_POSITIONAL:
                named[key] = value
            elif value:
                raise InputError(f"{type(self).__name__} takes *{key}; name its arguments instead")
        return named


def is_built_in(item: object) -> bool:
    """Whether a class, a function or an object's class is hebelnet's own and not a user's."""
    defined = item if isinstance(item, type | FunctionType) else type(item)
    return defined.__module__.startswith("hebelnet.")


def describe(value: Any) -> Any:
    """Plain data from which `create` makes `value` again."""
    if isinstance(value, Registered):
        spec = {"family": value.registry_family, "type": type(value).type_name}
        if not is_built_in(value):
            if not value.type_name:
                raise InputError(f"{type(value).__name__} cannot be saved without a name")
            spec["plugin"] = type(value).__module__
        return spec | {"arguments": {k: describe(v) for k, v in value.arguments().items()}}
    if isinstance(value, Mapping):  # as pairs, because keys may be labels and need not be text
        return {"pairs": [[describe(key), describe(item)] for key, item in value.items()]}
    if isinstance(value, list | tuple | range):
        return [describe(item) for item in value]
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return value
    return describe(value.tolist()) if hasattr(value, "tolist") else value


def remember_assignments(item: Registered) -> None:
    """Make an attribute that was assigned later the argument, where the constructor just keeps it.

    For users' classes that never assign to themselves. A built-in one follows its edits already.
    """
    if is_built_in(item):
        return
    made, present = vars(clone(item, {})), vars(item)
    with suppress(InputError):  # it cannot be saved, which saving will say
        for key, given in item.arguments().items():
            if key in made and key in present and _outline(made[key]) == _outline(given):
                item.replace_argument(key, present[key])


def _outline(value: Any) -> Hashable:
    return fingerprint(describe(value))


def create(spec: Any) -> Any:
    """The inverse of `describe`. It looks names up and never imports."""
    if isinstance(spec, list):
        return [create(item) for item in spec]
    if not isinstance(spec, dict):
        return spec
    if "pairs" in spec:
        return {create(key): create(item) for key, item in spec["pairs"]}
    family, name, plugin = spec["family"], spec["type"], spec.get("plugin", "")
    cls = (_PLUGINS if plugin else _BUILT_IN).get(family, {}).get(name)
    cls = _BY_MODULE.get((family, name, plugin), cls)  # a class may have moved since it was saved
    if cls is None:
        remedy = (
            f"it was defined in {plugin!r}: import that module first, or pass it as --plugin"
            if plugin
            else "upgrade hebelnet"
        )
        raise InputError(f"unknown {family} type {name!r}; {remedy}")
    return cls(**{key: create(item) for key, item in spec["arguments"].items()})


def clone(value: Any, made: dict[int, Any]) -> Any:
    """`value` as its constructor first made it. What was shared stays shared, through `made`."""

    def remade(item: Any) -> Any:
        if isinstance(item, Registered) and id(item) not in made:
            args, kwargs = clone(item._call, made)
            made[id(item)] = type(item)(*args, **kwargs)
            made[id(item)].follow_changes(item)
        return made[id(item)] if isinstance(item, Registered) else item

    return _copied(value, remade)


def _copied(value: Any, convert: Callable[[Any], Any]) -> Any:
    """New dicts, lists and tuples, with all else in them converted."""
    if type(value) is dict:
        return {key: _copied(item, convert) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_copied(item, convert) for item in value)
    return convert(value)
