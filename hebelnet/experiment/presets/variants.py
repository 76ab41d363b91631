"""The nets of each preset, as variants of the recipe. The first is the recipe itself.

No one strength of regularisation suits all tables, and shapes do not tell which one will. So `best`
has a stronger and a weaker one, a smooth net and a deep one. A time limit cuts from the end.
"""

from hebelnet.experiment.recipe import Variant

REGULARISED = Variant(most_bins=32, input_dropout=0.2, dropout=0.4)
SMOOTH = Variant(
    periodic=0.3, units=(256,) * 3, activation="mish", dropout=0.1, decay=0.15, length=4
)
DEEP = Variant(units=(256,) * 5, most_bins=32, activation="mish", dropout=0.1, decay=0.5, length=3)
LONG = Variant(most_bins=16, activation="mish", dropout=0.03, rate=0.02, decay=0.1, length=4)
VARIANTS = {"balanced": [Variant()], "best": [Variant(), REGULARISED, SMOOTH, DEEP, LONG]}
