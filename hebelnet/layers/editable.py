"""Changing a layer after it was made: `layer.frozen = True`, `layer.dropout = 0.2`."""

import logging
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np

from hebelnet.core.edits import Constructed, note_edit
from hebelnet.core.errors import SettingError, require_flag
from hebelnet.core.fingerprint import fingerprint
from hebelnet.core.registry import is_built_in
from hebelnet.layers.parameter import Parameter

PARAMETER_OPTIONS = "l1", "l2", "max_norm", "rate_multiplier", "decay_multiplier"
SHAPELESS = (
    "activation",
    "eps",
    "class_weights",
    "task_weights",
    "threshold",
    "refit_bias",
    *PARAMETER_OPTIONS,
)
"""Besides a layer's `settings`, the arguments that may still change once it has weights."""
log = logging.getLogger("hebelnet")


class Editable(Constructed, name=""):
    """The part of a layer that makes an assignment take effect and be saved, or else refuses it.

    That holds for `frozen` on any layer, and for each argument of a built-in one.
    """

    settings: ClassVar[tuple[str, ...]]
    fitted: ClassVar[tuple[str, ...]]

    constant_parameters: tuple[str, ...] = ()
    """Own parameters that are never trained, such as running statistics."""

    _freeze: bool | None = None  # as last assigned, so that parameters made later follow it
    _is_settled = False  # until then, a user's layer may assign to itself, as it will when loaded

    @abstractmethod
    def walk(self, name: str = "") -> Iterator[tuple[str, Any]]: ...

    @abstractmethod
    def parameters(self) -> dict[str, Parameter]: ...

    @property
    def frozen(self) -> bool:
        """Whether training leaves the parameters alone, with those of inner layers."""
        if "frozen" in vars(self):
            return vars(self)["frozen"]  # type: ignore[no-any-return]
        learned = [p.frozen for _, layer in self.walk() for p in layer._learned().values()]
        return all(learned) if learned else bool(self.given("frozen"))

    @frozen.setter
    def frozen(self, value: bool) -> None:
        if is_built_in(self):
            require_flag("frozen", value)
        # A user's constructor may keep its argument here, and use it as it sees fit.
        first = not (is_built_in(self) or "frozen" in vars(self) or self.parameters())
        storing_argument = first and value is bool(self.given("frozen"))
        if self._constructing or storing_argument or not isinstance(value, bool | np.bool_):
            vars(self)["frozen"] = value
            return
        for _, layer in self.walk():
            vars(layer)["frozen"] = layer._freeze = bool(value)
            if layer.given("frozen") is not None or (is_built_in(layer) and layer._takes("frozen")):
                layer.replace_argument("frozen", bool(value))
            layer._apply_freeze()

    def __setattr__(self, key: str, value: Any) -> None:
        on_device = (
            key in self.settings and getattr(value, "shape", ()) != ()
        )  # for a stack or a step
        plain = on_device or self._constructing or key == "frozen" or key in self.fitted
        if plain:
            super().__setattr__(key, value)
            return
        is_edit = key in vars(self) and (key in self.settings or key in self._positions())
        if is_built_in(self) and self._takes(key):
            self._change_argument(key, value)
            is_edit = True
        else:
            if is_edit and self._is_settled:
                self._warn_if_changed(key, value)
            elif self._is_settled and key in PARAMETER_OPTIONS and "options" in vars(self):
                log.warning("set %s on the parameters of a built %s", key, type(self).__name__)
            super().__setattr__(key, value)
        if is_edit:
            note_edit()

    def follow_changes(self, original: Self) -> None:
        if original._freeze is not None:
            vars(self)["frozen"] = self._freeze = original._freeze

    def settle_frozen(self) -> None:
        """After `build`: note what a user's layer froze for its own ends, and obey `frozen`."""
        for _, layer in self.walk():
            if not is_built_in(layer) and "constant_parameters" not in vars(layer):
                found = [] if layer.given("frozen") else layer._learned().items()
                layer.constant_parameters += tuple(name for name, p in found if p.frozen)
            layer._apply_freeze()
            if not is_built_in(layer):
                layer._is_settled = True

    def _warn_if_changed(self, key: str, value: Any) -> None:
        if not isinstance(value, Parameter) and fingerprint(vars(self)[key]) != fingerprint(value):
            message = "a saved %s gets the %s that it was made with, unless `fitted` names that"
            log.warning(message, type(self).__name__, key)

    def _takes(self, key: str) -> bool:
        return not key.startswith("_") and key in self.arguments()

    def _learned(self) -> dict[str, Parameter]:
        inner = tuple(f"{name}." for name, _ in self.walk() if name)
        left_out = self.constant_parameters
        named = self.parameters().items()
        return {n: p for n, p in named if n not in left_out and not n.startswith(inner)}

    def _apply_freeze(self) -> None:
        for parameter in self._learned().values() if self._freeze is not None else ():
            parameter.frozen = bool(self._freeze)

    def _change_argument(self, key: str, value: Any) -> None:
        built = bool(self.parameters())
        if built and key not in (*self.settings, *SHAPELESS):
            name = type(self).__name__
            raise SettingError(f"{key} cannot change once a {name} is built; make a new layer", key)
        changed = type(self)(**(super().arguments() | {key: value}))  # which checks the value
        for name, attribute in vars(changed).items():
            if name in (key, "options") or not (built or name.startswith("_")):
                vars(self)[name] = attribute
        self.replace_argument(key, changed.given(key))
        for name, parameter in self._learned().items() if key in PARAMETER_OPTIONS else ():
            is_matrix = parameter.value.ndim == 2
            if key == "rate_multiplier":
                parameter.rate_multiplier = np.broadcast_to(value, 2).tolist()[not is_matrix]
            elif name in ("weights", "gain") if key == "decay_multiplier" else is_matrix:
                setattr(parameter, key, value)
