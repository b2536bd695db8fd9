// Sealing tokens that were read from a sealed page: onto a fresh page, or among another sequence's.
#include <gtest/gtest.h>

#include <algorithm>

#include "support/errors.h"
#include "support/outliers.h"
#include "support/sealed_pool.h"

namespace kvsift::test {
namespace {

using Resealing = ContextTest;
using GpuResealing = GpuTest;

// Each channel of the keys has an offset of its own.
Tokens OffsetTokens(const kvs_layer& layer, int64_t count, float offset, float gain,
                    Random& random) {
  Tokens tokens = GaussianTokens(layer, count, random);
  const Array offsets = Gaussian({1, layer.kv_heads, layer.key_dim}, random);
  for (size_t i = 0; i < tokens.keys.data.size(); ++i)
    tokens.keys.data[i] += offset * offsets.data[i % offsets.data.size()];
  tokens.keys = Stretched(tokens.keys, layer.kv_heads, gain);
  return tokens.Rounded(kHalf);
}

// What an engine does to save a page in f16 and restore it elsewhere.
class RestoredPage {
 public:
  RestoredPage(kvs_context* context, const kvs_layer& layer, const Tokens& tokens, bool levelled,
               uint64_t live)
      : pool_(context, layer, 1,
              levelled ? SealedPool(context, layer, 1).FitDivisors(tokens.keys)
                       : std::vector<float>()),
        live_(live),
        saved_(tokens) {}

  void RestoreAndSave() {
    std::ranges::fill(pool_.bytes().bytes(), 0);
    auto options = Sized<kvs_seal_options>();
    options.live_slots = &live_;
    Must(pool_.TrySeal(saved_, options, Type::kF16));
    saved_ = pool_.Read().Rounded(kHalf);
  }

  Tokens LiveTokens() const {
    Tokens live;
    for (int64_t slot = 0; slot < kPage; ++slot) {
      if ((live_ >> slot & 1) != 0) live.Extend(saved_.Rows(slot, slot + 1));
    }
    return live;
  }

  const std::vector<uint8_t>& bytes() { return pool_.bytes().bytes(); }

 private:
  SealedPool pool_;
  uint64_t live_;
  Tokens saved_;
};

struct RestoreCase {
  bool levelled;  // With outlier channels, divisors and an index.
  uint64_t live;
};

constexpr RestoreCase kRestoreCases[] = {
    {false, ~uint64_t{0}}, {true, ~uint64_t{0}}, {true, 0x1111'1111'1111'1110}, {false, 0x0F00}};

TEST_F(Resealing, AHundredRestoresOntoFreshPagesKeepTheError) {
  for (const char* format : {"fib2", "fib3", "fib4", "fib5", "fib6", "fib8", "fp8"}) {
    for (const auto& [levelled, live] : kRestoreCases) {
      SCOPED_TRACE(testing::Message() << format << ", levelled " << levelled << ", live " << live);
      const kvs_layer plain = Layer(2, 64, format);
      const kvs_layer layer = levelled ? IndexedLayer(plain) : plain;
      const Tokens tokens = OffsetTokens(layer, kPage, 4, levelled ? 30 : 1, random());
      RestoredPage page(context(), layer, tokens, levelled, live);
      const Tokens original = page.LiveTokens();
      page.RestoreAndSave();
      const Tokens first = page.LiveTokens();
      for (int cycle = 0; cycle < 100; ++cycle) page.RestoreAndSave();
      const Tokens last = page.LiveTokens();
      EXPECT_LE(RelativeError(last.keys, original.keys),
                1.1 * RelativeError(first.keys, original.keys));
      EXPECT_LE(RelativeError(last.values, original.values),
                1.1 * RelativeError(first.values, original.values));
    }
  }
}

void ExpectTheCpusRestore(kvs_context* gpu, const kvs_layer& layer, RestoreCase how,
                          Random& random) {
  SCOPED_TRACE(testing::Message() << layer.keys << " at size " << layer.key_dim << ", live "
                                  << how.live);
  const Tokens tokens = OffsetTokens(layer, kPage, 4, how.levelled ? 30 : 1, random);
  const auto restored = [&](kvs_context* device) {
    RestoredPage page(device, how.levelled ? IndexedLayer(layer) : layer, tokens, how.levelled,
                      how.live);
    for (int cycle = 0; cycle < 2; ++cycle) page.RestoreAndSave();
    return page.bytes();
  };
  const std::vector<uint8_t> on_gpu = restored(gpu);
  const UseCpu cpu;
  EXPECT_TRUE(on_gpu == restored(MakeContext().get()));
}

TEST_F(GpuResealing, RestoresGiveTheCpusBytes) {
  for (const char* format : {"fib2", "fib4", "fib8", "fp8"}) {
    for (const RestoreCase how : kRestoreCases)
      ExpectTheCpusRestore(context(), Layer(2, how.levelled ? 32 : 40, format), how, random());
  }
  ExpectTheCpusRestore(context(), Layer(1, 1024, "fib5"), kRestoreCases[2], random());
}

// f16 is so coarse in these channels that the mean of the decoded keys may round to the next value.
TEST_F(Resealing, AKeyBiasOfHundredsDoesNotDrift) {
  const kvs_layer layer = Layer(16, 64, "fib8");
  Tokens tokens = GaussianTokens(layer, kPage, random());
  for (size_t i = 0; i < tokens.keys.data.size(); i += 16)
    tokens.keys.data[i] += i % 32 == 0 ? 50 : -200;
  tokens = tokens.Rounded(kHalf);
  RestoredPage page(context(), layer, tokens, false, ~uint64_t{0});
  page.RestoreAndSave();
  const double first = RelativeError(page.LiveTokens().keys, tokens.keys);
  for (int cycle = 0; cycle < 100; ++cycle) page.RestoreAndSave();
  EXPECT_LE(RelativeError(page.LiveTokens().keys, tokens.keys), 1.1 * first);
}

TEST_F(Resealing, OneOldKeyDoesNotImposeItsMeanOnAnotherSequence) {
  const kvs_layer layer = IndexedLayer(Layer(2, 64));
  SealedPool reused(context(), layer, 1);
  Must(reused.TrySeal(OffsetTokens(layer, kPage, 4, 1, random())));
  const Tokens old_token = reused.Read().Rows(0, 1);
  const Tokens others = OffsetTokens(layer, kPage - 1, 4, 1, random());
  Tokens given = old_token;
  given.Extend(others);
  Must(reused.TrySeal(given));
  SealedPool fresh(context(), layer, 1);
  Must(fresh.TrySeal(given));
  const Tokens stored = reused.Read();
  EXPECT_TRUE(Identical(stored.keys, fresh.Read().keys));
  EXPECT_TRUE(Identical(stored.values.Rows(0, 1), old_token.values));
}

// All of that page's scales are 0, as a blank page's are.
TEST_F(Resealing, KeysThatEqualTheMeanSurvive) {
  const kvs_layer layer = Layer(1, 32);
  Tokens tokens = GaussianTokens(layer, kPage, random());
  tokens.keys = Array({kPage, 1, 32}, 3);
  SealedPool pool(context(), layer, 1);
  Must(pool.TrySeal(tokens));
  std::ranges::copy(Gaussian({32}, random()).data, tokens.keys.Vector(63).begin());
  Must(pool.TrySeal(tokens));
  EXPECT_TRUE(AllNear(pool.Read().keys.Rows(0, 63), 3, 0));
}

}  // namespace
}  // namespace kvsift::test
