"""Making a model, or an ensemble, from what a checkpoint holds."""

from hebelnet import checkpoint
from hebelnet.ensemble import Ensemble
from hebelnet.files import PathLike
from hebelnet.model import NeuralNet
from hebelnet.registry import create


def load(path: PathLike) -> NeuralNet:
    """The model or ensemble in a checkpoint, whichever device trained it. Loading needs no GPU."""
    with checkpoint.reading(path, "model") as tree:
        return from_state(tree["model"])


def from_state(state: checkpoint.Tree) -> NeuralNet:
    if "members" in state:
        model: NeuralNet = Ensemble([from_state(own) for own in state["members"]])
        model.metadata = state["metadata"]
        return model
    model = NeuralNet(create(state["layers"]), state["seed"])
    model._restore(state)
    return model
