"""Drives llama.cpp through its C API: any sequences and positions, in stock or on a device."""

import contextlib
import ctypes
import logging
import os
import time

import llama_cpp
import numpy as np

CACHE_TYPES = {
    "f32": llama_cpp.GGML_TYPE_F32,
    "f16": llama_cpp.GGML_TYPE_F16,
    "q8_0": llama_cpp.GGML_TYPE_Q8_0,
    "q4_0": llama_cpp.GGML_TYPE_Q4_0,
}
ON_DEVICE = llama_cpp.LLAMA_STATE_SEQ_FLAGS_ON_DEVICE
_NO_DEVICES = ctypes.c_void_p()

logging.getLogger("llama-cpp-python").setLevel(logging.ERROR)


class HostError(RuntimeError):
    """A call of llama.cpp's reported a failure."""


def _log_softmax(logits):
    logits = np.asarray(logits, np.float64)
    logits = logits - logits.max(axis=-1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(axis=-1, keepdims=True))


def divergences(reference, logits):
    """Each row's KL divergence in nats, from the reference's distribution to the other's."""
    p, q = _log_softmax(reference), _log_softmax(logits)
    return (np.exp(p) * (p - q)).sum(axis=-1)


def _pointer(array, kind):
    return array.ctypes.data_as(ctypes.POINTER(kind))


