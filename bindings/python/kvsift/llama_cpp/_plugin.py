"""Loads the ggml plug-in into the llama.cpp that llama-cpp-python has loaded."""

import ctypes
import functools
import os
import sys
from pathlib import Path
from typing import Any

import llama_cpp.llama_cpp

from kvsift._errors import Code, Error
from kvsift._library import ffi, load_for_good

# As in bindings/ggml/kvsift_ggml.h.
ffi.cdef("""
typedef void (*kvsift_ggml_log_fn)(void* user_data, int32_t code, const char* line);
typedef struct {
  uint64_t struct_size;
  const char* keys;
  const char* values;
  double budget;
  const char* profile;
  kvsift_ggml_log_fn log;
  void* log_data;
} kvsift_ggml_options;
typedef struct {
  uint64_t struct_size;
  int64_t layers, attentions, pages_sealed, bytes_used, bytes_saved;
} kvsift_ggml_usage;
void* kvsift_ggml_device_create(const kvsift_ggml_options* options);
void kvsift_ggml_device_destroy(void* device);
void kvsift_ggml_device_get_usage(void* device, kvsift_ggml_usage* usage);
""")


@functools.cache
def load(path: Path) -> Any:
    # Windows finds ggml's DLLs, and kvsift's, by name among those that are loaded.
    if sys.platform != "win32":
        # The plug-in finds ggml in the global scope. The wheel has several copies of each library,
        # so only libllama's own dependencies are certain to be the ones in use.
        ctypes.CDLL(llama_cpp.llama_cpp._lib._name, os.RTLD_GLOBAL | os.RTLD_NOLOAD)
    llama_cpp.llama_cpp.llama_backend_init()  # Loads the CPU backend, where it is a module.
    try:
        plugin = load_for_good(path)
        _ = plugin.kvsift_ggml_device_create
    except (OSError, AttributeError) as failure:
        raise Error(
            f"cannot load {path} as the plug-in for llama-cpp-python {llama_cpp.__version__}; "
            f"unset KVSIFT_GGML_PLUGIN or delete the file, and one will be built ({failure})",
            Code.FAILED_PRECONDITION,
        ) from None
    return plugin
