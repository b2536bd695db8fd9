// Entries in a caller's pages and in a cache, and the options of the calls that take them.
#ifndef KVSIFT_TESTS_SUPPORT_ENTRIES_H_
#define KVSIFT_TESTS_SUPPORT_ENTRIES_H_

#include <deque>
#include <string>
#include <vector>

#include "kvsift/entries.h"
#include "support/cache.h"
#include "support/codec.h"
#include "support/entry_reference.h"
#include "support/tensor.h"

namespace kvsift::test {

// Keeps the inputs of one call. An array without a shape is passed as null.
class Borrowed {
 public:
  const kvs_tensor* Floats(const Array& array, Type type = Type::kF32);
  const kvs_tensor* Integers(const std::vector<int64_t>& values, Type type = Type::kInt32);
  const kvs_transform* Transform(const TransformSteps& steps);

 private:
  std::deque<Tensor> tensors_;
  kvs_transform transform_ = Sized<kvs_transform>();
};

struct Paging {
  std::string format;
  int64_t slots = kPage;
  bool scales_apart = false;
};

// Each request's `[count, dim]` entries, in pages that run backwards. Every other byte is 0xFF, so
// spare slots hold NaN, and the last column of the table holds -1.
class PagedEntries {
 public:
  PagedEntries(kvs_context* context, const Paging& paging, const std::vector<Array>& entries);

  // A GPU sees changes after the next call of it.
  kvs_entry_pages* get();
  std::vector<uint8_t>& bytes() { return tensors_.front().bytes(); }
  int32_t& PageId(int64_t request, int64_t page);
  // Decodes what the pages hold now.
  Array Stored(int64_t request);

 private:
  // The codes of an entry, or with `scales` the rest of its record.
  std::span<uint8_t> Part(int64_t request, int64_t entry, bool scales);

  Codec codec_;
  int64_t slots_;
  int64_t scale_bytes_ = 0;  // That are kept apart.
  int64_t width_ = 0;
  std::vector<int64_t> counts_;
  std::deque<Tensor> tensors_;  // The pages, the table, then any scales.
  kvs_entry_pages described_ = Sized<kvs_entry_pages>();
};

// `[entries, dim]`: all that the layer holds.
Array ReadEntries(const Sequence& sequence, int64_t layer = 0);
void AppendEntries(const Sequence& sequence, Array entries, int64_t layer = 0);
kvs_error* TryCompress(const Sequence& sequence, const RawRows& rows, int64_t layer = 0,
                       const TransformSteps& steps = {});

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_ENTRIES_H_
