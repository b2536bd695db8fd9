// The header of a safetensors file: its length in 8 bytes, then JSON that places each tensor.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "file/storage.h"

namespace kvs {

inline constexpr int64_t kMaxHeaderBytes = int64_t{16} << 20;

struct TensorEntry {
  std::string name;
  std::string dtype;
  std::vector<int64_t> shape;
  int64_t begin = 0;  // Counted from the end of the header.
  int64_t end = 0;

  bool operator==(const TensorEntry&) const = default;
};

using Metadata = std::map<std::string, std::string>;

struct Header {
  Metadata metadata;
  std::vector<TensorEntry> tensors;  // In the order of their bytes.
};

// The bytes before the first tensor's.
StatusOr<std::string> EncodeHeader(const Header& header);
StatusOr<std::string> ReadHeaderBytes(const ByteSource& source);

// Also checks that the tensors exactly fill the rest of the file. Shapes are left to the caller.
StatusOr<Header> ParseHeader(const std::string& bytes, int64_t file_bytes);

// Such as "F32 [256, 2]".
std::string TypeAndShape(const TensorEntry& tensor);

}  // namespace kvs
