#include "cpu/runtime/checks.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <optional>

#include "core/blame.h"
#include "core/tensor_axes.h"
#include "cpu/runtime/machine.h"

namespace kvs::cpu {
namespace {

Status NotALogit(const Tensor& tensor, int64_t element, float value) {
  return AtElement(element, Invalid("%s is %g; it must be finite or minus infinity",
                                    tensor.ElementName(element), value));
}

// Joins the last axes while they are contiguous, so that vectors are long.
Tensor Flattened(Tensor tensor) {
  constexpr int64_t kLongEnough = 1024;
  while (tensor.rank > 2 && tensor.width() < kLongEnough && HasAdjacentElements(tensor) &&
         tensor.strides[tensor.rank - 2] == tensor.width() * SizeOf(tensor.type)) {
    tensor.shape[tensor.rank - 2] *= tensor.width();
    tensor.strides[tensor.rank - 2] = SizeOf(tensor.type);
    --tensor.rank;
  }
  return tensor;
}

struct BadElement {
  int64_t index;  // In row-major order.
  float value;
};

// The first element that is not `good`. `all_good` judges a vector of adjacent elements faster.
template <class Good, class AllGood>
std::optional<BadElement> FindBadElement(Machine machine, const Tensor& floats, Good good,
                                         AllGood all_good) {
  const Tensor flat = Flattened(floats);
  const int64_t count = flat.vectors();
  const int64_t width = flat.width();
  const bool adjacent = HasAdjacentElements(flat);
  const auto find_in = [&](int64_t at) -> std::optional<BadElement> {
    const uint8_t* vector = flat.Vector(at);
    if (adjacent && all_good(vector, width)) return std::nullopt;
    for (int64_t i = 0; i < width; ++i) {
      const float value = LoadFloat(flat.type, vector + i * flat.strides[flat.rank - 1]);
      if (!good(value)) return BadElement{at * width + i, value};
    }
    return std::nullopt;
  };
  const int64_t batch = CeilDiv(1 << 16, width);
  std::atomic<int64_t> first_bad{count};
  machine.executor.ForEach({CeilDiv(count, batch), flat.elements() / 4}, [&](int64_t item, Arena) {
    for (int64_t at = item * batch; at < std::min(item * batch + batch, first_bad.load()); ++at) {
      if (!find_in(at)) continue;
      int64_t known = first_bad;
      while (at < known && !first_bad.compare_exchange_weak(known, at)) {
      }
    }
  });
  return first_bad < count ? find_in(first_bad) : std::nullopt;
}

// Whether all are finite or -inf. As integers, +inf and +NaN are the signed max, -NaN the unsigned.
template <class Signed>
bool AreLogits(const uint8_t* values, int64_t count, Signed infinity) {
  using Unsigned = std::make_unsigned_t<Signed>;
  const auto minus_infinity = static_cast<Unsigned>(infinity | std::numeric_limits<Signed>::min());
  Unsigned bad = 0;
  for (int64_t i = 0; i < count; ++i) {
    const auto bits = LoadUnaligned<Signed>(values + i * sizeof(Signed));
    bad |= static_cast<Unsigned>(bits >= infinity) |
           static_cast<Unsigned>(static_cast<Unsigned>(bits) > minus_infinity);
  }
  return bad == 0;
}

}  // namespace

Status CheckMagnitudes(Machine machine, const Tensor& floats, float limit) {
  if (floats.elements() == 0) return OkStatus();
  const std::optional<BadElement> bad = FindBadElement(
      machine, floats, [limit](float value) { return std::fabs(value) <= limit; },
      [&](const uint8_t* vector, int64_t count) {
        return machine.kernels.within(floats.type, vector, count, limit);
      });
  if (!bad) return OkStatus();
  const std::string element = floats.ElementName(bad->index);
  if (!std::isfinite(bad->value))
    return AtElement(bad->index, Invalid("%s is %g; it must be finite", element, bad->value));
  return AtElement(
      bad->index,
      Invalid("%s is %g, which is too large: its format holds magnitudes up to %g%s", element,
              bad->value, limit, limit == kF16Max ? " (f16's range; bf16 holds more)" : ""));
}

Status CheckLogits(Machine machine, const Tensor& logits) {
  if (logits.elements() == 0) return OkStatus();
  const Tensor distinct = WithoutRepeats(logits);
  const std::optional<BadElement> bad = FindBadElement(
      machine, distinct, [](float value) { return value < kInfinity; },
      [type = logits.type](const uint8_t* vector, int64_t count) {
        if (type == Type::kF32) return AreLogits<int32_t>(vector, count, kF32ExponentBits);
        return AreLogits<int16_t>(vector, count,
                                  type == Type::kF16 ? kF16ExponentBits : kBf16ExponentBits);
      });
  return bad ? NotALogit(distinct, bad->index, bad->value) : OkStatus();
}

Status CheckRecords(const Codec& codec, const Tensor& records) {
  if (!codec.format.fib()) return OkStatus();
  const int bits = codec.format.code_bits();
  const auto codewords = static_cast<uint32_t>(codec.format.codewords);
  const int64_t row_bytes = codec.row_bytes();
  const int last_bits = codec.blocks() * bits % 8;
  for (int64_t row = 0; row < records.shape[0]; ++row) {
    const uint8_t* record = records.At(row);
    for (int block = 0; !std::has_single_bit(codewords) && block < codec.blocks(); ++block) {
      if (const uint32_t code = UnpackCode(record, block, bits); code >= codewords) {
        return Invalid("%s[%d] has code %d; codes must be below N = %d", records.name, row, code,
                       codewords);
      }
    }
    if (last_bits != 0 && record[row_bytes - 1] >> last_bits != 0) {
      return Invalid("%s[%d] has padding bits that are not zero", records.name, row);
    }
    if (const float scale = LoadFloat(Type::kBf16, record + row_bytes);
        !(scale >= 0 && scale < kInfinity)) {
      return Invalid("%s[%d] has scale %g; it must be finite and not negative", records.name, row,
                     scale);
    }
  }
  return OkStatus();
}

Status CheckPositions(const AttentionArgs& args) {
  const Tensor& positions = args.positions;
  const int64_t lists = positions.shape[1];
  const int64_t width = positions.width();
  for (const AttentionRequest& request : args.requests) {
    for (int64_t list = request.queries.first * lists;
         list < (request.queries.first + request.queries.count) * lists; ++list) {
      const uint8_t* entries = positions.Vector(list);
      const uint8_t* biases = args.bias.given() ? args.bias.Vector(list) : nullptr;
      for (int64_t entry = 0; entry < width; ++entry) {
        const int64_t position =
            LoadIndex(positions.type, entries + entry * SizeOf(positions.type));
        if (position == -1) continue;
        if (!request.Holds(args.mask, position)) {
          return OfSequence(
              request.index,
              OutOfRange("%s is %d; the sequence holds positions [%d, %d), and -1 is padding",
                         positions.ElementName(list * width + entry), position, request.first_held,
                         request.paged_tokens));
        }
        const float bias =
            biases != nullptr ? LoadUnaligned<float>(biases + entry * sizeof(float)) : 0;
        if (!(bias < kInfinity))
          return OfSequence(request.index, NotALogit(args.bias, list * width + entry, bias));
      }
    }
  }
  return OkStatus();
}

Status CheckLengths(const Tensor& lengths, int64_t most) {
  for (int64_t row = 0; row < lengths.elements(); ++row) {
    const int64_t length = IntegerAt(lengths, row);
    if (length < 0 || length > most)
      return CheckRange(lengths.ElementName(row).c_str(), length, 0, most);
  }
  return OkStatus();
}

}  // namespace kvs::cpu
