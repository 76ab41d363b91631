"""From gradients to new weights: clipping, penalties, decay, the rule, max-norm and averaging."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from hebelnet.backends import Array, Product, RowSum, sum_columns
from hebelnet.backends.sparse import Transposed
from hebelnet.core.errors import InputError
from hebelnet.layers.base import Gradients, is_off
from hebelnet.model.stack import Stack, Weights, matrix_shape
from hebelnet.optimizers.base import Coefficients, MatrixRule, Optimizer, State
from hebelnet.schedules import Clock
from hebelnet.training.distributed.ranks import ALONE, Ranks

SHARE_OF_AVERAGE = "share of the average"


def compiled_part(optimizer: Optimizer) -> Hashable:
    """What an `Updater` has built in. Coefficients reach the device as numbers, and may change."""
    return optimizer.form(), optimizer.clip_norm, not is_off(optimizer.weight_decay)


class Updater:
    """Holds the optimizer's state for a stack, whose members have one optimizer each."""

    def __init__(
        self,
        stack: Stack,
        optimizers: Sequence[Optimizer],
        ranks: Ranks = ALONE,
        average: float | None = None,
    ) -> None:
        if len({optimizer.form() for optimizer in optimizers}) > 1:
            raise InputError(
                "models trained together need one kind of optimizer, whose rules differ only in "
                "their coefficients"
            )
        self.stack, self.ops, self.optimizer = stack, stack.ops, optimizers[0]
        self.ranks, self.average = ranks, average
        self.decays = any(not is_off(optimizer.weight_decay) for optimizer in optimizers)
        self.clip_norm = self._limit([optimizer.clip_norm for optimizer in optimizers])
        trained = {
            name: parameters
            for name, parameters in stack.sources.items()
            if not parameters[0].frozen
        }
        hidden = {p for _, layer in stack.network.walk() for p in layer.hidden_matrices()}
        self.matrix_rules = {
            name: rule
            for name in trained
            if stack.parameters[name] in hidden
            and (rule := self.optimizer.matrix_rule(stack.values[name].shape))
        }
        self.slots = {n: self.matrix_rules.get(n, self.optimizer).slots for n in trained}
        self.state = {
            name: [self.ops.named("state", self.ops.zeros(stack.values[name].shape)) for _ in slots]
            for name, slots in self.slots.items()
        }
        self.options = {
            name: (
                self._unless(0, [p.l1 for p in parameters]),
                self._unless(0, [p.l2 for p in parameters]),
                self._unless(1, [p.rate_multiplier for p in parameters]),
                self._unless(0, [p.decay_multiplier * self.decays for p in parameters]),
            )
            for name, parameters in trained.items()
        }
        self.max_norms = {
            n: self._limit([p.max_norm for p in parameters]) for n, parameters in trained.items()
        }
        self.model_values = dict(stack.values)
        if average is not None or type(self.optimizer).model_weight is not Optimizer.model_weight:
            shapes = {name: stack.values[name].shape for name in trained}
            self.model_values |= {n: self.ops.zeros(s, operand=True) for n, s in shapes.items()}
        if average is not None:
            stack.fill({name: self.model_values[name] for name in trained})

    def coefficients(self, optimizer: Optimizer, clock: Clock) -> dict[str, np.ndarray]:
        """The optimizer's, and the newest weights' share of the average, which starts at 1."""
        if self.average is None:
            return optimizer.coefficients(clock)
        share = (1 - self.average) / (1 - self.average ** (clock.steps + 1.0))
        return optimizer.coefficients(clock) | {SHARE_OF_AVERAGE: share}

    def apply(self, gradients: Gradients, c: Coefficients, active: Array, guard: bool) -> None:
        """One step. Members for which `active` is 0 stay as they are; None means that all move.

        With `guard`, so does each weight for which the rule gives a result that is not finite.
        """
        ops, values = self.ops, self.stack.values
        g = self.by_name(gradients)
        g = dict(zip(g, self.ranks.sum(ops, list(g.values())), strict=True))
        touched = {}  # for a gradient by sparse rows, the rows of the weights that it has
        for name, gradient in g.items():
            if _is_sparse(gradient) and name not in self.matrix_rules:
                touched[name], rows = ops.transpose(gradient.a.sparse)
                g[name] = Product(rows, gradient.b)
        scale = None
        if self.clip_norm is not None and g:
            arrays = {name: ops.evaluate(gradient) for name, gradient in g.items()}
            g = arrays | {name: g[name] for name in touched}
            squares = ops.add([ops.map(sum_columns, RowSum(a, a)) for a in arrays.values()])
            scale = ops.map(shrinkage, squares, self.clip_norm)

        for name, state in self.state.items():
            w = values[name]
            if rule := self.matrix_rules.get(name):
                self._update_matrix(name, rule, g[name], scale, c, active, guard)
            else:
                # The gradient is still lazy, so the rule runs in its product and none is stored.
                args = w, g[name], scale, *self.options[name], active, *c.values(), *state
                rule_args = self.optimizer.rule, tuple(c), guard, *args
                if name in touched:
                    self._update_rows(name, touched[name], rule_args)
                else:
                    ops.map(update, *rule_args, out=[w, *state])
            if (limit := self.max_norms[name]) is not None:
                ops.map(np.multiply, w, ops.map(shrinkage, RowSum(w, w), limit), out=[w])
            if self.average is not None and name not in touched:
                mean, formula = self.model_values[name], self.optimizer.model_weight
                ops.map(
                    _averaged, formula, mean, c[SHARE_OF_AVERAGE], active, w, *state, out=[mean]
                )

    def _update_rows(self, name: str, index: Array, args: Sequence[Any]) -> None:
        """These rows are not averaged: a rare one's average would lag far behind it."""
        out = [self.stack.values[name], *self.state[name]]
        if self.average is None:
            return self.ops.map_rows(index, update, *args, out=out)
        formula, mean = self.optimizer.model_weight, self.model_values[name]
        self.ops.map_rows(index, _update_and_keep, formula, *args, out=[mean, *out])

    def _update_matrix(
        self,
        name: str,
        rule: MatrixRule,
        g: Array,
        scale: Array,
        c: Coefficients,
        active: Array,
        guard: bool,
    ) -> None:
        """`update` in two halves: clipping and penalties come before the rule's own products."""
        ops, w, state = self.ops, self.stack.values[name], self.state[name]
        l1, l2, *multipliers = self.options[name]
        direction, args = ops.empty(w.shape), (active, *c.values())
        first = w, g, scale, l1, l2, None, None, *args, *state
        ops.map(update, rule.direction, tuple(c), guard, *first, out=[direction, *state])
        second = w, rule.preconditioned(ops, direction), None, None, None, *multipliers, *args
        ops.map(update, _descend, tuple(c), guard, *second, out=[w])

    def by_name(self, gradients: Gradients) -> dict[str, Any]:
        """Those of the parameters that are trained, checked, as (models, rows, columns)."""
        return {name: self._gradient(name, gradients) for name in self.state}

    def arrays(self) -> Weights:
        """All it takes, besides the models' own weights, to go on from here; by stored name."""
        arrays: Weights = {}
        for name, state in self.state.items():
            arrays |= {f"{slot}.{name}": x for slot, x in zip(self.slots[name], state, strict=True)}
            if self.average is not None:
                arrays[f"averaged.{name}"] = self.model_values[name]
            if self.model_values[name] is not self.stack.values[name]:
                arrays[f"trained.{name}"] = self.stack.values[name]
        return arrays

    def model_weights(self) -> Weights:
        """The weights to validate and to keep. As a rule they are those being trained."""
        for name, state in self.state.items():
            w, out = self.stack.values[name], self.model_values[name]
            if out is not w and self.average is None:
                self.ops.map(_model_weight, self.optimizer.model_weight, w, *state, out=[out])
        return self.model_values

    def _gradient(self, name: str, gradients: Gradients) -> Any:
        parameter = self.stack.parameters[name]
        if parameter not in gradients:
            raise InputError(f"backprop gave no gradient for {name}; give one, or freeze it")
        g, shape = gradients[parameter], parameter.value.shape
        if g.shape != shape:
            raise InputError(
                f"backprop gave {name} a gradient of shape {g.shape}, not {shape}; arrays are "
                "(models, rows, columns), so use ctx.ops.sum_rows(a) and a.mT"
            )
        return g if len(shape) == 3 else g.reshape(matrix_shape(shape))

    def _unless(self, neutral: float, numbers: list[float]) -> Array:
        """None where all are `neutral`, so that the term drops out of the formula."""
        return None if set(numbers) == {neutral} else self.stack.constant(numbers)

    def _limit(self, limits: list[float | None]) -> Array:
        return self._unless(math.inf, [math.inf if limit is None else limit for limit in limits])


