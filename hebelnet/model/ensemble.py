"""Several networks that answer as one."""

import copy
import logging
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from hebelnet.core.errors import InputError, require, require_count
from hebelnet.core.registry import clone
from hebelnet.data import Provider
from hebelnet.layers.heads.output import OutputLayer
from hebelnet.layers.parameter import Parameter
from hebelnet.model import checkpoint
from hebelnet.model.inference import pooling
from hebelnet.model.neural_net import NeuralNet, members_of
from hebelnet.model.sharing import build_together

MEMBERS = 16
_FIRST_MEMBERS = "layers", "seed", "preprocessing", "target_names", "steps_trained", "is_built"
log = logging.getLogger("hebelnet")


class Ensemble(NeuralNet):
    """The mean of its members' probabilities, or of their predictions for a regression.

    `Ensemble(model, members=16)` makes copies of a model, with its seed and the ones after it. They
    start from its weights if it has been trained, and else draw their own. `Ensemble([a, b, c])`
    takes models as they are: they need the same targets and kind of output layer, and may differ
    in all else. `train` trains the members as one stack.
    """

    def __init__(self, model: NeuralNet | Sequence[NeuralNet], members: int | None = None) -> None:
        if isinstance(model, NeuralNet) and (
            model.member_weights or not isinstance(model, Ensemble)
        ):
            require_count("members", count := MEMBERS if members is None else members)
            model = [_member(model, i) for i in range(count)]
        else:
            require(members is None, "members", members, "left out for a list of models")
        ok = isinstance(model, Sequence) and model and all(map(_may_be_member, model))
        require(ok, "model", model, "a NeuralNet or a list of them")
        assert isinstance(model, Sequence)
        self.members = [member for each in model for member in members_of(each)]
        if any(each.member_weights for each in model):  # a blend counts as one
            shares = (share for each in model for share in each.member_weights or [1])
            self.member_weights = tuple(share / len(model) for share in shares)
        super().__init__(self.layers, self.seed, preprocessing=self.preprocessing)
        if all(member.is_built for member in self.members):
            self.require_built()
        if len(set(map(_thresholds, self.members))) > 1:
            log.warning("the members' thresholds differ; the ensemble decides by the first one's")

    def _set_up(self, *_: Any) -> None:
        """The layers, the seed and the preprocessing stay with the members."""

    def __repr__(self) -> str:
        return f"Ensemble({self.members!r})"

    def __str__(self) -> str:
        return f"an ensemble of {len(self.members)} members; the first:\n{self.members[0]}"

    def __getattr__(self, name: str) -> Any:
        """What describes the ensemble as a whole is read from its first member."""
        if name not in _FIRST_MEMBERS:
            raise AttributeError(f"an Ensemble has no {name!r}; see its members")
        return getattr(self.members[0], name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIRST_MEMBERS:
            raise AttributeError(f"an Ensemble has no {name!r} of its own; set it on its members")
        super().__setattr__(name, value)

    def build(self, data: Provider) -> None:
        build_together(self.members, [data] * len(self.members))
        self.require_built()

    def with_head(self, head: OutputLayer, *, freeze: bool = False) -> "Ensemble":
        return self.like([m.with_head(clone(head, {}), freeze=freeze) for m in self.members])

    def like(self, members: Sequence[NeuralNet]) -> "Ensemble":
        """Other members in the places of these, with the same weights."""
        other = copy.deepcopy(self, {id(self.members): list(members)})
        other.metadata, other.intervals = {}, None
        return other

    def prefix(self, member: int) -> str:
        """What stands before the names of a member's parameters."""
        return f"{member}/"

    def parameters(self) -> dict[str, Parameter]:
        """By name, such as "3/0.weights" for the weights of layer 0 in member 3."""
        return {
            self.prefix(i) + name: parameter
            for i, member in enumerate(self.members)
            for name, parameter in member.parameters().items()
        }

    def predict_spread(self, x: Any, *, device: str | None = None) -> Any:
        """The members' standard deviation: of each probability, or of a regression's prediction."""
        predictor, heads = self.live_predictor(x, device), [member.head for member in self.members]
        return predictor.results(
            x,
            lambda z: pooling.spread(heads, np.split(z, len(heads), axis=1)),
            pool=lambda outputs: np.concatenate(outputs, axis=1),
        )

    def activations(self, *_: Any, **__: Any) -> Any:
        self.network()

    def input_gradients(self, *_: Any, **__: Any) -> Any:
        self.network()

    def network(self) -> NoReturn:
        raise InputError("an ensemble has no layers of its own; ask one of its members")

    def ready_for_training(self) -> None:
        """Called before each training."""

    def require_built(self) -> None:
        for i, member in enumerate(self.members):
            member.require_built()
            if _output_signature(member) != _output_signature(self.members[0]):
                raise InputError(
                    f"the members of an ensemble must predict the same thing, but member {i} "
                    "differs from member 0 in its targets, its classes or its kind of output layer"
                )

    def state(self) -> checkpoint.Tree:
        self.require_built()
        members = [member.state() for member in self.members]
        own = {"metadata": self.metadata, "intervals": self.intervals}
        if self.member_weights is None:
            return {"members": members, **own}
        # Under another key, so that a reader that knows no weights cannot leave them out.
        return {"blend": members, "weights": self.member_weights, **own}

    def restore(self, state: checkpoint.Tree) -> None:
        for member, saved in zip(self.members, member_states(state), strict=True):
            member.restore(saved)
        self.metadata, self.intervals = state["metadata"], state.get("intervals")


def untrained(model: NeuralNet, seed: int) -> NeuralNet:
    """A model with the same layers and preprocessing settings, as their constructors made them.

    The body that `with_head` has kept is kept again.
    """
    if model.has_trained_body:
        tuned = model.with_head(clone(model.head, {}))
        tuned.seed = seed
        return tuned
    return NeuralNet(clone(model.layers, {}), seed, preprocessing=model.preprocessing)


def member_states(state: checkpoint.Tree) -> list[checkpoint.Tree]:
    """Those of an ensemble's members, or else the model's own."""
    return list(state.get("members") or state.get("blend") or [state])


def _member(model: NeuralNet, number: int) -> NeuralNet:
    if not (model.steps_trained or model.member_weights):
        return untrained(model, (model.seed + number) % 2**32)
    copied = copy.deepcopy(model)
    for member in members_of(copied):
        member.seed = (member.seed + number) % 2**32
    return copied


def _may_be_member(model: object) -> bool:
    return type(model) is NeuralNet or (isinstance(model, Ensemble) and bool(model.member_weights))


def _thresholds(model: NeuralNet) -> tuple[Any, ...]:
    return tuple(
        filter(None, (getattr(layer, "threshold", None) for _, layer in model.head.walk()))
    )


def _output_signature(model: NeuralNet) -> list[Any]:
    """What the columns of a model's output stand for, which members must share."""
    return [model.target_names, model.head.output_signature()]
