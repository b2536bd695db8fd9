#include "cpu/pages/write_pages.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "cpu/deepseek/entries.h"
#include "cpu/pages/resealing.h"

namespace kvs::cpu {
namespace {

struct WriteBuffers : ResealBuffers {
  WriteBuffers(Arena& arena, const WriteArgs& args)
      : ResealBuffers(arena, *args.layer),
        index_rows(arena.Take<uint8_t>(kPageTokens * args.layer->sealed().layout.index.row_bytes)),
        old_block(arena.Take<uint8_t>(args.reseals ? args.layer->sealed().layout.head_bytes : 0)) {}

  uint8_t* index_rows;  // Before they are transposed.
  uint8_t* old_block;   // The target's earlier bytes, if it has survivors.
};

// Writes the keys and index, or the values, of one head of one page.
class SideWriter {
 public:
  SideWriter(const Kernels& kernels, const WriteArgs& args, const WriteBuffers& buffers,
             const PageWrite& write, int64_t head, Side side)
      : kernels_(kernels),
        args_(args),
        layer_(*args.layer),
        buffers_(buffers),
        write_(write),
        head_(head),
        side_(side),
        input_(side == Side::kKeys ? args.keys : args.values),
        unsealed_(CodecOf(layer_.unsealed(), side)->codec().format.type()),
        divisors_(DivisorsOfHead(write.divisors, head, layer_.key_dim)) {
    const PageKind& kind = layer_.KindOf(write.target);
    encodes_ = LayerStorage::Compresses(CodecOf(kind, side));
    indexes_ = side == Side::kKeys && kind.index != nullptr;
    if (CodecOf(kind, side) != nullptr && !encodes_) verbatim_ = Target(side).Row(0);
  }

  void Write() {
    if (encodes_) FindSurvivors();
    PlaceKept();
    PlaceAdded();
    if (!encodes_ && !indexes_) return;

    if (centred()) StoreMean();
    Encode(encodes_, indexes_);
    if (survivors_ != 0) {
      RestoreSurvivors(side_);
      if (indexes_) RestoreSurvivors(Side::kIndex);
    } else if (args_.reseals && encodes_ && side_ == Side::kKeys) {
      RecoverMean();
    }
  }

 private:
  Part Target(Side side) const { return {layer_, write_.target, head_, side}; }
  Part OfSurvivors(Side side) const { return {layer_.sealed(), survivors_block_, side}; }
  float* Floats(int64_t token) const { return buffers_.floats + token * buffers_.stride; }
  int64_t dim() const { return input_.width(); }
  uint8_t* StoredMean() const { return Target(indexes_ ? Side::kIndex : side_).mean(); }
  bool centred() const { return side_ == Side::kKeys && StoredMean() != nullptr; }
  Resealer MakeResealer() const { return {kernels_, args_, buffers_, write_, head_, side_}; }

  void FindSurvivors() {
    if (write_.survivors.count > 0) {
      survivors_ = write_.survivors.slots();
      survivors_block_ = layer_.HeadBlock(write_.survivors.page, head_);
    }
    if (!args_.reseals) return;
    survivors_ = MakeResealer().FindSurvivors();
    if (survivors_ == 0) return;
    survivors_block_ = buffers_.old_block;
    std::memcpy(survivors_block_, Target(side_).block, layer_.sealed().layout.head_bytes);
  }

  void RecoverMean() const {
    const auto encode_again = [&](bool rows, bool index) {
      PlaceAdded();
      Encode(rows, index);
    };
    const bool moved = MakeResealer().RecoverMean([&] { encode_again(true, false); });
    if (moved && indexes_) encode_again(false, true);
  }

  // Tokens always pass through the unsealed type, so the bytes do not depend on the chunking.
  void Place(int64_t slot, const uint8_t* unsealed_row) const {
    const int64_t bytes = dim() * SizeOf(unsealed_);
    if (verbatim_ != nullptr) std::memcpy(verbatim_ + slot * bytes, unsealed_row, bytes);
    if (encodes_ || indexes_) kernels_.widen(unsealed_, unsealed_row, dim(), Floats(slot));
  }

  void PlaceFloats(int64_t slot) const {
    kernels_.narrow(unsealed_, Floats(slot), dim(), buffers_.bytes);
    Place(slot, buffers_.bytes);
  }

