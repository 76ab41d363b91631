"""The model that a preset gives: a weighted ensemble that can stand in for a single net."""

from collections.abc import Sequence
from typing import Any

from hebelnet.core.errors import InputError
from hebelnet.model.ensemble import Ensemble
from hebelnet.model.neural_net import NeuralNet


class Blend(Ensemble):
    """The mean of its members, weighted by `member_weights`, which add up to 1.

    What only a single net has, such as `layers` and `activations`, is its first member's.
    """

    def __init__(self, members: Sequence[NeuralNet], weights: Sequence[float]) -> None:
        super().__init__(members)
        self.member_weights = tuple(map(float, weights))

    def __repr__(self) -> str:
        return f"Blend({self.members!r}, {self.member_weights})"

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in ("seed", "steps_trained", "target_names"):
            return super().__setattr__(name, value)
        for i, member in enumerate(self.members):
            setattr(member, name, (value + i) % 2**32 if name == "seed" else value)

    def prefix(self, member: int) -> str:
        return super().prefix(member) if member else ""

    def activations(self, x: Any, layer: int, *, device: str | None = None) -> Any:
        return self.members[0].activations(x, layer, device=device)

    def input_gradients(self, *args: Any, **options: Any) -> Any:
        return NeuralNet.input_gradients(self, *args, **options)

    def depth_of(self, key: str, layer: int) -> int:
        return self.members[0].depth_of(key, layer)

    def ready_for_training(self) -> None:
        """A layer that was frozen through `layers` is frozen in all members."""
        frozen = [i for i, layer in enumerate(self.layers) if layer.frozen]
        for member in self.members[1:] if frozen else ():
            if list(map(type, member.layers)) == list(map(type, self.layers)):
                for i in frozen:
                    member.layers[i].frozen = True
            elif not any(layer.frozen for layer in member.layers):
                raise InputError(
                    "layers are frozen in the blend's first member, but others have other layers; "
                    "freeze those of each of its members, or use with_head(freeze=True)"
                )
