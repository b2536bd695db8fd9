// Bad calls of top-k and the index. Each names its cause and writes nothing.
#include <gtest/gtest.h>

#include "support/errors.h"
#include "support/index.h"

namespace kvsift::test {
namespace {

using BadTopK = ContextTest;

TEST_F(BadTopK, RefusesBadTensors) {
  Tensor scores(Array({2, 10}));
  Tensor indices(Shape{2, 3}, Type::kInt32);
  const auto rank = [&](kvs_tensor* from, kvs_tensor* into, kvs_tensor* values = nullptr) {
    return kvs_top_k(context(), from, nullptr, into, values, nullptr);
  };
  EXPECT_TRUE(Invalid(kvs_top_k(nullptr, scores.get(), nullptr, indices.get(), nullptr, nullptr),
                      {"context"}));
  EXPECT_TRUE(Invalid(rank(nullptr, indices.get()), {"scores"}));
  EXPECT_TRUE(Invalid(rank(Tensor(Array({2, 1, 10})).get(), indices.get()), {"scores"}));
  EXPECT_TRUE(Invalid(rank(Tensor(Array({2, 10}), Type::kInt32).get(), indices.get()), {"scores"}));
  EXPECT_TRUE(Invalid(rank(scores.get(), nullptr), {"indices"}));
  EXPECT_TRUE(Invalid(rank(scores.get(), Tensor(Shape{3, 3}, Type::kInt32).get()), {"indices"}));
  EXPECT_TRUE(Invalid(rank(scores.get(), Tensor(Shape{2, 3}).get()), {"indices"}));
  EXPECT_TRUE(Invalid(rank(scores.get(), indices.get(), Tensor(Shape{2, 4}).get()), {"values"}));
  EXPECT_TRUE(Invalid(rank(scores.get(), indices.get(), Tensor(Shape{2, 3}, Type::kF16).get()),
                      {"values"}));
  EXPECT_TRUE(Invalid(
      rank(Tensor(Shape{0, int64_t{1} << 31}).get(), Tensor(Shape{0, 3}, Type::kInt32).get()),
      {"2147483648"}));
}

TEST_F(BadTopK, RefusesBadLengths) {
  Tensor scores(Array({2, 10}));
  Tensor indices(Shape{2, 3}, Type::kInt32);
  const auto rank = [&](const Array& lengths, Type type) {
    return kvs_top_k(context(), scores.get(), Tensor(lengths, type).get(), indices.get(), nullptr,
                     nullptr);
  };
  Array lengths({2}, 5);
  for (const float bad : {-1.0F, 11.0F, 0x1p32F}) {
    lengths.data[1] = bad;
    EXPECT_TRUE(Invalid(rank(lengths, Type::kInt64), {"lengths"})) << bad;
  }
  EXPECT_TRUE(Invalid(rank(Array({3}), Type::kInt32), {"lengths"}));
  EXPECT_TRUE(Invalid(rank(Array({2}), Type::kF32), {"lengths"}));
  EXPECT_TRUE(indices.Unwritten());
}

class BadIndex : public ContextTest {
 protected:
  kvs_error* Create(const Array& from, const kvs_index_options& options = IndexOptions("fib1"),
                    const kvs_tensor* values = nullptr) {
    kvs_index* made = nullptr;
    kvs_error* error =
        kvs_index_create(context(), Tensor(from).get(), values, &options, nullptr, &made);
    EXPECT_EQ(made == nullptr, error != nullptr);
    kvs_index_destroy(made);
    return error;
  }

  kvs_error* Prepare(const Array& queries, int32_t scoring = KVS_SCORING_UNQUANTISED) const {
    kvs_query* made = nullptr;
    kvs_error* error =
        kvs_query_create(index.get(), Tensor(queries).get(), scoring, nullptr, &made);
    kvs_query_destroy(made);
    return error;
  }

