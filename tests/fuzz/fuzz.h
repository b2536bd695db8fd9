// What the fuzz targets share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <memory>

#include "kvsift/kvsift.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

namespace kvsift::fuzz {

template <auto kDestroy>
struct Destroyer {
  template <class Handle>
  void operator()(Handle* handle) const {
    kDestroy(handle);
  }
};

template <class Handle, void (*kDestroy)(Handle*)>
using Owned = std::unique_ptr<Handle, Destroyer<kDestroy>>;

using Buffer = Owned<kvs_buffer, kvs_buffer_destroy>;
using Cache = Owned<kvs_cache, kvs_cache_destroy>;
using Codec = Owned<kvs_codec, kvs_codec_destroy>;
using File = Owned<kvs_file, kvs_file_destroy>;
using Index = Owned<kvs_index, kvs_index_destroy>;
using Query = Owned<kvs_query, kvs_query_destroy>;
using Sequence = Owned<kvs_sequence, kvs_sequence_destroy>;

inline void Require(bool condition, const char* what, const char* detail = "") {
  if (condition) return;
  std::fprintf(stderr, "broken: %s %s\n", what, detail);
  std::abort();
}

// Any call may be refused, but with a printable message, and never as kvsift's own fault.
inline bool Succeeds(kvs_error* error) {
  if (error == nullptr) return true;
  const char* message = kvs_error_message(error);
  Require(kvs_error_code(error) != KVS_INTERNAL && *message != '\0', "an error", message);
  for (const char* at = message; *at != '\0'; ++at)
    Require(*at >= ' ' && *at <= '~', "escaping", message);
  kvs_error_destroy(error);
  return false;
}

inline void Must(kvs_error* error) {
  Require(error == nullptr, "a call", kvs_error_message(error));
}

// Runs `create` on the address of a handle, and keeps the result only if it succeeds.
template <class Owner, class Create>
bool Make(Owner& owner, Create create) {
  typename Owner::pointer handle = nullptr;
  const bool made = Succeeds(create(&handle));
  Require(made == (handle != nullptr), "a handle comes exactly with success");
  if (made) owner.reset(handle);
  return made;
}

template <class Struct>
Struct Sized() {
  Struct sized{};
  sized.struct_size = sizeof(Struct);
  return sized;
}

// One thread, so that coverage depends only on the input.
inline Owned<kvs_context, kvs_context_destroy> MakeContext(const char* device) {
  auto options = Sized<kvs_context_options>();
  options.threads = 1;
  options.device = device;
  kvs_context* made = nullptr;
  Must(kvs_context_create(&options, &made));
  return Owned<kvs_context, kvs_context_destroy>(made);
}

inline kvs_cache_usage UsageOf(const kvs_cache* cache) {
  auto usage = Sized<kvs_cache_usage>();
  Must(kvs_cache_get_usage(cache, &usage));
  return usage;
}

}  // namespace kvsift::fuzz
