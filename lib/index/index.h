// A view of some heads of an index: a standalone KeySet's, or a sequence's. Copies are shallow.
#pragma once

#include <memory>
#include <string>

#include "cache/sequence.h"
#include "index/key_set.h"

namespace kvs {

class Index {
 public:
  Index(std::shared_ptr<Backend> backend, std::shared_ptr<const KeySet> keys, int64_t layer);
  // `chain` is the sequence's, and has an index.
  Index(std::shared_ptr<const Sequence> sequence, const PageChain& chain, int64_t layer);

  StatusOr<Index> SelectHead(int64_t head) const;

  const std::shared_ptr<Backend>& backend() const { return backend_; }
  const KeySet* key_set() const { return keys_; }  // Null for a view of a sequence.
  int64_t layer() const { return layer_; }
  const std::string& kernel_name() const { return kernel_name_; }
  const Codec& codec() const { return view_.codec().codec(); }

  // An error while its sequence is in a step.
  Status CheckReadable() const {
    return sequence_ != nullptr ? sequence_->CheckNotInStep() : OkStatus();
  }

  // These are valid until the sequence next changes.
  IndexView View() const;
  const Divisors& divisors() const {
    return keys_ != nullptr ? keys_->divisors() : chain_->divisors();
  }
  RowRange CodedTokens() const;
  int64_t Bytes() const;

 private:
  std::shared_ptr<Backend> backend_;
  std::shared_ptr<const void> owner_;
  const KeySet* keys_ = nullptr;
  const Sequence* sequence_ = nullptr;
  const PageChain* chain_ = nullptr;
  IndexView view_;
  int64_t layer_;
  std::string kernel_name_;
};

}  // namespace kvs
