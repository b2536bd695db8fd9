// Sums over very many like terms, which plain f32 rounds the same way each time. One token is far
// above a flat tail and every value is 1, so the output is 1. Tables repeat one page of the tail.
#include <gtest/gtest.h>

#include <cmath>

#include "kvsift/keys.h"
#include "kvsift/merge.h"
#include "support/entry_calls.h"
#include "support/errors.h"

namespace kvsift::test {
namespace {

KVSIFT_KERNEL_SUITE(LongSums);

constexpr int64_t kLongRun = 1 << 20;

// `[tokens, dim]`: ones, but for the last channel, which is `gap` in the first token and 0
// after.
Array PeakAndTail(int64_t tokens, int64_t dim, float gap) {
  Array keys({tokens, dim}, 1);
  for (int64_t token = 0; token < tokens; ++token) keys.Vector(token).back() = token == 0 ? gap : 0;
  return keys;
}

Array LastChannelQueries(int64_t rows, int64_t heads, int64_t dim) {
  Array queries({rows, heads, dim});
  for (int64_t i = dim - 1; i < std::ssize(queries.data); i += dim) queries.data[i] = 1;
  return queries;
}

double PeakAndTailLse(float gap, int64_t tokens) {
  return std::log(std::exp(double{gap}) + static_cast<double>(tokens - 1));
}

struct LongCall {
  Type type = Type::kF32;
  int64_t dim = 16;
  int64_t rows = 1;
  int64_t splits = 1;
  uint64_t flags = 0;
  float gap = 16;
  double tolerance = 1e-5;
};

void ExpectOnes(kvs_context* context, const LongCall& call) {
  SCOPED_TRACE(testing::Message() << "gap " << call.gap << ", " << call.rows << " rows of "
                                  << call.dim << ", " << call.splits << " splits");
  Array pool = PeakAndTail(2 * kPage, call.dim, call.gap);
  pool.shape = {2, kPage, 1, call.dim};
  std::vector<int64_t> table(kLongRun / kPage, 1);
  table[0] = 0;
  Borrowed in;
  Tensor page_table(Shape{1, std::ssize(table)}, table, Type::kInt32);
  auto keys = Sized<kvs_keys>();
  keys.keys = in.Floats(pool, call.type);
  keys.values = in.Floats(Array(pool.shape, 1), call.type);
  keys.lengths = in.Integers({kLongRun});
  keys.page_table = page_table.get();
  Tensor output(Shape{call.rows, 1, call.dim});
  Tensor lse(Shape{call.rows, 1});
  auto options = Sized<kvs_attend_options>();
  options.flags = KVS_ATTEND_NOT_CAUSAL | call.flags;
  options.scale = 1;
  options.splits = call.splits;
  options.lse = lse.get();
  Must(kvs_attention(context, in.Floats(LastChannelQueries(call.rows, 1, call.dim), call.type),
                     nullptr, &keys, &options, output.get(), nullptr));
  EXPECT_TRUE(AllNear(output.Read(), 1, call.tolerance));
  EXPECT_TRUE(AllNear(lse.Read(), PeakAndTailLse(call.gap, kLongRun), call.tolerance));
}

TEST_P(LongSums, F32DoesNotDrift) {
  for (const float gap : {13.0F, 16.0F, 16.75F, 21.0F}) ExpectOnes(context(), {.gap = gap});
  ExpectOnes(context(), {.splits = 256, .gap = 25});
  ExpectOnes(context(), {.splits = 0, .flags = KVS_ATTEND_NAIVE});
}

// f16 weights round too, but only the tail's do, and it has under 1% of the total.
TEST_P(LongSums, PrefillAndF16DoNotDriftHeavy) {
  ExpectOnes(context(), {.rows = 12});
  for (const int64_t dim : {48, 64}) {
    for (const int64_t rows : {1, 40})
      ExpectOnes(context(), {Type::kF16, dim, rows, 1, 0, 19.5F, 1.3e-4});
  }
  ExpectOnes(context(), {Type::kF16, 64, 40, 1, KVS_ATTEND_HOPPER, 19.5F, 1.3e-4});
}

TEST_P(LongSums, LatentAttentionDoesNotDriftHeavy) {
  const Context one_thread = MakeContext(1, GetParam().c_str());
  for (const char* format : {"f32", "bf16"}) {
    constexpr float kGap = 16;
    PagedEntries entries(one_thread.get(), {format}, {PeakAndTail(2, 32, kGap)});
    LatentCall call(1, 1, 32, random());
    call.queries = LastChannelQueries(1, 1, 32);
    // Words take only a query whose other channels are not too small.
    for (float& value : std::span(call.queries.data).first(30)) value = 1.0F / 64;
    call.sinks = {};
    call.scale = 1;
    call.value_dim = 16;
    call.indices = Array({1, kLongRun}, 1);
    call.indices.data[0] = 0;
    Must(call.TryPages(one_thread.get(), nullptr, &entries));
    const double tolerance = format == std::string_view("f32") ? 1e-5 : 1e-4;
    EXPECT_TRUE(AllNear(call.result.output, 1, tolerance)) << format;
    EXPECT_TRUE(AllNear(call.result.lse, 30.0 / 64 + PeakAndTailLse(kGap, kLongRun), tolerance));
  }
}

TEST_P(LongSums, ManyStatesMergeWithoutDrift) {
  constexpr int64_t kParts = 4096;
  Array lses({kParts, 1, 1});
  lses.data[0] = 18;
  Tensor output(Shape{1, 1, 8});
  Tensor lse(Shape{1, 1});
  Must(kvs_merge_states(context(), Tensor(Array({kParts, 1, 1, 8}, 1)).get(), Tensor(lses).get(),
                        output.get(), lse.get(), nullptr));
  EXPECT_TRUE(AllNear(output.Read(), 1, 1e-6));
  EXPECT_TRUE(AllNear(lse.Read(), PeakAndTailLse(18, kParts), 2e-6));
}

}  // namespace
}  // namespace kvsift::test
