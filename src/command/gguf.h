// What the launcher needs of a GGUF model's header.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace kvs::command {

// Empty if the file does not say. Its faults are for llama.cpp to report.
std::optional<int64_t> ReadLayerCount(const std::string& path);

}  // namespace kvs::command
