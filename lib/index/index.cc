#include "index/index.h"

#include <algorithm>

namespace kvs {

Index::Index(std::shared_ptr<Backend> backend, std::shared_ptr<const KeySet> keys, int64_t layer)
    : backend_(std::move(backend)),
      keys_(keys.get()),
      view_{.layer = &keys->storage(),
            .tokens = keys->shape().tokens,
            .heads = keys->storage().heads},
      layer_(layer),
      kernel_name_(backend_->ScanKernelName(view_.codec())) {
  owner_ = std::move(keys);
}

Index::Index(std::shared_ptr<const Sequence> sequence, const PageChain& chain, int64_t layer)
    : backend_(sequence->cache().shared_backend()),
      sequence_(sequence.get()),
      chain_(&chain),
      view_{.layer = &chain.layer().storage, .heads = chain.layer().storage.heads},
      layer_(layer),
      kernel_name_(backend_->ScanKernelName(view_.codec())) {
  owner_ = std::move(sequence);
}

StatusOr<Index> Index::SelectHead(int64_t head) const {
  if (head < 0 || head >= view_.heads)
    return OutOfRange("head is %d; the index has heads 0 to %d", head, view_.heads - 1);
  Index selected = *this;
  selected.view_.first_head += head;
  selected.view_.heads = 1;
  return selected;
}

IndexView Index::View() const {
  IndexView view = view_;
  view.divisors = divisors().data();
  if (chain_ == nullptr) return view;
  view.table = chain_->table().device_data();
  view.first_held = chain_->first_position();
  view.tokens = chain_->length();
  view.runs = chain_->Runs();
  return view;
}

RowRange Index::CodedTokens() const {
  if (chain_ == nullptr) return {0, view_.tokens};
  const RowRange pages = chain_->SealedPages();
  if (pages.count == 0) return {};
  const int64_t first = pages.first * kPageTokens;
  return {first, std::min(pages.count * kPageTokens, chain_->length() - first)};
}

int64_t Index::Bytes() const {
  const int64_t block =
      kPageTokens * codec().record_bytes() + RoundUp(int64_t{2} * codec().dim, 64);
  return CeilDiv(CodedTokens().count, kPageTokens) * view_.heads * block;
}

}  // namespace kvs
