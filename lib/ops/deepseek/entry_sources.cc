#include "ops/deepseek/entry_sources.h"

#include <bit>

#include "backend/backend.h"
#include "core/blame.h"

namespace kvs {
namespace {

Status CheckCodedPages(const EntryPages& pages) {
  const Codec& codec = pages.codec->codec();
  if (!codec.format.fib() && !codec.format.packed()) {
    return Invalid("the codec of %s is %s; it must be packed or FibQuant, or null for floats",
                   pages.codes.name, codec.format.name());
  }
  const Type type = pages.codes.type == Type::kFp8 ? Type::kFp8 : Type::kU8;
  if (!pages.scales.given()) {
    return CheckTyped(pages.codes, type, {kAnySize, kAnySize, codec.record_bytes()},
                      "[pages, slots, record_bytes]");
  }
  KVS_TRY(CheckTyped(pages.codes, type, {kAnySize, kAnySize, codec.row_bytes()},
                     "[pages, slots, code_bytes]"));
  const int64_t count = pages.codes.shape[0];
  if (codec.format.encoding == Encoding::kFp8Scaled && pages.scales.type != Type::kU8)
    return CheckTyped(pages.scales, Type::kF32, {count, pages.slots()}, "[pages, slots]");
  return CheckTyped(pages.scales, Type::kU8, {count, pages.slots(), codec.scale_bytes()},
                    "[pages, slots, scale_bytes]");
}

}  // namespace

StatusOr<Tensor> CallMemory::Matrix(const char* name, Type type, int64_t rows, int64_t columns) {
  const int64_t row_bytes = columns * SizeOf(type);
  KVS_ASSIGN(auto buffer, backend_.Allocate(std::max<int64_t>(rows * row_bytes, 1)));
  uint8_t* data = buffers_.emplace_back(std::move(buffer))->data();
  return Tensor{name, data, type, 2, {rows, columns}, {row_bytes, SizeOf(type)}};
}

StatusOr<Tensor> CallMemory::Integers(const char* name, std::span<const int64_t> values) {
  KVS_ASSIGN(Tensor tensor, Matrix(name, Type::kI64, std::ssize(values), 1));
  if (!values.empty())
    buffers_.back()->Upload(0, values.data(), static_cast<int64_t>(values.size_bytes()));
  tensor.rank = 1;
  return tensor;
}

StatusOr<Tensor> CallMemory::Offsets(std::span<const RowRange> rows) {
  std::vector<int64_t> offsets{0};
  for (const RowRange& range : rows) offsets.push_back(range.first + range.count);
  return Integers("offsets", offsets);
}

StatusOr<const DeviceCodec*> CallMemory::CodecFor(const Format& format, int64_t dim) {
  KVS_ASSIGN(Codec codec, Codec::Make(format, dim, 0));
  KVS_ASSIGN(auto prepared, backend_.Prepare(std::move(codec)));
  return codecs_.emplace_back(std::move(prepared)).get();
}

std::span<const EntryChain> CallMemory::Chains(Batch batch, int stored_layer) {
  std::vector<EntryChain>& chains = chains_.emplace_back();
  for (const Sequence* sequence : batch)
    chains.push_back(EntryChainOf(sequence->chains()[stored_layer]));
  return chains;
}

Status CompleteEntryPages(CallMemory& memory, EntryPages& pages) {
  if (pages.given()) {
    KVS_TRY(CheckCodedPages(pages));
  } else if (pages.scales.given() || SizeOf(pages.codes.type) == 1) {
    return Invalid("%s has %s, so it needs a codec that says its format", pages.codes.name,
                   pages.scales.given() ? "scales" : "bytes");
  } else {
    KVS_TRY(CheckFloats(pages.codes, {kAnySize, kAnySize, kAnySize}, "[pages, slots, dim]"));
  }
  const int64_t dim = pages.given() ? pages.dim() : pages.codes.width();
  KVS_TRY(CheckRange("the size of an entry", dim, 1, kMaxHeadDim));
  KVS_TRY(CheckRange("the number of slots in a page", pages.slots(), 1, kMaxTokens));
  KVS_TRY(CheckIndices(pages.table, {kAnySize, kAnySize}, "[requests, width]"));
  KVS_TRY(CheckRange("the number of requests", pages.requests(), 0, kMaxBatch));
  if (pages.given()) return OkStatus();
  KVS_ASSIGN(pages.codec, memory.CodecFor(Format::Of(pages.codes.type), dim));
  return OkStatus();
}

Status CheckRowOffsets(const Tensor& row_offsets, int64_t requests) {
  if (!row_offsets.given() && requests == 1) return OkStatus();
  return CheckIndices(row_offsets, {requests + 1}, "[requests + 1]");
}

StatusOr<int> EntryLayer(const Cache& cache, const char* name, int64_t layer) {
  KVS_ASSIGN(const int stored, cache.AnyStoredIndex(layer));
  if (cache.stored_layers()[stored].holds_entries()) return stored;
  return Invalid("%s is %d, which holds keys and values; it must be a layer with a ratio", name,
                 layer);
}

StatusOr<int> WholeEntryLayer(const Cache& cache, const char* name, int64_t layer) {
  KVS_ASSIGN(const int stored, EntryLayer(cache, name, layer));
  if (cache.stored_layers()[stored].window == 0) return stored;
  return Invalid("%s is %d, which has a window; it must keep all its entries", name, layer);
}

EntryPages CachedEntries(const Layer& layer, std::span<const EntryChain> chains) {
  const PageKind& kind = layer.storage.unsealed();
  const int64_t record_bytes = kind.layout.keys.row_bytes;
  EntryPages pages;
  pages.codec = kind.keys;
  pages.codes = {"the cache",
                 kind.base,
                 Type::kU8,
                 3,
                 {PageRef::kMaxPages, kPageTokens, record_bytes},
                 {kind.layout.bytes, record_bytes, 1}};
  pages.cached = &kind;
  pages.chains = chains;
  return pages;
}

EntryPages CachedEntries(CallMemory& memory, Batch batch, int stored_layer) {
  return CachedEntries(batch[0]->cache().stored_layers()[stored_layer],
                       memory.Chains(batch, stored_layer));
}

StatusOr<std::vector<int64_t>> FirstPositions(Batch batch, int stored_layer,
                                              std::span<const RowRange> rows) {
  std::vector<int64_t> positions;
  for (int64_t index = 0; index < std::ssize(batch); ++index) {
    const int64_t tokens = batch[index]->Tokens(stored_layer);
    if (tokens < rows[index].count) {
      return OfSequence(index, FailedPrecondition("sequences[%d] has %d rows, but the layer has %d "
                                                  "tokens; append or compress them first",
                                                  index, rows[index].count, tokens));
    }
    positions.push_back(tokens - rows[index].count);
  }
  return positions;
}

std::vector<int64_t> CountsByRow(std::span<const int64_t> first_positions,
                                 std::span<const RowRange> rows, int64_t added, int64_t ratio) {
  std::vector<int64_t> counts;
  for (size_t index = 0; index < rows.size(); ++index) {
    for (int64_t row = 0; row < rows[index].count; ++row)
      counts.push_back((first_positions[index] + row + added) / ratio);
  }
  return counts;
}

Status CheckFrequencies(Backend& backend, const Tensor& frequencies, int64_t dim, Stream stream) {
  if (!frequencies.given()) return OkStatus();
  KVS_TRY(CheckTyped(frequencies, Type::kF32, {kAnySize}, "[pairs]"));
  if (2 * frequencies.width() > dim) {
    return Invalid("frequencies has %d values; vectors of %d channels have at most %d pairs",
                   frequencies.width(), dim, dim / 2);
  }
  return CheckBeforeCoding(backend, frequencies, kMaxEncodable, stream);
}

StatusOr<Transform> CheckedTransform(CallMemory& memory, const TransformCall& call, int64_t dim,
                                     Stream stream) {
  Transform transform = call.transform;
  if (!(transform.epsilon > 0 && transform.epsilon <= kMaxEncodable))
    return Invalid("epsilon is %g; it must be finite and positive", transform.epsilon);
  if (transform.norm_weights.given()) {
    KVS_TRY(CheckFloats(transform.norm_weights, {dim}, "[dim]"));
    KVS_TRY(CheckBeforeCoding(memory.backend(), transform.norm_weights, kMaxEncodable, stream));
  }
  KVS_TRY(CheckFrequencies(memory.backend(), transform.frequencies, dim, stream));
  if (transform.hadamard && !std::has_single_bit(static_cast<uint64_t>(dim)))
    return Invalid("dim is %d; the Hadamard transform needs a power of two", dim);
  if (!call.snap) return transform;
  if (!call.snap->packed())
    return Invalid("snap is %s; it must be fp4, fp8_scaled or fp8_latent", call.snap->name());
  KVS_ASSIGN(transform.snap, memory.CodecFor(*call.snap, dim));
  return transform;
}

}  // namespace kvs
