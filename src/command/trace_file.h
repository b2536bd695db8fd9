// The tensors in a trace: a safetensors file, or what docs/examples/capture_trace.py writes.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "command/options.h"
#include "file/safetensors.h"

namespace kvs::command {

class TraceFile {
 public:
  // Reads only the header.
  explicit TraceFile(const ByteSource& source);

  const std::vector<TensorEntry>& tensors() const { return tensors_; }
  // Set if the file's format fixes it.
  std::optional<Layout> layout() const { return layout_; }

  // In the file's order.
  std::vector<float> Read(const TensorEntry& tensor) const;

 private:
  void ReadCapturedHeader();

  const ByteSource& source_;
  std::vector<TensorEntry> tensors_;
  int64_t data_offset_ = 0;
  std::optional<Layout> layout_;
};

bool HoldsFloats(const TensorEntry& tensor);
bool HoldsFp8(const TensorEntry& tensor);

// Throws unless Read() knows the type, and the shape matches the bytes. Then no size is larger than
// the file.
void CheckStorage(const TensorEntry& tensor);

// Such as: "k" is F32 [256, 2].
std::string Described(const TensorEntry& tensor);

}  // namespace kvs::command
