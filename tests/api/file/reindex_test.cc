// Loading into a cache whose layers have another index than the file's, or none.
#include <gtest/gtest.h>

#include <cmath>

#include "support/errors.h"
#include "support/index.h"
#include "support/outliers.h"
#include "support/store.h"

namespace kvsift::test {
namespace {

KVSIFT_KERNEL_SUITE(Reindex);

// Keys with outlier channels and an offset, as a model's have.
Tokens ModelLikeTokens(const kvs_layer& layer, int64_t count, Random& random) {
  Tokens tokens = StretchedTokens(layer, count, 40, random);
  tokens.keys = Shifted(tokens.keys, Gaussian({1, layer.kv_heads, layer.key_dim}, random));
  return tokens;
}

// Of the index's scores against the true ones, for queries that read every channel alike.
double IndexError(const Sequence& sequence, const Array& keys, const Array& queries) {
  const Array scores = Index(sequence).Score(queries);
  double squares = 0;
  for (int64_t row = 0; row < queries.rows(); ++row) {
    for (int64_t head = 0; head < keys.heads(); ++head) {
      for (int64_t token = 0; token < keys.rows(); ++token) {
        const double exact = Dot(queries.Vector(row, head), keys.Vector(token, head));
        squares += std::pow(scores.Vector(row, head)[token] - exact, 2);
      }
    }
  }
  return std::sqrt(squares);
}

TEST_P(Reindex, DroppingGivesTheBytesOfACacheWithoutOne) {
  for (const char* format : {"f32", "f16", "fp8", "fib4"}) {
    const kvs_layer layer = Layer(2, 32, format);
    const Model plain(context(), {layer});
    const Model indexed(context(), {IndexedLayer(layer)});
    for (const int64_t length : {0, 100, 450}) {
      const Tokens tokens = ModelLikeTokens(layer, length, random());
      EXPECT_TRUE(Saved(plain.Load(Saved(indexed.cache().NewSequence(tokens)))) ==
                  Saved(plain.cache().NewSequence(tokens)))
          << format << ", " << length;
    }
  }
}

TEST_P(Reindex, UncompressedKeysGetTheBytesThatSealingGives) {
  for (const kvs_layer& layer : {Layer(2, 32, "f32"), Layer(2, 32, "bf16", "fib3")}) {
    const Model indexed(context(), {IndexedLayer(layer, "fib2")});
    for (const char* saved_index : {static_cast<const char*>(nullptr), "fib1"}) {
      const Model other(context(), {IndexedLayer(layer, saved_index)});
      for (const int64_t length : {100, 128, 450}) {
        const Tokens tokens = ModelLikeTokens(layer, length, random());
        EXPECT_TRUE(Saved(indexed.Load(Saved(other.cache().NewSequence(tokens)))) ==
                    Saved(indexed.cache().NewSequence(tokens)))
            << layer.keys << ", " << length;
      }
    }
  }
}

TEST_P(Reindex, CompressedKeysKeepTheirCodesAndGetAsGoodAnIndex) {
  for (const char* format : {"fp8", "fib4"}) {
    SCOPED_TRACE(format);
    const kvs_layer layer = Layer(2, 32, format);
    const Model plain(context(), {layer});
    const Model indexed(context(), {IndexedLayer(layer)});
    const Tokens tokens = ModelLikeTokens(layer, 700, random());
    const Array queries = Stretched(Gaussian({8, 2, 32}, random()), 2, 1.0F / 40);
    const Sequence original = plain.cache().NewSequence(tokens);
    const Sequence native = indexed.cache().NewSequence(tokens);
    // A cut into a sealed page leaves survivors, whose index must last until they are sealed again.
    const auto cut = [&](const Sequence& sequence) {
      sequence.Truncate(500);
      sequence.Append(tokens.Rows(500, 505));
    };
    cut(original);
    cut(native);
    const Sequence loaded = indexed.Load(Saved(original));
    EXPECT_TRUE(Saved(plain.Load(Saved(loaded))) == Saved(original));
    for (const Sequence* sequence : {&original, &native, &loaded})
      sequence->Append(tokens.Rows(505, 700));
    EXPECT_TRUE(Identical(loaded.Read(), original.Read()));
    EXPECT_LT(IndexError(loaded, tokens.keys, queries),
              1.05 * IndexError(native, tokens.keys, queries));
  }
}

TEST_P(Reindex, APartialFileLoadsOntoAPrefixWithAnotherIndex) {
  const std::vector plain_layers{Layer(1, 8), Layer(1, 8, "f16"), Layer(1, 8, "fp8"),
                                 WindowedLayer(Layer(1, 8, "f16"), 200)};
  std::vector<kvs_layer> indexed_layers = plain_layers;
  for (kvs_layer& layer : indexed_layers) layer = IndexedLayer(layer);
  const Model plain(context(), plain_layers);
  const Model indexed(context(), indexed_layers);
  for (const auto& [from, to] : {std::pair(&plain, &indexed), {&indexed, &plain}}) {
    const Sequence request = from->Fed(CountingIds(480));
    const Sequence prefix = to->Fed(CountingIds(384));
    const Sequence loaded = to->Load(SavedFrom(request, 384), &prefix);
    EXPECT_LT(loaded.PrivateBytes(), to->Fed(CountingIds(480)).PrivateBytes());
    Must(from->TryFeed(request, CountingIds(700)));
    Must(to->TryFeed(loaded, CountingIds(700)));
    EXPECT_EQ(to->Contents(loaded), from->Contents(request));
  }
}

}  // namespace
}  // namespace kvsift::test
