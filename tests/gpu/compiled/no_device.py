"""`no_device.py LIBKVSIFT DEVICE` prints why that GPU does not open, and then uses the CPU."""

import ctypes
import struct
import sys
from array import array

UNAVAILABLE = 14
ADDRESS = ctypes.c_void_p


def tensor(values: "array[float]", shape: "array[int]") -> bytes:
    cpu, f32 = (1, 0), (2, 32, 1)
    fields = (values.buffer_info()[0], *cpu, len(shape), *f32, shape.buffer_info()[0], 0, 0)
    return struct.pack("PiiiBBHPPQ", *fields)


def main(path: str, device: str) -> None:
    library = ctypes.CDLL(path)
    library.kvs_context_create.restype = library.kvs_gemv.restype = ADDRESS
    library.kvs_error_message.restype = ctypes.c_char_p
    name, context = array("b", device.encode() + b"\0"), ADDRESS()
    options = struct.pack("QP", 16, name.buffer_info()[0])
    for _ in range(2):
        error = ADDRESS(library.kvs_context_create(options, ctypes.byref(context)))
        if not error:
            sys.exit("a hidden device opened")
        message = library.kvs_error_message(error).decode()
        if library.kvs_error_code(error) != UNAVAILABLE:
            sys.exit(f"the error is not KVS_UNAVAILABLE: {message}")
    print(message)

    matrix, x, y = array("f", [1, 2, 3, 4]), array("f", [5, 6]), array("f", [0, 0])
    square, pair = array("q", [2, 2]), array("q", [2])
    failed = library.kvs_context_create(None, ctypes.byref(context)) or library.kvs_gemv(
        context, tensor(matrix, square), tensor(x, pair), ctypes.c_uint64(0), tensor(y, pair), None
    )
    if failed or list(y) != [17, 39]:
        sys.exit("the CPU does not work after that")


if __name__ == "__main__":
    main(*sys.argv[1:])