  Array keys = Gaussian({100, 2, 16}, random());
  Index index{context(), keys, IndexOptions("fib1")};
  Query query = index.Prepare(Gaussian({1, 4, 16}, random()));
};

TEST_F(BadIndex, RefusesBadKeysAndValues) {
  for (const Shape& shape :
       {Shape{5, 16}, {5, 0, 16}, {1, 1025, 8}, {5, 1, 0}, {5, 1, 12}, {1, 1, 1032}}) {
    EXPECT_TRUE(Invalid(Create(Array(shape)), {"keys|heads|dim"})) << testing::PrintToString(shape);
  }
  for (const Shape& shape : {Shape{99, 2, 16}, {100, 1, 16}, {100, 16}}) {
    EXPECT_TRUE(
        Invalid(Create(keys, IndexOptions("fib1"), Tensor(Array(shape)).get()), {"values"}));
  }
  for (const float bad : {kNaN, kInf, -kInf}) {
    keys.data.back() = bad;
    EXPECT_TRUE(Invalid(Create(keys), {"keys"})) << bad;
  }
}

TEST_F(BadIndex, RefusesBadOptions) {
  for (const char* format : {"f16", "fp8", "fib7", "", "fib(3,16)", "fib(4,1)"}) {
    EXPECT_TRUE(Invalid(Create(keys, IndexOptions(format)), {"format|fib"})) << format;
    const kvs_layer layer = IndexedLayer(Layer(1, 16), format);
    const kvs_layer* layers[] = {&layer};
    const kvs_cache_options options = Budget();
    kvs_cache* cache = nullptr;
    EXPECT_TRUE(Invalid(kvs_cache_create(context(), layers, 1, &options, &cache), {"index|fib"}))
        << format;
  }
  kvs_index_options options = IndexOptions("fib1");
  options.value_format = "int4";
  EXPECT_TRUE(Invalid(Create(keys, options, Tensor(keys).get()), {"int4"}));
  options = IndexOptions("fib1");
  options.flags = 2;
  EXPECT_TRUE(Invalid(Create(keys, options), {"flags"}));
  EXPECT_TRUE(Invalid(Create(keys, kvs_index_options{}), {"struct_size"}));
}

TEST_F(BadIndex, RefusesNullPointers) {
  kvs_index* made = nullptr;
  kvs_query* prepared = nullptr;
  kvs_codec* codec = nullptr;
  auto info = Sized<kvs_index_info>();
  Tensor input(keys);
  Tensor scores(Shape{1, 4, 100});
  Tensor indices(Shape{1, 4, 3}, Type::kInt32);
  kvs_error* const errors[] = {
      kvs_index_create(nullptr, input.get(), nullptr, nullptr, nullptr, &made),
      kvs_index_create(context(), nullptr, nullptr, nullptr, nullptr, &made),
      kvs_index_create(context(), input.get(), nullptr, nullptr, nullptr, nullptr),
      kvs_index_of_sequence(nullptr, 0, &made),
      kvs_index_select_head(nullptr, 0, &made),
      kvs_index_select_head(index.get(), 0, nullptr),
      kvs_index_get_info(nullptr, &info),
      kvs_index_get_info(index.get(), nullptr),
      kvs_index_codec(nullptr, &codec),
      kvs_index_codec(index.get(), nullptr),
      kvs_index_gram(nullptr, scores.get(), nullptr),
      kvs_index_gram(index.get(), nullptr, nullptr),
      kvs_index_read(nullptr, 0, nullptr, nullptr, input.get(), nullptr),
      kvs_query_create(nullptr, input.get(), 0, nullptr, &prepared),
      kvs_query_create(index.get(), nullptr, 0, nullptr, &prepared),
      kvs_query_create(index.get(), input.get(), 0, nullptr, nullptr),
      kvs_index_scores(nullptr, query.get(), scores.get(), nullptr),
      kvs_index_scores(index.get(), nullptr, scores.get(), nullptr),
      kvs_index_scores(index.get(), query.get(), nullptr, nullptr),
      kvs_index_search(nullptr, query.get(), nullptr, indices.get(), nullptr, nullptr, nullptr),
      kvs_index_search(index.get(), nullptr, nullptr, indices.get(), nullptr, nullptr, nullptr),
      kvs_index_search(index.get(), query.get(), nullptr, nullptr, nullptr, nullptr, nullptr)};
  for (size_t i = 0; i < std::size(errors); ++i) EXPECT_TRUE(Invalid(errors[i], {"null"})) << i;
  kvs_index_destroy(nullptr);
  kvs_query_destroy(nullptr);
}

TEST_F(BadIndex, RefusesHeadsLayersAndTokensThatDoNotExist) {
  kvs_index* view = nullptr;
  const Sequence sequence =
      Cache(context(), {IndexedLayer(Layer(2, 16)), Layer(2, 16)}).NewSequence({keys, keys});
  for (const int64_t bad : {-1, 2}) {
    EXPECT_TRUE(Fails(kvs_index_select_head(index.get(), bad, &view), KVS_OUT_OF_RANGE, {"head"}));
    EXPECT_TRUE(
        Fails(kvs_index_of_sequence(sequence.get(), bad, &view), KVS_OUT_OF_RANGE, {"layer"}));
  }
  EXPECT_TRUE(
      Fails(kvs_index_of_sequence(sequence.get(), 1, &view), KVS_FAILED_PRECONDITION, {"index"}));
  EXPECT_EQ(view, nullptr);

  Tensor scales(Shape{2, 2});
  const auto read = [&](const Index& from, int64_t first) {
    return CodeOf(kvs_index_read(from.get(), first, nullptr, scales.get(), nullptr, nullptr));
  };
  for (const int64_t first : {int64_t{-1}, int64_t{99}, INT64_MAX, INT64_MIN}) {
    EXPECT_EQ(read(index, first), KVS_OUT_OF_RANGE) << first;
  }
  // Only the second page is sealed.
  sequence.Append(GaussianTokens(Layer(2, 16), 100, random()));
  for (const int64_t first : {0, 63, 127})
    EXPECT_EQ(read(Index(sequence), first), KVS_OUT_OF_RANGE);
  EXPECT_TRUE(scales.Unwritten());
}

TEST_F(BadIndex, RefusesBadQueries) {
  for (const Shape& shape : {Shape{1, 3, 16}, {1, 0, 16}, {1, 2, 8}, {2, 16}}) {
    EXPECT_TRUE(Invalid(Prepare(Array(shape)), {"queries|heads"})) << testing::PrintToString(shape);
  }
  for (const float bad : {kNaN, kInf})
    EXPECT_TRUE(Invalid(Prepare(Array({1, 2, 16}, bad)), {"queries"}));
  for (const int32_t scoring : {-1, 2})
    EXPECT_TRUE(Invalid(Prepare(Array({1, 2, 16}), scoring), {"scoring"}));
}

TEST_F(BadIndex, RefusesQueriesPreparedForAnotherKindOfIndex) {
  const Index others[] = {{context(), keys, IndexOptions("fib2")},
                          {context(), keys, IndexOptions("fib1", 1)},
                          {context(), Array({100, 2, 24}), IndexOptions("fib1")},
                          {context(), Array({100, 3, 16}), IndexOptions("fib1")},
                          {MakeContext(1).get(), keys, IndexOptions("fib1")}};
  Tensor scores(Shape{1, 4, 100});
  Tensor indices(Shape{1, 4, 3}, Type::kInt32);
  for (const Index& other : others) {
    EXPECT_TRUE(
        Invalid(kvs_index_scores(other.get(), query.get(), scores.get(), nullptr), {"quer"}));
    EXPECT_TRUE(Invalid(kvs_index_search(other.get(), query.get(), nullptr, indices.get(), nullptr,
                                         nullptr, nullptr),
                        {"quer"}));
  }
  EXPECT_TRUE(scores.Unwritten());
}

TEST_F(BadIndex, RefusesOutputsOfTheWrongShapeOrType) {
  for (const Shape& shape : {Shape{1, 4, 99}, {1, 4, 101}, {1, 2, 100}, {2, 4, 100}}) {
    EXPECT_TRUE(Invalid(kvs_index_scores(index.get(), query.get(), Tensor(shape).get(), nullptr),
                        {"scores"}));
  }
  Tensor halves(Shape{1, 4, 100}, Type::kF16);
  EXPECT_TRUE(
      Invalid(kvs_index_scores(index.get(), query.get(), halves.get(), nullptr), {"scores"}));
  EXPECT_TRUE(Invalid(kvs_index_gram(index.get(), Tensor(Shape{3, 3}).get(), nullptr), {"gram"}));
  Tensor codes(Shape{5, 2, 3}, Type::kInt32);
  Tensor scales(Shape{5, 2});
  Tensor means(Shape{6, 2, 16});
  EXPECT_TRUE(
      Invalid(kvs_index_read(index.get(), 0, codes.get(), nullptr, nullptr, nullptr), {"codes"}));
  EXPECT_TRUE(Invalid(kvs_index_read(index.get(), 0, nullptr, scales.get(), means.get(), nullptr),
                      {"means|scales"}));
}

TEST_F(BadIndex, RefusesBadSearches) {
  Tensor indices(Shape{1, 4, 3}, Type::kInt64);
  const auto search = [&](const Index& in, const int64_t* head_k, kvs_tensor* scores,
                          kvs_tensor* values) {
    return kvs_index_search(in.get(), query.get(), head_k, indices.get(), scores, values, nullptr);
  };
  for (const int64_t bad : {-1, 4}) {
    const int64_t head_k[] = {1, 2, 3, bad};
    EXPECT_TRUE(Invalid(search(index, head_k, nullptr, nullptr), {"head_k"}));
  }
  EXPECT_TRUE(Invalid(search(index, nullptr, Tensor(Shape{1, 4, 2}).get(), nullptr), {"scores"}));
  EXPECT_TRUE(Fails(search(index, nullptr, nullptr, Tensor(Shape{1, 4, 3, 16}).get()),
                    KVS_FAILED_PRECONDITION, {"values"}));
  const Index with_values(context(), keys, IndexOptions("fib1"), &keys);
  EXPECT_TRUE(
      Invalid(search(with_values, nullptr, nullptr, Tensor(Shape{1, 4, 3, 8}).get()), {"values"}));
  EXPECT_TRUE(indices.Unwritten());
}

}  // namespace
}  // namespace kvsift::test
