// A caller's pool of sealed pages. Calls named Try... return their error.
#ifndef KVSIFT_TESTS_SUPPORT_SEALED_POOL_H_
#define KVSIFT_TESTS_SUPPORT_SEALED_POOL_H_

#include <vector>

#include "support/placed_keys.h"

namespace kvsift::test {

class SealedPool {
 public:
  // Every byte starts as 0xFF.
  SealedPool(kvs_context* context, const kvs_layer& layer, int64_t pages,
             const std::vector<float>& divisors = {});

  const kvs_page_format* format() const { return format_.get(); }
  Tensor& bytes() { return bytes_; }

  std::vector<float> FitDivisors(const Array& keys) const;
  // Whole pages of tokens, onto the pool's first.
  kvs_error* TrySeal(Tokens tokens, Type type = Type::kF32, Layout layout = Layout::kCompact);
  // Passes only the side that the flags ask for.
  kvs_error* TrySeal(Tokens tokens, const kvs_seal_options& options, Type type = Type::kF32,
                     Layout layout = Layout::kCompact);
  Tokens Read();
  // One query over every page.
  Array Attend(const Array& query, const kvs_attend_options* options = nullptr);

 private:
  bool StoresValues() const { return (layer_.flags & KVS_LAYER_VALUES_IN_KEYS) == 0; }

  kvs_context* context_;
  kvs_layer layer_;
  int64_t pages_;
  PageFormat format_;
  Tensor bytes_;
};

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_SEALED_POOL_H_
