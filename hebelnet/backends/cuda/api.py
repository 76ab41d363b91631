"""What the rest of the package calls. Importing this starts CuPy."""

from hebelnet.backends.cuda.gpu import Gpu, device_name
from hebelnet.backends.cuda.interop import adopt, hand_back
from hebelnet.backends.cuda.ops import CudaOps

__all__ = ["CudaOps", "Gpu", "adopt", "device_name", "hand_back"]
