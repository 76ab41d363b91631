"""Providers, which hand rows to a model, and the preprocessing that makes numbers of them."""

from hebelnet.data.memory import DataProvider
from hebelnet.data.preprocessing import Preprocessing
from hebelnet.data.provider import Provider

__all__ = ["DataProvider", "Preprocessing", "Provider"]
