"""Joining a model's layers to the rows that its preprocessing makes."""

from collections.abc import Sequence

from hebelnet.layers.base import InputLayout, Layer
from hebelnet.layers.chain import Chain
from hebelnet.layers.embeddings.categorical import Embedding
from hebelnet.layers.embeddings.lookup import Lookup
from hebelnet.layers.recurrent.steps import Steps


def reads_sequences(layers: Sequence[Layer]) -> bool:
    return any(layer.needs_sequences for _, layer in Chain(layers).walk())


def connect(layers: Sequence[Layer], layout: InputLayout) -> Layer | None:
    """Tell the layers what the rows hold, and return the layer that must stand before them, if any.

    That one reads what preprocessing adds to a row: codes, words, or a sequence's mask. Its
    class's name, in lower case, begins the stored names of its parameters.
    """
    network = Chain(layers)
    for _, layer in network.walk():
        layer.note_input_layout(layout, layer is layers[0])
    network.first_step_mixer(None)
    if layout.steps:
        return Steps(layout.steps, layout.resets)
    sizes = layout.embedding_sizes
    categories = Embedding(sizes, layout.embedding_width) if sizes else None
    if layout.id_sizes or layout.buckets:
        return Lookup(layout.id_sizes, layout.buckets, layout.lookup_width, categories)
    return categories
