#include "cache/divisors.h"

#include <algorithm>
#include <array>

namespace kvs {
namespace {

constexpr int64_t kDivisorBytes = sizeof(float);

}  // namespace

StatusOr<Divisors> Divisors::Allocate(Backend& backend, const LayerStorage& layer) {
  Divisors made;
  KVS_ASSIGN(made.buffer_, backend.Allocate(layer.key_channels() * kDivisorBytes));
  return made;
}

Status Divisors::CopyToHost(int64_t first, std::span<float> to) const {
  if (!given()) {
    std::ranges::fill(to, 1.0F);
  } else if (!buffer_->Download(first * kDivisorBytes, to.data(), std::ssize(to) * kDivisorBytes)) {
    return absl::InternalError("cannot copy divisors from the device");
  }
  return OkStatus();
}

bool Divisors::Equals(const Divisors& other, const LayerStorage& layer) const noexcept {
  if (buffer_ == other.buffer_) return true;
  if (!given() || !other.given()) return false;
  constexpr int64_t kPiece = 2048;
  std::array<float, kPiece> ours{};
  std::array<float, kPiece> theirs{};
  for (int64_t first = 0; first < layer.key_channels(); first += kPiece) {
    const int64_t bytes = std::min(kPiece, layer.key_channels() - first) * kDivisorBytes;
    if (!buffer_->Download(first * kDivisorBytes, ours.data(), bytes) ||
        !other.buffer_->Download(first * kDivisorBytes, theirs.data(), bytes) || ours != theirs) {
      return false;
    }
  }
  return true;
}

}  // namespace kvs
