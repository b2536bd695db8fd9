#include "index/build_index.h"

#include <algorithm>
#include <vector>

#include "cache/layer_set.h"

namespace kvs {
namespace {

constexpr int64_t kMostDecodedBytes = int64_t{16} << 20;

// [tokens, heads, key_dim] f32 on the device.
class DecodedKeys {
 public:
  static int64_t TokenBytes(const LayerStorage& layer) {
    return layer.key_channels() * SizeOf(Type::kF32);
  }

  static StatusOr<DecodedKeys> Make(Backend& backend, const LayerStorage& layer, int64_t tokens) {
    DecodedKeys made(backend, layer);
    KVS_ASSIGN(made.buffer_, backend.Allocate(tokens * TokenBytes(layer)));
    KVS_ASSIGN(made.floats_, PrepareCodec(backend, Format::Of(Type::kF32), layer.key_dim, 0));
    return made;
  }

  // Decodes those positions of a table, and runs `args` on them with no rounding in between.
  Status Rewrite(const LayerStorage& from, const PageTable& table, RowRange tokens, WriteArgs args,
                 Stream stream) const {
    const int64_t row_bytes = layer_.key_dim * SizeOf(Type::kF32);
    args.keys = {.name = "the decoded keys",
                 .data = buffer_->data(),
                 .rank = 3,
                 .shape = {tokens.count, layer_.heads, layer_.key_dim},
                 .strides = {TokenBytes(layer_), row_bytes, SizeOf(Type::kF32)}};
    KVS_TRY(backend_.ReadPages(
        {&from, table.device_data(), nullptr, tokens.first, tokens.count, args.keys, {}}, stream));
    KVS_TRY(CheckBeforeCoding(backend_, args.keys, kMaxEncodable, stream));
    LayerStorage to = *args.layer;
    to.unsealed().keys = floats_.get();
    args.layer = &to;
    KVS_TRY(backend_.WritePages(args, stream));
    return backend_.runtime().Synchronize(stream);
  }

 private:
  DecodedKeys(Backend& backend, const LayerStorage& layer) : backend_(backend), layer_(layer) {}

  Backend& backend_;
  const LayerStorage& layer_;
  std::unique_ptr<DeviceBuffer> buffer_;
  std::unique_ptr<DeviceCodec> floats_;
};

}  // namespace

Status FitHeldDivisors(Backend& backend, const PageChain& chain, Stream stream) {
  const LayerStorage& layer = chain.layer().storage;
  const RowRange tokens = chain.layer().FitTokens(chain.oldest_page());
  KVS_ASSIGN(const DecodedKeys keys, DecodedKeys::Make(backend, layer, tokens.count));
  const DivisorFit fit{
      .divisors = chain.divisors().data(), .skips_first = tokens.first == 0, .added = tokens.count};
  return keys.Rewrite(layer, chain.table(), tokens, {&layer, {}, {}, {}, {}, {&fit, 1}}, stream);
}

Status BuildIndex(Backend& backend, const PageChain& chain, std::span<const UnindexedPage> pages,
                  Stream stream) {
  if (pages.empty()) return OkStatus();
  const LayerStorage& layer = chain.layer().storage;
  LayerStorage from = layer;
  LayerStorage to = layer;
  to.sealed().keys = to.sealed().values = nullptr;
  // Compressed keys share their mean with the index. Hiding it from both steps leaves it as it is,
  // and passes on the keys as they were encoded: centred, and levelled if they are FibQuant.
  if (layer.compresses_keys()) {
    from.sealed().layout.keys.mean = to.sealed().layout.index.mean = SideLayout::kAbsent;
    to.zero_means = true;
  }
  const bool levelled = layer.sealed().keys->codec().format.fib();

  PageTable table;
  const int64_t count = std::ssize(pages);
  KVS_TRY(table.Reserve(backend, {}, count, false));
  table.Resize(count);
  for (int64_t at = 0; at < count; ++at) table.Set(at, pages[at].page);
  table.Publish(0);

  const int64_t batch = std::clamp<int64_t>(
      kMostDecodedBytes / (kPageTokens * DecodedKeys::TokenBytes(layer)), 1, count);
  KVS_ASSIGN(const DecodedKeys keys, DecodedKeys::Make(backend, layer, batch * kPageTokens));
  std::vector<PageWrite> writes;
  for (int64_t first = 0; first < count; first += batch) {
    writes.clear();
    for (const UnindexedPage& each : pages.subspan(first, std::min(batch, count - first))) {
      writes.push_back({PageRef(), each.page, 0, each.tokens, std::ssize(writes) * kPageTokens,
                        levelled ? nullptr : chain.divisors().data()});
    }
    KVS_TRY(keys.Rewrite(from, table, {first * kPageTokens, std::ssize(writes) * kPageTokens},
                         {&to, writes, {}, {}}, stream));
  }
  return OkStatus();
}

}  // namespace kvs
