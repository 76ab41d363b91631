"""Rows of image data as PNG pictures inside the page."""

import base64
import math
import struct
import zlib

import numpy as np

LARGEST_SIDE = 128
COLOUR_TYPES = {1: 0, 3: 2, 4: 6}  # PNG's, by the number of channels: grey, RGB, RGBA


def as_images(x: np.ndarray, pixels: bool) -> np.ndarray | None:
    """Bytes (rows, height, width, channels), or None if the rows do not look like images.

    A flat row counts only if it is known to hold `pixels`, and is square.
    """
    if x.ndim == 2 and pixels and (side := math.isqrt(x.shape[1])) ** 2 == x.shape[1]:
        x = x.reshape(-1, side, side)
    if x.ndim == 3:
        x = x[..., None]
    elif x.ndim == 4 and x.shape[3] not in COLOUR_TYPES:
        x = np.moveaxis(x, 1, 3)
    if x.ndim != 4 or x.shape[3] not in COLOUR_TYPES or min(x.shape[1:3]) < 4:
        return None
    stride = math.ceil(max(x.shape[1:3]) / LARGEST_SIDE)
    x = x[:, ::stride, ::stride]
    if x.dtype == np.uint8:
        return x
    x = np.nan_to_num(x.astype(float))
    return np.asarray((x - x.min()) * 255 / (np.ptp(x) or 1)).round().astype(np.uint8)


def png_address(image: np.ndarray) -> str:
    height, width, channels = image.shape
    lines = np.pad(image.reshape(height, -1), [(0, 0), (1, 0)])  # each begins with filter 0
    chunks = [
        b"IHDR" + struct.pack(">IIBB3x", width, height, 8, COLOUR_TYPES[channels]),
        b"IDAT" + zlib.compress(lines.tobytes()),
        b"IEND",
    ]
    framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
    png = b"\x89PNG\r\n\x1a\n" + b"".join(framed)
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
