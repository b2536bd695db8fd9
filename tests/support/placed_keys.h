// A problem's tokens in the caller's memory.
#ifndef KVSIFT_TESTS_SUPPORT_PLACED_KEYS_H_
#define KVSIFT_TESTS_SUPPORT_PLACED_KEYS_H_

#include <memory>
#include <vector>

#include "kvsift/keys.h"
#include "support/inputs.h"
#include "support/problem.h"

namespace kvsift::test {

using PageFormat = std::unique_ptr<kvs_page_format, Destroyer<kvs_page_format_destroy>>;

PageFormat MakePageFormat(kvs_context* context, const kvs_layer& layer);
int64_t SealedPageBytes(const PageFormat& format);

// Whatever the header says is not read is spoilt: such tokens and their scales are NaN, and such
// entries of a table are -1. A pool's pages are in no order.
class PlacedKeys {
 public:
  // Leaves the stored values in `problem`. A mixed table seals the pages that `problem` marks as
  // sealed, or by default every full page but two.
  PlacedKeys(kvs_context* context, Problem& problem);

  kvs_keys fields = Sized<kvs_keys>();

 private:
  void ArrangeRows();
  void ArrangePages();
  void PlaceMarks(int64_t width);
  void Store();
  Array Pool(Array Tokens::*part, const kvs_tensor** scales);
  void Seal();

  kvs_context* context_;
  Problem& problem_;
  const Storage& storage_;
  Inputs inputs_;
  Random random_{7};
  Shape pool_;                              // The axes before the heads.
  std::vector<std::vector<int64_t>> rows_;  // Each token's place in the pool.
  std::vector<std::vector<bool>> spoilt_;
  std::vector<int64_t> to_seal_;  // Pages of the pool, in the sealed pool's order.
  PageFormat format_;
  kvs_rope rope_{};
  kvs_tensor value_view_{};
  Shape value_shape_;
  Shape value_strides_;
};

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_PLACED_KEYS_H_
