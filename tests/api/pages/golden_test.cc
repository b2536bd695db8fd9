// Pins the bytes that the named formats write. Stored caches and other devices depend on them, so
// a hash changes only with a deliberate change of format.
#include <gtest/gtest.h>

#include "support/codec.h"

namespace kvsift::test {
namespace {

KVSIFT_KERNEL_SUITE(Golden);

// Bell-shaped and made from integers alone, so the same on every platform.
Array PortableVectors(int64_t count, int64_t dim) {
  Random random(dim);
  Array vectors({count, dim});
  for (float& value : vectors.data) {
    int64_t sum = 0;
    for (int term = 0; term < 4; ++term) sum += random.Between(-(1 << 20), 1 << 20);
    value = static_cast<float>(sum) * 0x1p-20F;
  }
  return vectors;
}

// FNV-1a of the records at several sizes, with each scale rule, seed and gain search.
uint64_t HashOfRecords(kvs_context* context, const char* format) {
  uint64_t hash = 0xCBF29CE484222325ULL;
  for (const int64_t dim : {8, 64, 80, 128, 576}) {
    const Array vectors = PortableVectors(70, dim);
    for (const int32_t rule : {KVS_SCALE_NORM, KVS_SCALE_UNBIASED, KVS_SCALE_LEAST_SQUARES}) {
      auto options = Sized<kvs_codec_options>();
      options.seed = rule;
      options.scale_rule = rule;
      options.search_gains = rule == KVS_SCALE_UNBIASED ? 1 : 0;
      for (const uint8_t byte : Codec(context, format, dim, options).Encode(vectors)) {
        hash = (hash ^ byte) * 0x100000001B3ULL;
      }
    }
  }
  return hash;
}

TEST_P(Golden, NamedFormatsWriteThePinnedBytes) {
  struct Pinned {
    const char* format;
    uint64_t hash;
  };
  constexpr Pinned kPinned[] = {
      {"fib1", 0x941f7d97717cceba}, {"fib2", 0xffc8acdd9980a9af}, {"fib3", 0x266b59fe50283df2},
      {"fib4", 0x828d9cdad46dafbc}, {"fib5", 0x873f6189ce840cc1}, {"fib6", 0x2b5cc5587e6cb62b},
      {"fib8", 0x7298c73141e0cbf5},
  };
  for (const auto& [format, pinned] : kPinned) {
    const uint64_t hash = HashOfRecords(context(), format);
    EXPECT_EQ(hash, pinned) << testing::PrintToString(format) << " now gives 0x" << std::hex
                            << hash;
  }
}

TEST_P(Golden, SameBytesAsTheFastestInstructionSetOnOneThread) {
  const Context baseline = MakeContext(1, kvs_instruction_set(0));
  const Array vectors = Gaussian({1500, 72}, random());
  auto options = Sized<kvs_codec_options>();
  options.scale_rule = KVS_SCALE_UNBIASED;
  options.search_gains = 1;
  options.iterations = 2;
  std::vector<const char*> formats(kNamedFibFormats.begin(), kNamedFibFormats.end());
  formats.insert(formats.end(), {"fib(4,32)", "fib(3,10)"});
  for (const char* format : formats) {
    EXPECT_TRUE(Codec(context(), format, 72, options).Encode(vectors) ==
                Codec(baseline.get(), format, 72, options).Encode(vectors))
        << format;
  }
}

}  // namespace
}  // namespace kvsift::test
