"""The layers, and what it takes to write one."""

from hebelnet.backends import Product, RowSum
from hebelnet.layers.base import Context, Layer
from hebelnet.layers.batch_ensemble import BatchEnsemble
from hebelnet.layers.batch_norm import BatchNorm
from hebelnet.layers.columns import Columns
from hebelnet.layers.dropout import Dropout
from hebelnet.layers.gaussian_noise import GaussianNoise
from hebelnet.layers.hidden import HiddenLayer
from hebelnet.layers.input_scale import InputScale
from hebelnet.layers.k_of_n import KOfNLayer
from hebelnet.layers.layer_norm import LayerNorm
from hebelnet.layers.logistic import LogisticLayer
from hebelnet.layers.lstm import LSTMLayer
from hebelnet.layers.maxout import MaxoutLayer
from hebelnet.layers.multitask import MultitaskTopLayer
from hebelnet.layers.parameter import Parameter
from hebelnet.layers.parametric import ParametricLayer
from hebelnet.layers.periodic import PeriodicEmbedding
from hebelnet.layers.piecewise_linear import PiecewiseLinearEmbedding
from hebelnet.layers.regression import LinearRegressionLayer
from hebelnet.layers.residual import Residual
from hebelnet.layers.softmax import SoftmaxLayer

__all__ = [
    "BatchEnsemble",
    "BatchNorm",
    "Columns",
    "Context",
    "Dropout",
    "GaussianNoise",
    "HiddenLayer",
    "InputScale",
    "KOfNLayer",
    "LSTMLayer",
    "Layer",
    "LayerNorm",
    "LinearRegressionLayer",
    "LogisticLayer",
    "MaxoutLayer",
    "MultitaskTopLayer",
    "Parameter",
    "ParametricLayer",
    "PeriodicEmbedding",
    "PiecewiseLinearEmbedding",
    "Product",
    "Residual",
    "RowSum",
    "SoftmaxLayer",
]