  void PlaceKept() const {
    if (write_.kept == 0 || write_.source == write_.target) return;
    const Part source(layer_, write_.source, head_, side_);
    if (!source.format().compressed()) {
      for (int slot = 0; slot < write_.kept; ++slot) Place(slot, source.Row(slot));
      return;
    }
    DecodeTokens(kernels_, layer_, source, divisors_, {0, write_.kept}, buffers_);
    for (int slot = 0; slot < write_.kept; ++slot) {
      ClampTo(unsealed_, std::span(Floats(slot), dim()));
      PlaceFloats(slot);
    }
  }

  void PlaceAdded() const {
    const Turn turn(layer_.rope, side_ == Side::kKeys ? -write_.offset : 0);
    for (int i = 0; i < write_.added; ++i) {
      if (HasSlot(write_.dead, write_.kept + i)) {
        std::memset(buffers_.bytes, 0, dim() * SizeOf(unsealed_));
        Place(write_.kept + i, buffers_.bytes);
        continue;
      }
      const int64_t row = write_.first_row + i;
      if (input_.type == unsealed_ && !turn.given()) {
        Place(write_.kept + i, input_.At(row, head_));
        continue;
      }
      LoadTurned(kernels_, unsealed_, input_, row, head_, turn, Floats(write_.kept + i));
      PlaceFloats(write_.kept + i);
    }
  }

  // The old mean if there are survivors. Dead slots are zeros, so they add nothing.
  void StoreMean() const {
    uint8_t* const stored = StoredMean();
    const int64_t bytes = dim() * SizeOf(layer_.mean_type);
    if (survivors_ != 0) {
      std::memcpy(stored, OfSurvivors(side_).mean(), bytes);
    } else {
      const float share = 1 / static_cast<float>(std::max(std::popcount(write_.live()), 1));
      const int tokens = layer_.zero_means ? 0 : write_.kept + write_.added;
      for (int64_t first = 0; first < dim(); first += 8) {
        float sums[8] = {};
        for (int token = 0; token < tokens; ++token) {
          for (int i = 0; i < 8; ++i) sums[i] += Floats(token)[first + i] * share;
        }
        std::ranges::copy(sums, buffers_.mean + first);
      }
      kernels_.narrow(layer_.mean_type, buffers_.mean, dim(), stored);
    }
    std::memset(stored + bytes, 0, RoundUp(bytes, kCacheLine) - bytes);
  }

  // Encodes the floats, which it overwrites, as this side's rows, its index, or both.
  void Encode(bool encodes, bool indexes) const {
    const FloatRows rows = buffers_.Rows(write_.kept + write_.added);
    if (centred()) Centre();
    // Only a standalone index seals a last page that is not full.
    std::fill(Floats(rows.count), Floats(kPageTokens), 0.0F);
    const bool fib = encodes && Target(side_).format().fib();
    if (encodes && !fib) EncodeFp8();
    if (side_ == Side::kKeys) Level(rows);
    if (fib) EncodeFib();
    if (indexes) EncodeIndex();
  }

  // Subtracts the mean as stored.
  void Centre() const {
    const std::span mean(buffers_.mean, dim());
    kernels_.widen(layer_.mean_type, StoredMean(), dim(), mean.data());
    for (SlotBits left = write_.live(); left != 0; left &= left - 1) {
      float* row = Floats(std::countr_zero(left));
      for (size_t i = 0; i < mean.size(); ++i) row[i] -= mean[i];
    }
  }

  void Level(FloatRows rows) const {
    for (int64_t i = 0; divisors_ != nullptr && i < dim(); ++i) {
      for (int64_t token = 0; divisors_[i] != 1 && token < rows.count; ++token)
        rows.Row(token)[i] /= divisors_[i];
    }
  }

