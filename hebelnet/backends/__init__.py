"""Back ends: where arrays live and how the operations of `Ops` run."""

from hebelnet.backends.devices import PRECISIONS, choose_device, make_ops
from hebelnet.backends.formulas import row_max, row_sum
from hebelnet.backends.interface import Ops
from hebelnet.backends.lazy import Array, ColumnIndex, Noise, Product, RowSum

__all__ = [
    "PRECISIONS",
    "Array",
    "ColumnIndex",
    "Noise",
    "Ops",
    "Product",
    "RowSum",
    "choose_device",
    "make_ops",
    "row_max",
    "row_sum",
]
