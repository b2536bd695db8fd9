#include "file/pages/token_fields.h"

#include <algorithm>
#include <cstring>

#include "file/checksum.h"
#include "file/storage.h"

namespace kvs {

TokenFields::TokenFields(const LayerStorage& layer, PageKindIndex kind)
    : heads_(layer.heads), head_bytes_(layer.kinds[kind].layout.head_bytes) {
  const PageLayout& layout = layer.kinds[kind].layout;
  const auto add = [&](int64_t offset, int64_t bytes) {
    if (offset != SideLayout::kAbsent) fields_.push_back({offset, bytes});
  };
  const auto add_side = [&](const SideLayout& side) {
    add(side.rows, kPageTokens * side.row_bytes);
    add(side.scales, kPageTokens * kScaleBytes);
    add(side.mean, layer.key_dim * SizeOf(layer.mean_type));
  };
  add_side(layout.keys);
  if (!layer.values_in_keys) add_side(layout.values);
}

int64_t TokenFields::batch_pages() const {
  constexpr int64_t kBatchBytes = int64_t{4} << 20;
  return std::max<int64_t>(kBatchBytes / page_bytes(), 1);
}

uint64_t TokenFields::Digest(const uint8_t* page) const {
  uint64_t pair[2] = {};
  for (int64_t head = 0; head < heads_; ++head) {
    for (const Field& field : fields_) {
      pair[1] = Checksum(std::span(page + head * head_bytes_ + field.offset, field.bytes));
      pair[0] = Checksum(BytesOf(std::span<uint64_t>(pair)));
    }
  }
  return pair[0];
}

void TokenFields::CopyTo(const uint8_t* page, const TokenFields& target, uint8_t* to) const {
  std::memset(to, 0, target.page_bytes());
  for (int64_t head = 0; head < heads_; ++head) {
    for (size_t at = 0; at < fields_.size(); ++at) {
      std::memcpy(to + head * target.head_bytes_ + target.fields_[at].offset,
                  page + head * head_bytes_ + fields_[at].offset, fields_[at].bytes);
    }
  }
}

StatusOr<std::vector<uint64_t>> PageDigests(Cache& cache, const PageChain& chain,
                                            std::span<const int64_t> pages, Stream stream) {
  const Layer& layer = chain.layer();
  const auto page_at = [&](size_t at) { return chain.table()[pages[at]]; };
  std::vector<uint64_t> digests(pages.size());
  std::array<std::vector<size_t>, kPageKinds> unknown;
  {
    const Cache::LockedPool pool(cache);
    for (size_t at = 0; at < pages.size(); ++at) {
      digests[at] = pool->Digest(layer.ClassOf(page_at(at)), page_at(at).id());
      if (digests[at] == 0) unknown[page_at(at).kind()].push_back(at);
    }
  }
  std::vector<uint8_t*> addresses;
  std::vector<uint8_t> host;
  for (const PageKindIndex kind : {kUnsealed, kSealed}) {
    const TokenFields fields(layer.storage, kind);
    for (std::span<const size_t> left = unknown[kind]; !left.empty();) {
      const auto batch = left.first(std::min<size_t>(left.size(), fields.batch_pages()));
      left = left.subspan(batch.size());
      addresses.clear();
      for (const size_t at : batch) addresses.push_back(layer.storage.HeadBlock(page_at(at), 0));
      host.resize(batch.size() * fields.page_bytes());
      KVS_TRY(cache.backend().CopyToHost({addresses, fields.page_bytes()}, host.data(), stream));
      for (size_t row = 0; row < batch.size(); ++row)
        digests[batch[row]] = fields.Digest(&host[row * fields.page_bytes()]);
      const Cache::LockedPool pool(cache);
      for (const size_t at : batch)
        pool->NoteDigest(layer.size_classes[kind], page_at(at).id(), digests[at]);
    }
  }
  return digests;
}

}  // namespace kvs
