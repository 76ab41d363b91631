"""The layers, and what it takes to write one."""

from hebelnet.backends import Product, RowSum
from hebelnet.layers.base import Context, Layer
from hebelnet.layers.dropout import Dropout
from hebelnet.layers.hidden import HiddenLayer
from hebelnet.layers.logistic import LogisticLayer
from hebelnet.layers.multitask import MultitaskTopLayer
from hebelnet.layers.parameter import Parameter
from hebelnet.layers.regression import LinearRegressionLayer
from hebelnet.layers.softmax import SoftmaxLayer

__all__ = [
    "Context",
    "Dropout",
    "HiddenLayer",
    "Layer",
    "LinearRegressionLayer",
    "LogisticLayer",
    "MultitaskTopLayer",
    "Parameter",
    "Product",
    "RowSum",
    "SoftmaxLayer",
]
