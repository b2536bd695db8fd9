// Latent sparse attention against float64 over the stored keys.
#include "kvsift/latent.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "support/distributions.h"
#include "support/entry_calls.h"
#include "support/errors.h"

namespace kvsift::test {
namespace {

KVSIFT_KERNEL_SUITE(Latent);
using LatentRules = ContextTest;

TEST_P(Latent, AttendsToAWindowAndChosenEntriesInEveryFormat) {
  const std::vector<Paging> pagings = {{"f32", 7},  {"bf16", 64},      {"fp8_latent", 5, true},
                                       {"f16", 1},  {"fp8_scaled", 9}, {"fp4", 64},
                                       {"fib4", 3}, {"fp8_latent", 64}};
  for (size_t i = 0; i < pagings.size(); ++i) {
    SCOPED_TRACE(pagings[i].format);
    PagedEntries latents(context(), pagings[i],
                         {Gaussian({100, 128}, random()), Gaussian({3, 128}, random())});
    PagedEntries entries(context(), pagings[(i + 1) % pagings.size()],
                         {Gaussian({90, 128}, random()), Gaussian({90, 128}, random())});
    LatentCall call(3, i % 2 == 0 ? 3 : 19, 128, random());
    call.offsets = {0, 2, 3};
    call.positions = {98, 99, 2};
    call.window = 70;
    call.frequencies = RopeFrequencies(32);
    call.Choose(85, 90, random());
    if (i == 0 || i >= 5) call.tolerance = 1e-5;  // One side is f32 or FibQuant.
    Must(call.TryPages(context(), &latents, &entries));
    call.Check({latents.Stored(0), latents.Stored(1)}, {entries.Stored(0), entries.Stored(1)});
  }
}

// One row splits its keys among the threads, and its sinks must still count once.
TEST_P(Latent, TakesMlaWidthsAndAnyHeadCount) {
  for (const auto& [heads, dim, value_dim] :
       {std::array{16, 576, 512}, {131, 40, 24}, {1, 3, 3}, {9, 21, 21}}) {
    PagedEntries entries(context(), {"bf16"}, {Gaussian({300, dim}, random())});
    LatentCall call(1, heads, dim, random());
    call.value_dim = value_dim;
    call.scale = 0.07;
    call.offsets = {0, 1};
    call.cutoff = {299};
    Must(call.TryPages(context(), nullptr, &entries));
    call.Check({}, {entries.Stored(0)});
  }
}

// Equal keys with one large channel make the largest sums of words.
TEST_P(Latent, WordsHoldAtAnyMagnitude) {
  for (const float size : {1e-20F, 1.0F, 1e20F}) {
    Array keys({200, 32}, 1.0F / 64);
    for (int64_t key = 0; key < 128; ++key) keys.Vector(key)[5] = key < 64 ? 1.992F : -0.498F;
    std::ranges::copy(Gaussian({8, 32}, random()).Scaled(3).data, keys.Vector(192).begin());
    PagedEntries entries(context(), {"bf16"}, {keys.Scaled(size)});
    LatentCall call(2, 8, 32, random());
    call.scale = -0.2 / size;
    call.offsets = {0, 2};
    call.cutoff = {64, 200};
    Must(call.TryPages(context(), nullptr, &entries));
    call.Check({}, {entries.Stored(0)});
  }
}

// Stretching channels of the keys and shrinking the queries' changes no score. The values are the
// first 96 channels, so the last ones are stretched in the keys alone.
TEST_P(Latent, SmallChannelsKeepTheirPrecisionBesideLargeOnes) {
  for (const char* format : {"bf16", "f16", "fp8_latent"}) {
    for (const auto& [first, count] : {std::pair{0, 4}, {124, 4}, {64, 64}}) {
      for (const float stretch : {0.003F, 8.0F, 300.0F}) {
        SCOPED_TRACE(testing::Message() << format << " from " << first << " times " << stretch);
        Array keys = Gaussian({150, 128}, random());
        ScaleChannels(keys, first, count, stretch);
        PagedEntries entries(context(), {format}, {keys});
        LatentCall call(1, 5, 128, random());
        ScaleChannels(call.queries, first, count, 1 / stretch);
        call.value_dim = 96;
        call.offsets = {0, 1};
        call.cutoff = {150};
        Must(call.TryPages(context(), nullptr, &entries));
        call.Check({}, {entries.Stored(0)});
      }
    }
  }
}

TEST_P(Latent, HoldsOnUnevenInputs) {
  using enum Distribution;
  for (const Distribution distribution : {kHeavyTails, kOffsets, kOutlierChannels, kHighPeaks}) {
    for (const float sharpness : {1.0F, 6.0F}) {
      SCOPED_TRACE(testing::Message() << static_cast<int>(distribution) << " times " << sharpness);
      LatentCall call(1, 9, 128, random());
      Tokens tokens = GaussianTokens(Layer(1, 128), 700, random());
      Reshape(distribution, call.queries, tokens, random());
      // Two ordinary tiles come first.
      Array keys = Gaussian({128, 128}, random());
      tokens.keys.shape = {700, 128};
      keys.Extend(tokens.keys);
      PagedEntries entries(context(), {"f16"}, {keys});
      call.queries = call.queries.Scaled(sharpness);
      call.offsets = {0, 1};
      call.cutoff = {keys.rows()};
      Must(call.TryPages(context(), nullptr, &entries));
      call.Check({}, {entries.Stored(0)});
    }
  }
}

// So many rows split no keys, and their sums are rescaled after some have been set aside.
TEST_P(Latent, LongRunsOfKeysAddUpHeavy) {
  const Context one_thread = MakeContext(1, GetParam().c_str());
  Array keys = Gaussian({70'000, 32}, random());
  for (int64_t key = 40'000; key < keys.rows(); ++key) keys.Vector(key)[key % 32] *= 2;
  PagedEntries entries(one_thread.get(), {"bf16"}, {keys});
  constexpr int64_t kRows = 200;
  LatentCall call(kRows, 3, 32, random());
  call.offsets = {0, kRows};
  call.cutoff.assign(kRows, 0);
  call.cutoff[1] = keys.rows();
  Must(call.TryPages(one_thread.get(), nullptr, &entries));
  call.Check({}, {entries.Stored(0)});
}

TEST_P(Latent, ARowWithNoKeyGivesZeroAndItsSink) {
  PagedEntries entries(context(), {"bf16"}, {Gaussian({5, 16}, random())});
  LatentCall call(1, 2, 16, random());
  call.indices = Array({1, 70}, -1);
  call.sinks.data = {1.5, -kInf};
  Must(call.TryPages(context(), nullptr, &entries));
  EXPECT_TRUE(Identical(call.result.output, Array({1, 2, 16})));
  EXPECT_FLOAT_EQ(call.result.lse.data[0], 1.5);
  EXPECT_EQ(call.result.lse.data[1], -kInf);
}

// The long chunk reaches further back than the window keeps, and the fork shares an open page.
TEST_P(Latent, ACacheAppendsAndAttendsChunkByChunk) {
  const Cache cache(context(), {EntryLayer(128, "fp8_latent", 1, 20), EntryLayer(128, "bf16", 4)});
  const Array latents = Gaussian({270, 128}, random());
  const RawRows raw = GaussianRawRows(270, 4, 128, random());
  const Array stored = Snapped(latents, "fp8_latent");
  std::vector<Sequence> sequences;
  sequences.push_back(cache.NewSequence());
  for (const int64_t end : {3, 260, 261, 270}) {
    const int64_t begin = sequences[0].Length();
    if (end == 261) sequences.push_back(sequences[0].Fork());
    LatentCall call(std::ssize(sequences) * (end - begin), 2, 128, random());
    call.window = 20;
    call.offsets = {0};
    call.frequencies = RopeFrequencies(8);
    Array fresh;
    for (const Sequence& sequence : sequences) {
      Must(TryCompress(sequence, raw.Rows(begin, end), 1));
      fresh.Extend(latents.Rows(begin, end));
      call.offsets.push_back(fresh.rows());
      for (int64_t position = begin; position < end; ++position) {
        call.positions.push_back(position);
        if (end < 270) call.cutoff.push_back((position + 1) / 4);
      }
    }
    if (end == 270) call.Choose(12, 65, random());
    Must(call.TryCache(Handles(sequences), 0, 1, fresh));
    const Array entries = ReadEntries(sequences[0], 1);
    call.Check({stored, stored}, {entries, entries});
    if (end == 260) continue;
    const Array appending = call.result.output;
    Must(call.TryCache(Handles(sequences), 0, 1));
    EXPECT_TRUE(Identical(call.result.output, appending));
  }
  EXPECT_GT(sequences[0].First(), 0);
}

TEST_F(LatentRules, BadKeysInPagesAreRefused) {
  PagedEntries pages(context(), {"f16", 4}, {Gaussian({8, 16}, random())});
  LatentCall call(2, 2, 16, random());
  const auto attempt = [&] { return call.TryPages(context(), &pages, &pages); };
  EXPECT_TRUE(Invalid(call.TryPages(context(), nullptr, nullptr), {"at least one"}));
  EXPECT_TRUE(Invalid(attempt(), {"indices", "cutoff"}));
  call.cutoff = {0, 13};
  EXPECT_TRUE(Invalid(attempt(), {"positions"}));
  call.positions = {6, 7};
  EXPECT_TRUE(Fails(attempt(), KVS_OUT_OF_RANGE, {"cutoff[1] is 13"}));
  call.cutoff = {};
  call.indices = Array({2, 3});
  for (const float index : {-2.0F, 12.0F, 8.0F}) {
    call.indices.data[5] = index;
    EXPECT_TRUE(Fails(attempt(), KVS_OUT_OF_RANGE, {index == 8 ? "page_table" : "indices[1, 2]"}));
  }
  call.indices.data[5] = 7;
  for (const int64_t position : {-1, 12, 8}) {
    call.positions[1] = position;
    EXPECT_TRUE(
        Fails(attempt(), KVS_OUT_OF_RANGE, {position == 8 ? "page_table" : "positions[1]"}));
  }
  call.positions[1] = 7;
  call.sinks.data[0] = kNaN;
  EXPECT_TRUE(Invalid(attempt(), {"sinks"}));
  call.sinks = {};
  call.value_dim = 17;
  EXPECT_TRUE(Invalid(attempt(), {"value_dim"}));
}

TEST_F(LatentRules, AFailedCallAppendsNothing) {
  const Cache cache(context(), {EntryLayer(16, "bf16", 1, 8), EntryLayer(16, "bf16", 4)});
  const Sequence sequence = cache.NewSequence();
  const Array latents = Gaussian({200, 16}, random());
  LatentCall call(200, 1, 16, random());
  call.offsets = {0, 200};
  const auto attempt = [&] { return call.TryCache({sequence.get()}, 0, 1, latents); };
  EXPECT_TRUE(Fails(attempt(), KVS_FAILED_PRECONDITION, {"entry_layer has 0"}));
  Must(TryCompress(sequence, GaussianRawRows(200, 4, 16, random()), 1));
  const int64_t used = cache.BytesUsed();
  call.indices = Array({200, 1}, 50);
  if (GpuUnderTest() == nullptr) {  // A GPU skips bad contents.
    EXPECT_TRUE(Fails(attempt(), KVS_OUT_OF_RANGE, {"indices[0, 0] is 50"}));
  }
  EXPECT_TRUE(Invalid(call.TryCache({sequence.get()}, 1, 1), {"ratio 4"}));
  EXPECT_EQ(sequence.Length(), 0);
  EXPECT_EQ(cache.BytesUsed(), used);
  call.indices = {};
  AppendEntries(sequence, latents);
  EXPECT_TRUE(Fails(call.TryCache({sequence.get()}, 0, 1), KVS_FAILED_PRECONDITION, {"freed"}));
}

}  // namespace
}  // namespace kvsift::test