class Host(contextlib.AbstractContextManager):
    """A model and one context on it. `device` is a kvsift.llama_cpp.Device, or None for stock.

    `cells` counts all the sequences' cells. Other options are fields of llama_context_params.
    """

    def __init__(
        self, path, device=None, *, cells=1024, sequences=1, unified=True, flash=True, cache="f16",
        threads=1, batch=512, **options,
    ):  # fmt: skip
        llama_cpp.llama_backend_init()
        self.sequences = sequences
        self.decode_seconds = 0.0  # Of the last decode, without this class's own work.
        params = llama_cpp.llama_model_default_params()
        params.devices = device.devices if device else ctypes.addressof(_NO_DEVICES)
        params.n_gpu_layers = -1 if device else 0
        self.model = llama_cpp.llama_model_load_from_file(os.fsencode(path), params)
        if not self.model:
            raise HostError(f"{path} did not load")
        self.vocabulary = llama_cpp.llama_vocab_n_tokens(
            llama_cpp.llama_model_get_vocab(self.model)
        )
        params = llama_cpp.llama_context_default_params()
        params.n_ctx, params.n_batch, params.n_ubatch = cells, cells, batch
        params.n_seq_max, params.kv_unified, params.swa_full = sequences, unified, False
        params.n_threads = params.n_threads_batch = threads
        params.flash_attn_type = int(flash)
        params.type_k = params.type_v = CACHE_TYPES[cache]
        for name, value in options.items():
            setattr(params, name, value)
        self.context = llama_cpp.llama_init_from_model(self.model, params)
        if not self.context:
            llama_cpp.llama_model_free(self.model)
            raise HostError("the context was not made")
        self.memory = llama_cpp.llama_get_memory(self.context)

    def __exit__(self, *_):
        llama_cpp.llama_free(self.context)
        llama_cpp.llama_model_free(self.model)

    def decode(self, tokens, positions, sequences, outputs=None):
        """Returns the logits of the last `outputs` tokens, or of all.

        Each of `sequences` is its token's sequence, or a tuple of them.
        """
        count = len(tokens)
        outputs = count if outputs is None else outputs
        owners = [np.atleast_1d(np.int32(owner)) for owner in sequences]
        addresses = np.array([owner.ctypes.data for owner in owners], np.uintp)
        sizes = np.array([len(owner) for owner in owners], np.int32)
        tokens, positions = np.array(tokens, np.int32), np.array(positions, np.int32)
        wanted = (np.arange(count) >= count - outputs).astype(np.int8)
        batch = llama_cpp.llama_batch(
            n_tokens=count,
            token=_pointer(tokens, ctypes.c_int32),
            pos=_pointer(positions, ctypes.c_int32),
            n_seq_id=_pointer(sizes, ctypes.c_int32),
            seq_id=_pointer(addresses, ctypes.POINTER(ctypes.c_int32)),
            logits=_pointer(wanted, ctypes.c_int8),
        )
        began = time.perf_counter()
        if status := llama_cpp.llama_decode(self.context, batch):
            raise HostError(f"llama_decode returned {status}")
        logits = llama_cpp.llama_get_logits(self.context)
        self.decode_seconds = time.perf_counter() - began
        return np.ctypeslib.as_array(logits, (outputs, self.vocabulary)).copy()

    def inject(self, embeddings, sequence=0):
        """Decodes float32 embeddings at the end of a sequence, for no output."""
        batch = llama_cpp.llama_batch_init(*embeddings.shape, 1)
        batch.n_tokens, end = len(embeddings), self.end(sequence)
        ctypes.memmove(batch.embd, embeddings.ctypes.data, embeddings.nbytes)
        for index in range(len(embeddings)):
            batch.pos[index], batch.logits[index] = end + index, False
            batch.n_seq_id[index], batch.seq_id[index][0] = 1, sequence
        status = llama_cpp.llama_decode(self.context, batch)
        llama_cpp.llama_batch_free(batch)
        if status:
            raise HostError(f"llama_decode returned {status}")

    def append(self, tokens, sequence=0, outputs=None):
        """Decodes tokens at the end of a sequence."""
        positions = self.end(sequence) + np.arange(len(tokens))
        return self.decode(tokens, positions, [sequence] * len(tokens), outputs)

    def end(self, sequence=0):
        """The position after the sequence's last."""
        return llama_cpp.llama_memory_seq_pos_max(self.memory, sequence) + 1

    def set_threads(self, threads):
        llama_cpp.llama_set_n_threads(self.context, threads, threads)

    def clear(self, data=True):
        llama_cpp.llama_memory_clear(self.memory, data)

    def remove(self, sequence, start=-1, stop=-1):
        if not llama_cpp.llama_memory_seq_rm(self.memory, sequence, start, stop):
            raise HostError("llama_memory_seq_rm refused")

    def copy(self, source, target, start=-1, stop=-1):
        llama_cpp.llama_memory_seq_cp(self.memory, source, target, start, stop)

    def keep(self, sequence):
        llama_cpp.llama_memory_seq_keep(self.memory, sequence)

    def move(self, sequence, start, stop, distance):
        """The keys are turned by the next decode."""
        llama_cpp.llama_memory_seq_add(self.memory, sequence, start, stop, distance)

    def divide(self, sequence, start, stop, divisor):
        llama_cpp.llama_memory_seq_div(self.memory, sequence, start, stop, divisor)

    def shift(self, keep, drop, sequence=0):
        """A context shift: forgets `drop` positions after the first `keep`, and closes the gap."""
        self.remove(sequence, keep, keep + drop)
        self.move(sequence, keep + drop, -1, -drop)

    def save(self, sequence=None, flags=0):
        """The state of one sequence, or of the whole context, as an array of bytes."""
        if sequence is None:
            size = llama_cpp.llama_state_get_size(self.context)
            get, which = llama_cpp.llama_state_get_data, ()
        else:
            size = llama_cpp.llama_state_seq_get_size_ext(self.context, sequence, flags)
            get, which = llama_cpp.llama_state_seq_get_data_ext, (sequence, flags)
        state = np.empty(size, np.uint8)
        if get(self.context, _pointer(state, ctypes.c_uint8), size, *which) != size:
            raise HostError("the state was not saved")
        return state

    def restore(self, state, sequence=None, flags=0):
        data = self.context, _pointer(state, ctypes.c_uint8), len(state)
        if sequence is None:
            read = llama_cpp.llama_state_set_data(*data)
        else:
            read = llama_cpp.llama_state_seq_set_data_ext(*data, sequence, flags)
        if read != len(state):
            raise HostError("the state was not restored")

    def save_file(self, path, sequence=None):
        file = self.context, os.fsencode(path)
        if sequence is None:
            saved = llama_cpp.llama_state_save_file(*file, None, 0)
        else:
            saved = llama_cpp.llama_state_seq_save_file(*file, sequence, None, 0)
        if not saved:
            raise HostError(f"{path} was not saved")

    def restore_file(self, path, sequence=None):
        file = self.context, os.fsencode(path)
        tokens = (ctypes.c_int32 * 1)(), 1, ctypes.byref(ctypes.c_size_t())
        if sequence is None:
            restored = llama_cpp.llama_state_load_file(*file, *tokens)
        else:
            restored = llama_cpp.llama_state_seq_load_file(*file, sequence, *tokens)
        if not restored:
            raise HostError(f"{path} was not restored")
