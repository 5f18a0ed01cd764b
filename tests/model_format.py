"""A reader and a writer of the model file that follow docs/model-file.md and use nothing of gdrs."""

import json
import struct
import zlib

import numpy as np

PREFIX = struct.Struct("<8sIIQ")
MAGIC = b"\x89GDRS\r\n\x1a"
VERSION = 2


def unpack(data, expected_version=VERSION):
    """The header, and the arrays by name."""
    magic, version, header_size, body_size = PREFIX.unpack_from(data)
    assert (magic, version, len(data)) == (MAGIC, expected_version, PREFIX.size + header_size + body_size + 4)
    assert data[-4:] == struct.pack("<I", zlib.crc32(data[:-4]))
    header = json.loads(data[PREFIX.size :][:header_size])
    values = np.frombuffer(data[PREFIX.size + header_size : -4], "<f8").copy()
    arrays = np.split(values, np.cumsum(list(header["arrays"].values()))[:-1])
    return header, dict(zip(header["arrays"], arrays, strict=True))


def seal(text, body, version=VERSION):
    """A file with the right sizes and checksum, whatever it holds."""
    data = PREFIX.pack(MAGIC, version, len(text), len(body)) + text + body
    return data + struct.pack("<I", zlib.crc32(data))


def pack(header, arrays, version=VERSION):
    return seal(json.dumps(header).encode(), np.concatenate(list(arrays.values())).astype("<f8").tobytes(), version)


def stored_theta(header, arrays):
    """One row for each output: its coefficients, then its intercept."""
    if "coef" in arrays:
        theta = np.zeros((len(arrays["intercept"]), header["model"]["columns"] + 1))
        theta[:, arrays["coef_columns"].astype(int)] = arrays["coef"].reshape(len(theta), -1)
        theta[:, -1] = arrays["intercept"]
        return theta
    # Version 1.
    theta = arrays["theta"].reshape(-1, header["model"]["columns"] + 1)
    return np.split(theta, 3)[arrays["totals"][:3].argmin()] if header["model"]["learner"] == "adaptive" else theta