  // Each row is scaled by the power of two that brings its largest magnitude into [128, 256).
  void EncodeFp8() const {
    const Part part = Target(side_);
    for (int64_t token = 0; token < kPageTokens; ++token) {
      const std::span row(Floats(token), dim());
      int32_t exponent = std::bit_cast<int32_t>(1 / kMaxEncodable);
      for (const float value : row)
        exponent = std::max(exponent, std::bit_cast<int32_t>(value) & kF32ExponentBits);
      const float scale = std::bit_cast<float>(exponent) / 128;
      std::ranges::transform(row, buffers_.scratch,
                             [inverse = 1 / scale](float value) { return value * inverse; });
      kernels_.narrow(Type::kFp8, buffers_.scratch, dim(), part.Row(token));
      StoreFloat(Type::kBf16, scale, part.From(token).scales);
    }
  }

  void EncodeFib() const {
    const Part part = Target(side_);
    kernels_.encode(part.codec, {ScaleRule::kUnbiased, side_ == Side::kKeys},
                    buffers_.Rows(kPageTokens), part.From(0), buffers_.scratch);
  }

  void EncodeIndex() const {
    const Part part = Target(Side::kIndex);
    const bool transposed = IsScannedByTables(part.codec.codec());
    CodeRows out = part.From(0);
    if (transposed) out.codes = buffers_.index_rows;
    kernels_.encode(part.codec, kIndexRule, buffers_.Rows(kPageTokens), out, buffers_.scratch);
    uint8_t* column = part.Row(0);
    for (int64_t byte = 0; transposed && byte < out.code_stride; ++byte) {
      for (int64_t token = 0; token < kPageTokens; ++token)
        *column++ = out.codes[token * out.code_stride + byte];
    }
  }

  // Overwrites the survivors' new codes and scales with their old ones.
  void RestoreSurvivors(Side side) const {
    const Part from = OfSurvivors(side);
    const Part to = Target(side);
    const bool transposed = side == Side::kIndex && IsScannedByTables(to.codec.codec());
    const int64_t row_bytes = to.layout.row_bytes;
    for (SlotBits left = survivors_; left != 0; left &= left - 1) {
      const int slot = std::countr_zero(left);
      for (int64_t byte = 0; byte < row_bytes; ++byte) {
        const int64_t at = transposed ? byte * kPageTokens + slot : slot * row_bytes + byte;
        to.Row(0)[at] = from.Row(0)[at];
      }
      std::memcpy(to.From(slot).scales, from.From(slot).scales, kScaleBytes);
    }
  }

  const Kernels& kernels_;
  const WriteArgs& args_;
  const LayerStorage& layer_;
  const WriteBuffers& buffers_;
  const PageWrite& write_;
  int64_t head_;
  Side side_;
  const Tensor& input_;
  Type unsealed_;
  const float* divisors_;  // Of this head.
  bool encodes_;
  bool indexes_;
  uint8_t* verbatim_ = nullptr;  // The target's rows, if it holds tokens as they are.
  SlotBits survivors_ = 0;
  uint8_t* survivors_block_ = nullptr;
};

}  // namespace

void WritePages(Machine machine, const WriteArgs& args) {
  const LayerStorage& layer = *args.layer;
  if (layer.unsealed().layout.entries) return WriteEntryPages(machine, args);
  int64_t sealed_tokens = 0;
  int64_t copied_tokens = 0;
  for (const PageWrite& write : args.writes) {
    (write.target.sealed() ? sealed_tokens : copied_tokens) +=
        write.added + (write.source == write.target ? 0 : write.kept);
  }
  const int64_t values = int64_t{layer.heads} * (layer.key_dim + layer.value_dim);
  // Both passes share one scratch allocation, so the second cannot fail after the first writes.
  const Workload work{std::ssize(args.writes) * layer.heads,
                      values * (4 * sealed_tokens + copied_tokens / 2),
                      BytesFor<WriteBuffers>(args)};
  machine.executor.ForEachInPasses(
      work, sealed_tokens > 0 ? 2 : 1, [&](int pass, int64_t item, Arena arena) {
        const PageWrite& write = args.writes[item / layer.heads];
        if (write.target.sealed() != (sealed_tokens > 0 && pass == 0)) return;
        const WriteBuffers buffers(arena, args);
        const int64_t head = item % layer.heads;
        if (!args.skips_keys)
          SideWriter(machine.kernels, args, buffers, write, head, Side::kKeys).Write();
        if (args.values.given())
          SideWriter(machine.kernels, args, buffers, write, head, Side::kValues).Write();
      });
}

}  // namespace kvs::cpu