def update(
    rule: Callable[..., Any], names: Sequence[str], guard: bool, *args: Array
) -> tuple[Array, ...]:
    """The formula for a weight and its state. A term whose factor is None is left out."""
    w, g, scale, l1, l2, rate_multiplier, decay_multiplier, active, *rest = args
    c, state = dict(zip(names, rest, strict=False)), rest[len(names) :]
    if scale is not None:
        g = g * scale
    if l1 is not None:
        g = g + l1 * np.sign(w)
    if l2 is not None:
        g = g + l2 * w
    if rate_multiplier is not None:
        c["rate"] = c["rate"] * rate_multiplier
    decayed = w
    if decay_multiplier is not None:
        decayed = w - c["rate"] * c["weight_decay"] * decay_multiplier * w
    new_w, new_state = rule(decayed, g, state, c)
    moves = None if active is None else active > 0
    for new in (new_w, *new_state) if guard else ():
        moves = np.isfinite(new) if moves is None else moves & np.isfinite(new)
    pairs = zip((new_w, *new_state), (w, *state), strict=True)
    return tuple(new if moves is None else np.where(moves, new, old) for new, old in pairs)


def _update_and_keep(model_weight: Callable[..., Any], *args: Any) -> tuple[Array, ...]:
    w, *state = update(*args)
    return model_weight(w, state), w, *state


def _is_sparse(gradient: Any) -> bool:
    return isinstance(gradient, Product) and isinstance(gradient.a, Transposed)


def _descend(w: Array, direction: Array, state: State, c: Coefficients) -> tuple[Array, State]:
    return w - c["rate"] * direction, ()


def _averaged(
    model_weight: Callable[..., Any],
    mean: Array,
    share: Array,
    active: Array,
    w: Array,
    *state: Array,
) -> Array:
    new = mean + share * (model_weight(w, state) - mean)
    return new if active is None else np.where(active > 0, new, mean)


def _model_weight(formula: Callable[..., Any], w: Array, *state: Array) -> Array:
    return formula(w, state)


def shrinkage(square: Array, limit: Array) -> Array:
    """The factor that brings a vector of that squared length down to `limit`, if it is longer."""
    length = np.sqrt(square)
    return np.where(length > limit, limit / length, 1)
