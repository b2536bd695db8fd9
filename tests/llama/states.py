"""Reads and writes llama.cpp's state of a whole context, to fill a cache without a prefill.

It covers models with one f16 cache of keys and values.
"""

import io
import struct

import numpy as np

_DISTINCT_CELLS = 4093  # A prime, so that no two pages are alike.


def _parse(state):
    """The architecture, the count of streams, and the first stream's header and tensors.

    A tensor is its own header and a view of it as [cells, channels].
    """
    file = io.BytesIO(state)

    def read(layout):
        return struct.unpack(layout, file.read(struct.calcsize(layout)))

    architecture = file.read(*read("<I"))
    streams, cells = read("<II")
    file.seek(12 * cells, io.SEEK_CUR)  # A position, a count of 1 and a sequence for each.
    header = transposed, layers, *_ = read("<4I")
    tensors = []
    for index in range(2 * layers):
        by_channel = transposed and index >= layers
        own = _, size, channels = read("<iII")
        channels = channels if by_channel else size // 2
        data = np.frombuffer(state, np.float16, cells * channels, file.tell())
        file.seek(data.nbytes, io.SEEK_CUR)
        tensors.append((own, data.reshape(cells, channels, order="F" if by_channel else "C")))
    return architecture, streams, header, tensors


def tensors_of(state):
    """Views of the first stream, as [cells, channels]: each layer's keys, then its values."""
    return [data for _, data in _parse(state)[-1]]


def synthetic(sample, length, sequences=1):
    """A state of `length` cells for each sequence, interleaved if the cache is unified.

    Each channel is Gaussian, with its mean and deviation in the state `sample`.
    """
    architecture, streams, header, tensors = _parse(sample)
    random = np.random.default_rng(0)
    parts = [struct.pack("<I", len(architecture)), architecture, struct.pack("<I", streams)]
    for stream in range(streams):
        owners = np.arange(sequences) if streams == 1 else np.array([stream])
        cell = np.arange(length * len(owners))
        cells = np.stack([cell // len(owners), np.ones_like(cell), np.tile(owners, length)], 1)
        parts += [struct.pack("<I", len(cell)), cells.astype("<i4"), struct.pack("<4I", *header)]
        for index, (own, data) in enumerate(tensors):
            data = data.astype(np.float32)
            shape = min(len(cell), _DISTINCT_CELLS), data.shape[1]
            rows = data.mean(0) + data.std(0) * random.standard_normal(shape, np.float32)
            rows, by_channel = rows.astype(np.float16), header[0] and index >= header[1]
            picked = cell % len(rows)
            filled = rows.T.take(picked, axis=1) if by_channel else rows[picked]
            parts += [struct.pack("<iII", *own), np.ascontiguousarray(filled)]
    return np.concatenate([np.frombuffer(part, np.uint8) for part in parts])
