// Bad calls of sparse and listed attention. Each names its cause and leaves the cache as it was.
#include <gtest/gtest.h>

#include "support/errors.h"
#include "support/sparse.h"

namespace kvsift::test {
namespace {

constexpr int64_t kCached = 575;

class BadSparse : public ContextTest {
 protected:
  BadSparse() {
    for (const int64_t layer : {0, 1, 2})
      sequence.Append(GaussianTokens(plain, kCached, random()), layer);
  }

  // A valid call would copy a page that the fork shares, and seal another.
  template <typename Function, typename... Extra>
  kvs_error* Refused(Function function, Extra... extra) {
    const Sequence fork = sequence.Fork();
    const int64_t bytes = cache.BytesUsed();
    kvs_error* error = StepTensors(step).Call(function, extra...);
    EXPECT_EQ(cache.BytesUsed(), bytes);
    for (const int64_t layer : {0, 1, 2})
      EXPECT_TRUE(Identical(sequence.Read(layer), fork.Read(layer)));
    return error;
  }
  kvs_error* Sparse(const kvs_sparse_options& sparse) {
    return Refused(kvs_batch_attend_sparse, &sparse);
  }
  kvs_error* Listed(const Array& positions, Type type = Type::kInt32,
                    const kvs_tensor* bias = nullptr) {
    return Refused(kvs_batch_attend_positions, Tensor(positions, type).get(), bias);
  }

