#include "page_formats.h"

#include <limits>

namespace kvs_ggml {
namespace {

// A channel costs the others little until it is this many times too large or too small, and the
// fits to two ordinary texts differ by less.
constexpr float kMostMismatch = 3;

float Mismatch(const std::vector<float>& first, const std::vector<float>& second) {
  float worst = 1;
  for (size_t i = 0; i < first.size(); ++i)
    worst = std::max({worst, first[i] / second[i], second[i] / first[i]});
  return worst;
}

// Pages of floats need no format, so kvsift would refuse their shape only as it attends.
void CheckFloatShape(const LayerShape& shape) {
  constexpr int64_t kLargest = 1024;  // As kvs_keys says.
  const int64_t channels = std::max(shape.key_dim, shape.value_dim);
  if (std::max(shape.heads, channels) <= kLargest) return;
  throw Failure("they have " + std::to_string(shape.heads) + " KV heads of " +
                std::to_string(channels) + " channels, and kvsift takes at most " +
                std::to_string(kLargest) + " of either");
}

}  // namespace

PageFormats::PageFormats(kvs_context* context, const LayerShape& shape, LayerSettings settings)
    : context_(context), shape_(shape), settings_(std::move(settings)) {
  if (!settings_.seals()) {
    CheckFloatShape(shape_);
    return;
  }
  unlevelled_ = settings_.MakeFormat(context_, shape_, {});
  auto info = Sized<kvs_layer_info>();
  Check(kvs_page_format_get_info(unlevelled_.get(), &info));
  sealed_page_bytes_ = info.sealed_page_bytes;
}

int PageFormats::Choose(std::span<const Half> keys, uint32_t in_use) {
  const int64_t width = shape_.Width(kKeys);
  std::vector<float> divisors(width);
  const View view(keys.data(), kF16, {std::ssize(keys) / width, shape_.heads, shape_.key_dim});
  Check(kvs_pages_fit_divisors(unlevelled_.get(), view.get(), divisors.data(), width, nullptr));

  const int count = static_cast<int>(formats_.size());
  int nearest = 0;
  float least = std::numeric_limits<float>::infinity();
  for (int index = 0; index < count; ++index) {
    const float mismatch = Mismatch(divisors, formats_[index].divisors);
    if (mismatch >= least) continue;
    nearest = index;
    least = mismatch;
  }
  const int spare = count < kMost ? count : std::countr_one(in_use);
  if (least <= kMostMismatch || spare >= kMost) return nearest;
  OwnedFormat handle = settings_.MakeFormat(context_, shape_, divisors);
  if (spare == count) formats_.emplace_back();
  formats_[spare] = {std::move(divisors), std::move(handle)};
  return spare;
}

}  // namespace kvs_ggml
