// Kinds of fault that have shipped in other attention libraries, over the caller's memory. Unless
// stated: one head of size 64, and zero queries and keys, which weigh all visible tokens alike.
#include <gtest/gtest.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "support/errors.h"
#include "support/placed_call.h"
#include "support/sparse.h"
#include "support/vast_tensor.h"

namespace kvsift::test {
namespace {

KVSIFT_KERNEL_SUITE(KeysEdgeCases);

constexpr int64_t kChannels = 64;
constexpr int64_t kBeyond32Bits = (int64_t{1} << 32) + 4096;

kvs_keys KeysOf(const kvs_tensor* keys, const kvs_tensor* values) {
  auto fields = Sized<kvs_keys>();
  fields.keys = keys;
  fields.values = values;
  return fields;
}

Array AttendWithZeros(kvs_context* context, int64_t rows, const kvs_keys& keys,
                      const kvs_attend_options& options = Sized<kvs_attend_options>()) {
  const Array queries({rows, 1, kChannels});
  Tensor output(queries.shape);
  Must(kvs_attention(context, Tensor(queries).get(), nullptr, &keys, &options, output.get(),
                     nullptr));
  return output.Read();
}

testing::AssertionResult HasRows(const Array& output, const std::vector<float>& rows) {
  return Matches({output, {}}, {ConstantRows(rows, kChannels), {}}, 1e-5);
}

TEST_P(KeysEdgeCases, CausalMaskAndWindowGiveTheMeansWorkedByHand) {
  for (const uint64_t flags : {0, int{KVS_ATTEND_NAIVE}}) {
    auto options = Sized<kvs_attend_options>();
    options.flags = flags;
    const auto attend = [&](int64_t rows, const Array& values) {
      Tensor keys(Array(values.shape), Type::kF16);
      return AttendWithZeros(context(), rows, KeysOf(keys.get(), Tensor(values, Type::kF16).get()),
                             options);
    };
    EXPECT_TRUE(HasRows(attend(5, ConstantRows({1, 3}, kChannels)), {0, 0, 0, 1, 2}));
    EXPECT_TRUE(HasRows(attend(2, CountingRows(5, kChannels)), {1.5, 2}));
    options.window = 128;
    for (const int64_t rows : {1, 37, 200}) {
      EXPECT_TRUE(
          HasRows(attend(rows, CountingRows(200, kChannels)).Rows(rows - 1, rows), {135.5}));
    }
    options.window = 0;
    options.chunk = 50;
    EXPECT_TRUE(HasRows(attend(3, CountingRows(102, kChannels)), {74.5, 100, 100.5}));
    options.splits = 64;
    EXPECT_TRUE(HasRows(attend(1, ConstantRows({7}, kChannels)), {7}));
  }
}

// With a query of ones and the default scale of 1/8, the keys score 100 and 200.
TEST_P(KeysEdgeCases, SoftcapAppliesOnEveryPath) {
  Tensor keys(ConstantRows({12.5, 25}, kChannels));
  Tensor values(ConstantRows({0, 1}, kChannels));
  const kvs_keys fields = KeysOf(keys.get(), values.get());
  auto options = Sized<kvs_attend_options>();
  options.softcap = 50;
  for (const int flag : {0, int{KVS_ATTEND_NAIVE}, int{KVS_ATTEND_DETERMINISTIC}}) {
    options.flags = flag | KVS_ATTEND_NOT_CAUSAL;
    for (const int64_t rows : {1, 40}) {
      Tensor output(Shape{rows, 1, kChannels});
      Must(kvs_attention(context(), Tensor(Array({rows, 1, kChannels}, 1)).get(), nullptr, &fields,
                         &options, output.get(), nullptr));
      EXPECT_TRUE(AllNear(output.Read(), 0.854, 5e-4));
    }
  }
}

// A stride of 0 repeats one token.
TEST_P(KeysEdgeCases, LongSumsDoNotOverflow) {
  Tensor token(Array({1, 1, kChannels}, 100), Type::kF16);
  const int64_t shape[] = {131072, 1, kChannels};
  const int64_t strides[] = {0, 0, 1};
  token.get()->shape = shape;
  token.get()->strides = strides;
  auto options = Sized<kvs_attend_options>();
  options.splits = 1;
  EXPECT_TRUE(HasRows(AttendWithZeros(context(), 1, KeysOf(token.get(), nullptr), options), {100}));
}

TEST_P(KeysEdgeCases, PageOffsetsBeyond32Bits) {
  VastTensor pool({4133, 16, 1, kChannels}, 1'039'680, Type::kF16);
  Tensor lengths({1}, {1}, Type::kInt32);
  for (const int64_t page : {2066, 4132}) {
    const auto value = static_cast<float>(page % 100);
    pool.Write(page, ConstantRows({value}, kChannels));
    Tensor table({1, 1}, {page}, Type::kInt32);
    kvs_keys keys = KeysOf(pool.get(), pool.get());
    keys.lengths = lengths.get();
    keys.page_table = table.get();
    EXPECT_TRUE(HasRows(AttendWithZeros(context(), 1, keys), {value}));
  }
}

TEST_P(KeysEdgeCases, SealedPageOffsetsBeyond32Bits) {
  PlacedCall call(context(),
                  {{.source = Source::kMixed, .format = "fib4", .index = "fib1"}, {{1, 200}}});
  const auto attend = [&] {
    Must(call.Attend());
    std::vector<Attended> results = call.Results();
    Must(call.AttendSparse(TokenBudget(30)));
    results.push_back(call.Results()[0]);
    return results;
  };
  const std::vector<Attended> near = attend();
  const int64_t bytes = call.keys.sealed->shape[1];
  VastTensor sealed({2, bytes}, kBeyond32Bits, Type::kBytes);
  const auto* table = static_cast<const int32_t*>(call.keys.page_table->data);
  for (const int64_t page : {0, 1}) {
    ASSERT_EQ(table[1 + page], KVS_SEALED_PAGE + page);
    std::copy_n(static_cast<const uint8_t*>(call.keys.sealed->data) + page * bytes, bytes,
                static_cast<uint8_t*>(sealed.get()->data) + page * kBeyond32Bits);
  }
  call.keys.sealed = sealed.get();
  EXPECT_TRUE(Identical(attend(), near));
}

// Each row of the queries, the keys, the mask and the output lies 2^32 elements past the last.
TEST_P(KeysEdgeCases, StridesBeyond32Bits) {
  const Array queries = Gaussian({2, 1, kChannels}, random());
  const Array keys = Gaussian({2, 1, kChannels}, random()).Rounded(kHalf);
  const Array bias = Gaussian({2, 1, 2}, random()).Rounded(kHalf);
  VastTensor far_queries(queries.shape, kBeyond32Bits, Type::kF32);
  VastTensor far_keys(keys.shape, kBeyond32Bits, Type::kF16);
  VastTensor far_mask({2, 2}, kBeyond32Bits, Type::kF16);
  VastTensor output(queries.shape, kBeyond32Bits, Type::kF32);
  for (const int64_t row : {0, 1}) {
    far_queries.Write(row, queries.Rows(row, row + 1));
    far_keys.Write(row, keys.Rows(row, row + 1));
    far_mask.Write(row, bias.Rows(row, row + 1));
  }
  const kvs_keys fields = KeysOf(far_keys.get(), nullptr);
  auto options = Sized<kvs_attend_options>();
  options.mask = far_mask.get();
  Must(kvs_attention(context(), far_queries.get(), nullptr, &fields, &options, output.get(),
                     nullptr));
  Array result = output.Read(0, {1, 1, kChannels});
  result.Extend(output.Read(1, {1, 1, kChannels}));
  EXPECT_LE(RelativeError(result, ReferenceAttention(queries, {keys, keys}, {}, &bias).output),
            2e-3);
}

TEST_P(KeysEdgeCases, RowOffsetsBeyond32Bits) {
  VastTensor rows({kBeyond32Bits + 2, 1, 1}, 1, Type::kF16);
  rows.Write(kBeyond32Bits, ConstantRows({6, 8}, 1));
  Tensor offsets({2}, {kBeyond32Bits, kBeyond32Bits + 2}, Type::kInt64);
  kvs_keys keys = KeysOf(rows.get(), nullptr);
  Tensor queries(Array({1, 1, 1}));
  Tensor output(Shape{1, 1, 1});
  const auto attend = [&] {
    return kvs_attention(context(), queries.get(), nullptr, &keys, nullptr, output.get(), nullptr);
  };
  EXPECT_TRUE(Invalid(attend(), {"keys", "at most 2147483647"}));
  keys.offsets = offsets.get();
  Must(attend());
  EXPECT_TRUE(AllNear(output.Read(), 7, 1e-5));
}

TEST_P(KeysEdgeCases, HugeBatchesWriteEveryRowHeavy) {
  for (const auto& [count, heads] : {std::pair<int64_t, int64_t>{65537, 1}, {1025, 64}}) {
    Array values({count, 1, heads, 4});
    for (int64_t i = 0; i < count; ++i) {
      std::fill_n(&values.data[i * heads * 4], heads * 4, static_cast<float>(i % 251));
    }
    Tensor zeros{Array(values.shape)};
    Tensor stored(values);
    Tensor output(values.shape);
    const kvs_keys keys = KeysOf(zeros.get(), stored.get());
    Must(kvs_attention(context(), zeros.get(), nullptr, &keys, nullptr, output.get(), nullptr));
    EXPECT_TRUE(Identical(output.Read(), values)) << count;
  }
}

// Reading any of the first 1,024 tokens would fault.
TEST_P(KeysEdgeCases, HiddenTilesAreNotRead) {
  VastTensor tokens({1280, 1, kChannels}, kChannels, Type::kF32);
  for (int64_t token = 1024; token < 1280; ++token)
    tokens.Write(token, ConstantRows({7}, kChannels));
  tokens.Forbid(0, 1024);
  Array shown({1280}, 1);
  Array added({1280});
  std::fill_n(shown.data.begin(), 1030, 0);
  std::fill_n(added.data.begin(), 1030, -kInf);
  Tensor bool_mask(shown, Type::kBool);
  Tensor added_mask(added);
  Tensor ranges({1, 2}, {1030, 1280}, Type::kInt32);
  std::vector<kvs_attend_options> hiding(5, Sized<kvs_attend_options>());
  hiding[0].window = 150;
  hiding[1].chunk = 512;
  hiding[2].key_ranges = ranges.get();
  hiding[3].mask = bool_mask.get();
  hiding[4].mask = added_mask.get();
  for (const kvs_attend_options& options : hiding) {
    for (const int64_t rows : {1, 100}) {
      EXPECT_TRUE(AllNear(AttendWithZeros(context(), rows, KeysOf(tokens.get(), nullptr), options),
                          7, 1e-4));
    }
  }
}

// Frameworks write "hidden" as the type's least number, which is finite.
TEST_P(KeysEdgeCases, HugeMaskValuesStayFinite) {
  Tensor keys(Array({130, 1, kChannels}));
  Tensor values(CountingRows(130, kChannels));
  Array terms({130}, -std::numeric_limits<float>::max());
  terms.data[100] = terms.data[102] = 0;
  Tensor mask(terms);
  auto options = Sized<kvs_attend_options>();
  options.mask = mask.get();
  for (const int flag : {0, int{KVS_ATTEND_NAIVE}}) {
    options.flags = flag;
    for (const int64_t rows : {1, 20}) {
      EXPECT_TRUE(AllNear(
          AttendWithZeros(context(), rows, KeysOf(keys.get(), values.get()), options), 101, 1e-3));
    }
  }
}

}  // namespace
}  // namespace kvsift::test
