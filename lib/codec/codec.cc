#include "codec/codec.h"

#include <algorithm>
#include <cmath>
#include <list>
#include <mutex>
#include <tuple>

namespace kvs {
namespace {

// Training takes up to seconds and always gives the same codebook, so the process keeps the last
// few. Nobody waits for the lock, which a child of fork() may find taken for good.
std::vector<float> TrainedOnce(int dim, const Format& format, const Training& training) {
  constexpr size_t kMostKept = 16;
  const std::tuple recipe(dim, format.block_size, format.codewords, training.restarts,
                          training.iterations);
  using Entry = std::pair<decltype(recipe), std::vector<float>>;
  // Both start as constants, and are never destroyed, since other threads may outlive exit().
  static std::mutex mutex;
  static std::list<Entry>* kept = nullptr;  // Latest first.
  if (const std::unique_lock lock(mutex, std::try_to_lock); lock && kept != nullptr) {
    if (const auto found = std::ranges::find(*kept, recipe, &Entry::first); found != kept->end()) {
      kept->splice(kept->begin(), *kept, found);
      return found->second;
    }
  }
  std::vector<float> codebook = TrainCodebook(dim, format.block_size, format.codewords, training);
  if (const std::unique_lock lock(mutex, std::try_to_lock); lock) {
    if (kept == nullptr) kept = new std::list<Entry>();
    kept->emplace_front(recipe, codebook);
    if (kept->size() > kMostKept) kept->pop_back();
  }
  return codebook;
}

}  // namespace

StatusOr<Codec> Codec::Make(const Format& format, int64_t dim, uint64_t seed,
                            const Training& training) {
  KVS_TRY(CheckRange("dim", dim, 1, kMaxCodecDim));
  KVS_TRY(CheckPackedDim("dim", dim, format));
  Codec codec;
  codec.format = format;
  codec.dim = static_cast<int>(dim);
  codec.seed = seed;
  if (!format.fib()) return codec;
  if (dim % format.block_size != 0) {
    return Invalid("dim is %d; the block size k = %d of %s must divide it", dim, format.block_size,
                   format.name());
  }
  codec.rotation = Rotation(codec.dim, seed);
  if (format.encoding == Encoding::kFibTrained) {
    codec.codebook = TrainedOnce(codec.dim, format, training);
    return codec;
  }
  codec.grid = NamedGrid(format.encoding);
  codec.level_size =
      static_cast<float>(1 / (RowOf(format.encoding).unit * std::sqrt(static_cast<double>(dim))));
  for (const int16_t level : codec.grid.levels) {
    codec.codebook.push_back(static_cast<float>(level) * codec.level_size);
  }
  return codec;
}

}  // namespace kvs
