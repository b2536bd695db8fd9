// Which keys a row sees, and with what bias. Logits are in base 2.
#pragma once

#include "gpu/attention/attention_params.h"
#include "gpu/primitives/elements.h"

namespace kvs::gpu {

inline constexpr int kLastPosition = 0x7FFFFFFF;

// A key's "place" is its position, except that a draft's is its parent's plus 1.
struct RowTerms {
  KVS_DEVICE bool MaySee(int key) const { return key >= low && key < high; }

  const uint8_t* mask;  // The row's column for position 0, or for the first draft; or null.
  int low;              // Positions.
  int high;
  int begin;  // The places that the causal mask, windows and chunk show.
  int end;
  int place;
  int first_draft;  // kLastPosition without a tree.
  float slope;
  float factor;  // Left to the kernel, to turn a product into a logit.
};
static_assert(sizeof(RowTerms) == TileShape::kRowTermsBytes);

KVS_DEVICE int AsPosition(int64_t position) {
  return static_cast<int>(std::clamp<int64_t>(position, -1, int64_t{kLastPosition}));
}

KVS_DEVICE bool MaskCovers(const DeviceOptions& options, const AttentionRequest& request) {
  const Tensor& mask = options.mask_tensor.values;
  const int64_t queries = request.queries.count;
  if (!mask.given() || queries == 0) return true;
  if (options.mask.tree && request.tokens() < queries) return false;
  const int64_t rows = queries + (options.mask_tensor.packed_rows ? request.queries.first : 0);
  const int64_t columns = (options.mask.tree ? queries : request.tokens()) +
                          (options.mask_tensor.packed_columns ? request.new_rows.first : 0);
  return (mask.shape[2] == 1 || mask.shape[2] >= rows) &&
         (mask.shape[3] == 1 || mask.shape[3] >= columns);
}

// Empty, with a fault, if the padding is out of order or the mask tensor is too small.
KVS_DEVICE Visible Unpadded(const DeviceOptions& options, const AttentionRequest& request) {
  Visible kept{0, request.tokens()};
  if (const Tensor& ranges = options.key_ranges; ranges.given()) {
    kept = {ReadInteger(ranges.type, ranges.At(request.index, 0)),
            ReadInteger(ranges.type, ranges.At(request.index, 1))};
  }
  if (kept.begin >= 0 && kept.begin <= kept.end && MaskCovers(options, request))
    return {std::min(kept.begin, request.tokens()), std::min(kept.end, request.tokens())};
  Report(options.faults, Fault::kMask);
  return {0, 0};
}

// What a mask tensor adds to a natural logit: -infinity hides.
KVS_DEVICE float MaskTerm(const DeviceOptions& options, const uint8_t* row, int column) {
  const Tensor& mask = options.mask_tensor.values;
  const uint8_t* element = row + column * mask.strides[3];
  if (mask.type == Type::kBool) return *element != 0 ? 0 : -kInfinity;
  return ReadFloat(mask.type, element);
}

KVS_DEVICE int DraftsShownBefore(const DeviceOptions& options, const uint8_t* row, int64_t draft) {
  int count = 0;
  KVS_NO_UNROLL
  for (int earlier = 0; earlier < draft; ++earlier)
    count += MaskTerm(options, row, earlier) != -kInfinity ? 1 : 0;
  return count;
}

// `rule` is the options' mask, or that of its kept tokens. `query` counts within the request.
// No rule of positions hides a `listed` key.
KVS_DEVICE RowTerms TermsOf(const DeviceOptions& options, const Mask& rule,
                            const AttentionRequest& request, int64_t query, int64_t head,
                            bool listed) {
  const MaskTensor& tensor = options.mask_tensor;
  Visible seen = Unpadded(options, request);
  RowTerms row{};
  row.first_draft = kLastPosition;
  if (seen.size() == 0) return row;
  if (options.slopes.given()) row.slope = Read<float>(options.slopes.At(head)) * kLog2E;
  if (tensor.values.given()) {
    row.mask = tensor.values.At(request.index, head,
                                query + (tensor.packed_rows ? request.queries.first : 0));
    if (tensor.packed_columns) row.mask += request.new_rows.first * tensor.values.strides[3];
  }
  int64_t place = request.QueryPosition(query);
  if (rule.tree) {
    if (!listed && rule.causal && !rule.chunk_reveals) seen = seen.Within({0, place + 1});
    row.first_draft = static_cast<int>(request.QueryPosition(0));
    place = row.first_draft + DraftsShownBefore(options, row.mask, query);
  }
  Visible ruled{0, request.tokens()};
  if (!listed) {
    ruled = {rule.Begin(place), rule.End(place, request.tokens())};
    if (!rule.tree) seen = seen.Within(rule.tensor_reveals ? rule.Held(place, seen.end) : ruled);
  }
  row.low = static_cast<int>(seen.begin);
  row.high = AsPosition(seen.end);
  row.begin = AsPosition(ruled.begin);
  row.end = AsPosition(ruled.end);
  row.place = static_cast<int>(std::max<int64_t>(place, request.tokens() - kLastPosition));
  return row;
}

// For a key that the row may see, given its MaskTerm. It is finite unless the key is hidden.
KVS_DEVICE float PlaceBias(const RowTerms& row, bool reveals, int place, float term) {
  const bool ruled = place >= row.begin && place < row.end;
  const bool shown = IsFinite(term);
  const float distance = fabsf(static_cast<float>(row.place - place));
  const float bias = fmaf(-row.slope, distance, reveals ? 0 : term * kLog2E);
  const bool visible = reveals ? ruled || shown : ruled && shown;
  return visible ? fminf(fmaxf(bias, -kF32Max), kF32Max) : -kInfinity;
}

// -infinity if the key is hidden, or is -1.
KVS_DEVICE float KeyBias(const DeviceOptions& options, const RowTerms& row, int key) {
  if (!row.MaySee(key)) return -kInfinity;
  const Mask& rule = options.mask;
  const int column = rule.tree ? key - row.first_draft : key;
  if (row.mask == nullptr || column < 0) return PlaceBias(row, false, key, 0);
  const float term = MaskTerm(options, row.mask, column);
  if (!(term < kInfinity)) Report(options.faults, Fault::kValue);
  const bool moved = rule.tree && IsFinite(term);
  const int place = moved ? row.first_draft + DraftsShownBefore(options, row.mask, column) : key;
  return PlaceBias(row, rule.tensor_reveals, place, term);
}

// Applies all of the rule but its scale, which the score has had. The rule adjusts().
KVS_DEVICE float AdjustLogit(const LogitRule& rule, float score) {
  return rule.softcap * tanhf(score * rule.inverse_softcap);
}

// A hidden key's score may be anything, NaN too.
KVS_DEVICE float WithBias(float score, float bias) {
  return bias == -kInfinity ? bias : score + bias;
}

}  // namespace kvs::gpu
