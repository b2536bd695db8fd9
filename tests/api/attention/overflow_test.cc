// A result that is too large for f16 is infinite, never the largest f16.
#include <gtest/gtest.h>

#include <algorithm>

#include "kvsift/merge.h"
#include "support/entry_calls.h"
#include "support/errors.h"

namespace kvsift::test {
namespace {

KVSIFT_KERNEL_SUITE(Overflow);

// Vectors of 163,840, -163,840, 3 and -3 in turn, which every float format but f16 holds exactly.
Array TooLargeForF16(const Shape& shape) {
  constexpr float kPattern[] = {163840, -163840, 3, -3};
  Array array(shape);
  for (size_t i = 0; i < array.data.size(); ++i) array.data[i] = kPattern[i % 4];
  return array;
}

// Judges the bits, of a compact f16 tensor.
testing::AssertionResult Overflowed(Tensor& output) {
  const std::vector<uint8_t>& bytes = output.bytes();
  for (size_t i = 0; i < bytes.size() / 2; ++i) {
    const int bits = bytes[2 * i] | bytes[2 * i + 1] << 8;
    if (i % 4 < 2 ? bits == (i % 4 == 0 ? 0x7C00 : 0xFC00) : (bits & 0x7C00) != 0x7C00) continue;
    return testing::AssertionFailure() << "element " << i << " has the bits " << bits;
  }
  return testing::AssertionSuccess();
}

TEST_P(Overflow, AttentionAndReading) {
  for (const char* format : {"f32", "bf16", "fp8", "fib4"}) {
    SCOPED_TRACE(format);
    kvs_cache_options budget = Budget();
    budget.recent_format = "bf16";
    const Cache cache(context(), {Layer(1, 64, format)}, budget);
    const Sequence sequence =
        cache.NewSequence({Array({300, 1, 64}), TooLargeForF16({300, 1, 64})});
    kvs_sequence* handle = sequence.get();
    for (const auto& [rows, splits] : {std::pair{1, 1}, {1, 3}, {40, 1}}) {
      auto options = Sized<kvs_attend_options>();
      options.splits = splits;
      Tensor output(Shape{rows, 1, 64}, Type::kF16);
      Must(kvs_batch_attend(&handle, 1, nullptr, 0, Tensor(Array({rows, 1, 64})).get(), nullptr,
                            nullptr, &options, output.get(), nullptr));
      EXPECT_TRUE(Overflowed(output)) << rows << " rows, " << splits << " splits";
    }
    Tensor values(Shape{300, 1, 64}, Type::kF16);
    Must(kvs_sequence_read(handle, 0, 0, nullptr, values.get(), nullptr));
    EXPECT_TRUE(Overflowed(values));
  }
}

// Its width leaves a tail after the last whole vector.
TEST_P(Overflow, MergingDecodingAndTransforming) {
  Borrowed in;
  Tensor merged(Shape{1, 1, 20}, Type::kF16);
  Must(kvs_merge_states(context(), in.Floats(TooLargeForF16({2, 1, 1, 20})),
                        in.Floats(Array({2, 1, 1})), merged.get(), nullptr, nullptr));
  EXPECT_TRUE(Overflowed(merged));

  const Codec codec(context(), "bf16", 20);
  Tensor records(Shape{2, codec.info().record_bytes}, Type::kBytes);
  std::ranges::copy(codec.Encode(TooLargeForF16({2, 20})), records.bytes().begin());
  Tensor decoded(Shape{2, 20}, Type::kF16);
  Must(kvs_codec_decode(codec.get(), records.get(), decoded.get(), nullptr));
  EXPECT_TRUE(Overflowed(decoded));

  Tensor transformed(Shape{1, 1, 20}, Type::kF16);
  Must(kvs_transform_vectors(context(), in.Floats(TooLargeForF16({1, 1, 20})), nullptr,
                             in.Transform({}), transformed.get(), nullptr));
  EXPECT_TRUE(Overflowed(transformed));
}

TEST_P(Overflow, LatentAttentionAndTheIndexer) {
  PagedEntries entries(context(), {"bf16"}, {TooLargeForF16({4, 32})});
  Borrowed in;
  auto keys = Sized<kvs_latent_keys>();
  keys.entries = entries.get();
  keys.cutoff = in.Integers({4});
  Tensor output(Shape{1, 2, 32}, Type::kF16);
  Must(kvs_attention_latent(context(), in.Floats(Array({1, 2, 32})), nullptr, &keys, nullptr,
                            output.get(), nullptr));
  EXPECT_TRUE(Overflowed(output));

  IndexerCall call(1, 1, 32, random());
  call.queries = Array({1, 1, 32});
  call.queries.data[0] = call.weights.data[0] = 1;
  call.base = call.cutoff = {1};
  Tensor scores(Shape{1, 2}, Type::kF16);
  Must(call.TryScores(context(), entries, scores));
  EXPECT_EQ(scores.bytes(), (std::vector<uint8_t>{0, 0x7C, 0, 0}));
}

TEST_P(Overflow, TheLargestF16StillFits) {
  Tensor output(Shape{1, 1, 20}, Type::kF16);
  Must(kvs_merge_states(context(), Tensor(Array({1, 1, 1, 20}, 65519)).get(),
                        Tensor(Array({1, 1, 1})).get(), output.get(), nullptr, nullptr));
  EXPECT_TRUE(AllNear(output.Read(), 65504, 0));
}

TEST_P(Overflow, AnEntryTooLargeForTheCallersPagesIsRefused) {
  RawRows rows = GaussianRawRows(16, 4, 32, random());
  rows.values = rows.values.Scaled(1e6);
  PagedCompressor compressor(context(), {"f16", 2}, 4, 16);
  const std::vector<uint8_t> before = compressor.pages.bytes();
  if (GpuUnderTest() != nullptr) {
    Must(compressor.Try(rows, {0, 0}, {8, 16}));
    EXPECT_TRUE(Invalid(kvs_context_check(context(), nullptr), {"too large"}));
    return;
  }
  EXPECT_TRUE(Invalid(compressor.Try(rows, {0, 0}, {8, 16}), {"entry 0 of request 0", "65504"}));
  EXPECT_EQ(compressor.pages.bytes(), before);
  EXPECT_TRUE(compressor.state.Unwritten());
}

}  // namespace
}  // namespace kvsift::test
