#include "cpu/attention/mask_checks.h"

#include "backend/mask_cover.h"
#include "cpu/runtime/integers.h"

namespace kvs::cpu {
namespace {

Status CheckKeyRange(const Tensor& ranges, int64_t index) {
  const int64_t first = IntegerAt(ranges, index, 0);
  const int64_t end = IntegerAt(ranges, index, 1);
  if (first >= 0 && first <= end) return OkStatus();
  return Invalid("%s[%d] is [%d, %d); a range needs 0 <= first <= end", ranges.name, index, first,
                 end);
}

}  // namespace

Status CheckMasks(const AttentionArgs& args) {
  for (const AttentionRequest& request : args.requests) {
    if (args.mask_tensor.values.given()) KVS_TRY(CheckMaskCovers(args, request));
    if (args.key_ranges.given()) KVS_TRY(CheckKeyRange(args.key_ranges, request.index));
  }
  return OkStatus();
}

}  // namespace kvs::cpu
