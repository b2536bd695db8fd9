// The header of a safetensors file: its length in 8 bytes, then JSON that places each tensor.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "file/json.h"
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

// Also calls CheckPlaces. Shapes are left to the caller. In a header that the library did not
// write, a tensor's unknown fields are skipped, as safetensors skips them.
StatusOr<Header> ParseHeader(const std::string& bytes, int64_t file_bytes,
                             JsonAuthor author = JsonAuthor::kLibrary);

// Checks that the tensors, in this order, exactly fill the bytes after the header.
Status CheckPlaces(const std::vector<TensorEntry>& tensors, int64_t data_bytes);

// Such as "F32 [256, 2]".
std::string TypeAndShape(const TensorEntry& tensor);

}  // namespace kvs
