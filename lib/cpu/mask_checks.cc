#include "cpu/mask_checks.h"

namespace kvs::cpu {
namespace {

Status CheckMaskCovers(const AttentionArgs& args, const AttentionRequest& request) {
  const Tensor& mask = args.mask_tensor.values;
  const int64_t queries = request.queries.count;
  if (queries == 0) return OkStatus();
  if (args.mask.tree && request.tokens() < queries) {
    return Invalid("sequence %d has %d keys; under a tree mask, each of its %d queries has one",
                   request.index, request.tokens(), queries);
  }
  if (mask.shape[2] != 1 && mask.shape[2] < queries) {
    return Invalid("mask has %d rows; it needs 1, or one for each of the %d queries of sequence %d",
                   mask.shape[2], queries, request.index);
  }
  const int64_t keys = args.mask.tree ? queries : request.tokens();
  if (mask.width() == 1 || mask.width() >= keys) return OkStatus();
  return Invalid("mask has %d columns; it needs 1, or one for each of the %d %s of sequence %d",
                 mask.width(), keys, args.mask.tree ? "drafts" : "keys", request.index);
}

Status CheckKeyRange(const Tensor& ranges, int64_t index) {
  const int64_t first = LoadIndex(ranges.type, ranges.At(index, 0));
  const int64_t end = LoadIndex(ranges.type, ranges.At(index, 1));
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
