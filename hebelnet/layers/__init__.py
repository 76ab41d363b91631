"""The layers, and what it takes to write one."""

from hebelnet.backends import Product, RowSum
from hebelnet.layers.activation import register_activation
from hebelnet.layers.base import Context, Layer
from hebelnet.layers.containers.batch_ensemble import BatchEnsemble
from hebelnet.layers.containers.columns import Columns
from hebelnet.layers.containers.residual import Residual
from hebelnet.layers.embeddings.periodic import PeriodicEmbedding
from hebelnet.layers.embeddings.piecewise_linear import PiecewiseLinearEmbedding
from hebelnet.layers.heads.k_of_n import KOfNLayer
from hebelnet.layers.heads.logistic import LogisticLayer
from hebelnet.layers.heads.multitask import MultitaskTopLayer
from hebelnet.layers.heads.output import OutputLayer
from hebelnet.layers.heads.regression import LinearRegressionLayer
from hebelnet.layers.heads.softmax import SoftmaxLayer
from hebelnet.layers.hidden import HiddenLayer
from hebelnet.layers.maxout import MaxoutLayer
from hebelnet.layers.noise.dropout import Dropout
from hebelnet.layers.noise.gaussian_noise import GaussianNoise
from hebelnet.layers.noise.text_noise import TextNoise
from hebelnet.layers.normalization.batch_norm import BatchNorm
from hebelnet.layers.normalization.input_scale import InputScale
from hebelnet.layers.normalization.layer_norm import LayerNorm
from hebelnet.layers.parameter import Parameter
from hebelnet.layers.parametric import ParametricLayer
from hebelnet.layers.recurrent.lstm import LSTMLayer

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
    "OutputLayer",
    "Parameter",
    "ParametricLayer",
    "PeriodicEmbedding",
    "PiecewiseLinearEmbedding",
    "Product",
    "Residual",
    "RowSum",
    "SoftmaxLayer",
    "TextNoise",
    "register_activation",
]
