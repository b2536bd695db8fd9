// The parts of a page that hold its keys and values: all but an index, which can be made from them.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "cache/sequence.h"

namespace kvs {

// Works on host copies of whole pages of one kind.
class TokenFields {
 public:
  TokenFields(const LayerStorage& layer, PageKindIndex kind);

  int64_t page_bytes() const { return heads_ * head_bytes_; }
  // How many pages to bring to the host at a time.
  int64_t batch_pages() const;

  // docs/files.md specifies it.
  uint64_t Digest(const uint8_t* page) const;
  // `target` is of a layer that differs at most by its index. Its other bytes become zeros.
  void CopyTo(const uint8_t* page, const TokenFields& target, uint8_t* to) const;

 private:
  struct Field {
    int64_t offset;  // In a head's block.
    int64_t bytes;
  };

  absl::InlinedVector<Field, 5> fields_;
  int64_t heads_;
  int64_t head_bytes_;
};

// The digests of those full pages of a chain. The pool remembers those of shared pages, so a prefix
// is read once however many sequences are saved after it or loaded onto it.
StatusOr<std::vector<uint64_t>> PageDigests(Cache& cache, const PageChain& chain,
                                            std::span<const int64_t> pages, Stream stream);

}  // namespace kvs
