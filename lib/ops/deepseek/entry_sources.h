// What the operations on entries share: where entries come from, and what is done to new ones.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "backend/backend.h"
#include "ops/batch.h"
#include "ops/batch_rows.h"

namespace kvs {

// Device memory and codecs that last for one call.
class CallMemory {
 public:
  explicit CallMemory(Backend& backend) : backend_(backend) {}

  Backend& backend() const { return backend_; }
  StatusOr<Tensor> Matrix(const char* name, Type type, int64_t rows, int64_t columns);
  StatusOr<Tensor> Integers(const char* name, std::span<const int64_t> values);
  StatusOr<Tensor> Offsets(std::span<const RowRange> rows);
  StatusOr<const DeviceCodec*> CodecFor(const Format& format, int64_t dim);
  // Call this after preparing any append, which may move the device's page tables.
  std::span<const EntryChain> Chains(Batch batch, int stored_layer);

 private:
  Backend& backend_;
  std::vector<std::unique_ptr<DeviceBuffer>> buffers_;
  std::vector<std::unique_ptr<DeviceCodec>> codecs_;
  std::vector<std::vector<EntryChain>> chains_;
};

// Checks a caller's pages, and gives them a codec if they hold plain floats.
Status CompleteEntryPages(CallMemory& memory, EntryPages& pages);
Status CheckRowOffsets(const Tensor& row_offsets, int64_t requests);

// The stored layer that holds the entries of the model's `layer`, which messages call `name`.
StatusOr<int> EntryLayer(const Cache& cache, const char* name, int64_t layer);
// The same, but it refuses a windowed layer, for a call that may read any entry.
StatusOr<int> WholeEntryLayer(const Cache& cache, const char* name, int64_t layer);
inline EntryChain EntryChainOf(const PageChain& chain) {
  return {chain.table().device_data(), chain.length()};
}
EntryPages CachedEntries(const Layer& layer, std::span<const EntryChain> chains);
EntryPages CachedEntries(CallMemory& memory, Batch batch, int stored_layer);

// The position of each sequence's first row, if its rows are those of the layer's last tokens.
StatusOr<std::vector<int64_t>> FirstPositions(Batch batch, int stored_layer,
                                              std::span<const RowRange> rows);
// For each row, (its position + `added`) / `ratio`.
std::vector<int64_t> CountsByRow(std::span<const int64_t> first_positions,
                                 std::span<const RowRange> rows, int64_t added, int64_t ratio);

Status CheckFrequencies(Backend& backend, const Tensor& frequencies, int64_t dim, Stream stream);

struct TransformCall {
  Transform transform;  // Without its codec.
  std::optional<Format> snap;
};

StatusOr<Transform> CheckedTransform(CallMemory& memory, const TransformCall& call, int64_t dim,
                                     Stream stream);

}  // namespace kvs