  kvs_layer plain = Layer(2, 8);
  Cache cache{context(), {IndexedLayer(plain), plain, WindowedLayer(plain, 100)}};
  Sequence sequence = cache.NewSequence();
  Step step{{GaussianRequest(sequence, 4, random(), 1, 1)}};
};

TEST_F(BadSparse, TheUnspoiledCallsSucceed) {
  EXPECT_TRUE(MatchesItsDraw(step, TokenBudget(50)));
  Tensor positions(Array({1, 2, 3}, kCached - 1), Type::kInt32);
  EXPECT_TRUE(
      Succeeds(StepTensors(step).Call(kvs_batch_attend_positions, positions.get(), nullptr)));
}

TEST_F(BadSparse, RefusesBadBudgets) {
  for (const int64_t tokens : {int64_t{0}, int64_t{-1}, INT64_MIN}) {
    EXPECT_TRUE(Invalid(Sparse(TokenBudget(tokens)), {"budget"})) << tokens;
  }
  for (const float share : {0.0F, -0.5F, 1.001F, kInf, kNaN}) {
    EXPECT_TRUE(Invalid(Sparse(ShareBudget(share)), {"budget"})) << share;
  }
  for (const float share : {0.5F, kNaN}) {
    kvs_sparse_options both = TokenBudget(50);
    both.budget_share = share;
    EXPECT_TRUE(Invalid(Sparse(both), {"budget"})) << share;
  }
}

TEST_F(BadSparse, RefusesBadOptions) {
  EXPECT_TRUE(Invalid(Refused(kvs_batch_attend_sparse, nullptr), {"sparse|budget"}));
  EXPECT_TRUE(Invalid(Sparse(kvs_sparse_options{}), {"struct_size"}));
  kvs_sparse_options sparse = TokenBudget(50);
  sparse.flags = 2;
  EXPECT_TRUE(Invalid(Sparse(sparse), {"flags"}));
  sparse = TokenBudget(50);
  for (const int32_t rule : {-1, 2}) {
    sparse.rule = rule;
    EXPECT_TRUE(Invalid(Sparse(sparse), {"rule"}));
  }
}

TEST_F(BadSparse, RefusesALayerWithoutAnIndex) {
  step.layer = 1;
  EXPECT_TRUE(Fails(Sparse(TokenBudget(50)), KVS_FAILED_PRECONDITION, {"index"}));
  EXPECT_TRUE(Fails(Sparse(ShareBudget(1)), KVS_FAILED_PRECONDITION, {"index"}));
}

TEST_F(BadSparse, RefusesBadReportTensors) {
  using Options = kvs_sparse_options;
  const struct {
    const char* words;
    const kvs_tensor* Options::*field;
    Shape shape;
    Type type;
  } faults[] = {{"dense", &Options::dense, {2}, Type::kBool},
                {"dense", &Options::dense, {1}, Type::kF32},
                {"tokens_read", &Options::tokens_read, {1, 2}, Type::kInt32},
                {"tokens_read", &Options::tokens_read, {1, 4}, Type::kF32},
                {"sampled_share", &Options::sampled_share, {2, 4}, Type::kF32},
                {"sampled_share", &Options::sampled_share, {1, 4}, Type::kF16},
                {"positions", &Options::positions, {1, 4, 51}, Type::kInt32},
                {"positions|capacity", &Options::positions, {1, 2, 50}, Type::kInt32},
                {"positions", &Options::positions, {1, 2, 51}, Type::kF32},
                {"positions", &Options::probabilities, {1, 2, 51}, Type::kF32}};
  for (const auto& fault : faults) {
    Tensor report(fault.shape, fault.type);
    Options sparse = TokenBudget(50);
    sparse.*fault.field = report.get();
    EXPECT_TRUE(Invalid(Sparse(sparse), {fault.words}));
    EXPECT_TRUE(report.Unwritten());
  }
  Tensor positions(Shape{1, 2, 52}, Type::kInt32);
  Tensor probabilities(Shape{1, 2, 51});
  Options sparse = TokenBudget(50);
  sparse.positions = positions.get();
  sparse.probabilities = probabilities.get();
  EXPECT_TRUE(Invalid(Sparse(sparse), {"probabilities"}));
}

TEST_F(BadSparse, BothCallsKeepTheRulesOfDenseAttention) {
  const Step good = step;
  const auto expect_refusal = [&](int32_t code, const char* word) {
    EXPECT_TRUE(Fails(Sparse(TokenBudget(50)), code, {word}));
    EXPECT_TRUE(Fails(Listed(Array({std::ssize(step.requests), 1, 3})), code, {word}));
    step = good;
  };
  step.requests[0].queries.data[5] = kNaN;
  expect_refusal(KVS_INVALID_ARGUMENT, "queries");
  step.requests[0].queries = Array({1, 3, 8});
  expect_refusal(KVS_INVALID_ARGUMENT, "heads");
  step.requests[0].fresh.keys.data[5] = kInf;
  expect_refusal(KVS_INVALID_ARGUMENT, "keys");
  step.requests[0].fresh.values.data[5] = 1e6;
  expect_refusal(KVS_INVALID_ARGUMENT, "values");
  step.rules.softcap = kNaN;
  expect_refusal(KVS_INVALID_ARGUMENT, "softcap");
  step.requests.push_back(good.requests[0]);
  expect_refusal(KVS_INVALID_ARGUMENT, "sequences");
  step.requests[0].fresh = GaussianTokens(plain, 0, random());
  step.requests[0].queries = Array({1, 4, 16});
  expect_refusal(KVS_INVALID_ARGUMENT, "queries");
}

TEST_F(BadSparse, RefusesPositionsThatAreNotHeld) {
  Array positions({1, 2, 70}, 5);
  // The first of these is the new key's position, which is not cached yet.
  for (const float bad : {float{kCached}, 1e6F, -2.0F, -0x1p31F}) {
    positions.data.back() = bad;
    EXPECT_TRUE(Fails(Listed(positions), KVS_OUT_OF_RANGE, {"position"})) << bad;
  }
  // Cut to 32 bits, these would be 0.
  for (const float bad : {0x1p32F, -0x1p63F}) {
    positions.data.back() = bad;
    EXPECT_TRUE(Fails(Listed(positions, Type::kInt64), KVS_OUT_OF_RANGE, {"position"})) << bad;
  }
  step.layer = 2;
  ASSERT_GT(sequence.First(2), 0);
  const Array freed({1, 1, 1}, static_cast<float>(sequence.First(2) - 1));
  EXPECT_TRUE(Fails(Listed(freed), KVS_OUT_OF_RANGE, {"position"}));
}

TEST_F(BadSparse, RefusesBadListsAndBiases) {
  EXPECT_TRUE(Invalid(Refused(kvs_batch_attend_positions, nullptr, nullptr), {"positions"}));
  for (const Shape& shape : {Shape{1, 3, 5}, {1, 0, 5}, {1, 8, 5}, {2, 1, 5}, {1, 5}}) {
    EXPECT_TRUE(Invalid(Listed(Array(shape)), {"positions"})) << testing::PrintToString(shape);
  }
  const Array positions({1, 2, 5});
  EXPECT_TRUE(Invalid(Listed(positions, Type::kF32), {"positions"}));
  const auto biased = [&](const Array& bias, Type type = Type::kF32) {
    return Invalid(Listed(positions, Type::kInt32, Tensor(bias, type).get()), {"bias"});
  };
  EXPECT_TRUE(biased(Array({1, 2, 4})));
  EXPECT_TRUE(biased(Array({1, 1, 5})));
  EXPECT_TRUE(biased(positions, Type::kF16));
  EXPECT_TRUE(biased(Array(positions.shape, kNaN)));
  EXPECT_TRUE(biased(Array(positions.shape, kInf)));
}

}  // namespace
}  // namespace kvsift::test
