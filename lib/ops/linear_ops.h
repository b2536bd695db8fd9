// Checks matrix-vector products and adapters, and hands them to the backend.
#pragma once

#include "backend/backend.h"

namespace kvs {

inline constexpr int64_t kMaxAdapterRank = 512;
inline constexpr int64_t kMaxAdapters = 65536;

// In both, `x` and `y` may have one axis, for a single row.
Status Gemv(Backend& backend, GemvArgs args, Stream stream);
Status Lora(Backend& backend, LoraArgs args, Stream stream);

// Puts "adapters[index]: " before an error's message.
Status AboutAdapter(int64_t index, const Status& status);

}  // namespace kvs
