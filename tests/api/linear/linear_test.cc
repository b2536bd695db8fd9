// Matrix-vector products and adapters, against float64.
#include "kvsift/linear.h"

#include <gtest/gtest.h>

#include <cmath>
#include <deque>
#include <vector>

#include "support/context.h"
#include "support/errors.h"
#include "support/vast_tensor.h"

namespace kvsift::test {
namespace {

KVSIFT_KERNEL_SUITE(Gemv);
KVSIFT_KERNEL_SUITE(Lora);
using BadLinear = ContextTest;

constexpr Type kWeightTypes[] = {Type::kF32, Type::kF16, Type::kBf16};

// y + scale * A x, for each row.
Array ReferenceProduct(const Array& a, const Array& x, Array y, double scale = 1) {
  for (int64_t row = 0; row < x.rows(); ++row) {
    for (int64_t i = 0; i < a.rows(); ++i) {
      y.Vector(row)[i] += static_cast<float>(scale * Dot(a.Vector(i), x.Vector(row)));
    }
  }
  return y;
}

Array Product(kvs_context* context, const Array& a, const Array& x, Type weights = Type::kF32) {
  Tensor y(Shape{x.rows(), a.rows()});
  Must(kvs_gemv(context, Tensor(a, weights).get(), Tensor(x).get(), 0, y.get(), nullptr));
  return y.Read();
}

struct GemvCase {
  int64_t outputs;
  int64_t inputs;
  int64_t rows = 1;
  Type weights = Type::kF32;
  Type vectors = Type::kF32;
  Layout layout = Layout::kCompact;
};

void CheckGemv(kvs_context* context, const GemvCase& spec, Random& random) {
  SCOPED_TRACE(testing::Message() << spec.outputs << " x " << spec.inputs << ", " << spec.rows
                                  << " rows, weight type " << static_cast<int>(spec.weights));
  Tensor a(Gaussian({spec.outputs, spec.inputs}, random), spec.weights, spec.layout);
  Tensor x(Gaussian({spec.rows, spec.inputs}, random), spec.vectors, spec.layout);
  const Shape shape = {spec.rows, spec.outputs};
  Tensor written(shape, spec.vectors, spec.layout);
  Tensor added(Gaussian(shape, random), spec.vectors, spec.layout);
  const Array weights = a.Read();
  const Array sum = ReferenceProduct(weights, x.Read(), added.Read());
  Must(kvs_gemv(context, a.get(), x.get(), 0, written.get(), nullptr));
  Must(kvs_gemv(context, a.get(), x.get(), KVS_GEMV_ACCUMULATE, added.get(), nullptr));
  const double tolerance = 1e-5 + RoundingError(spec.vectors);
  EXPECT_LE(RelativeError(written.Read(), ReferenceProduct(weights, x.Read(), Array(shape))),
            tolerance);
  EXPECT_LE(RelativeError(added.Read(), sum), tolerance);
  EXPECT_TRUE(written.GuardsIntact() && added.GuardsIntact());
}

TEST_P(Gemv, EveryShortWidth) {
  for (const Type weights : kWeightTypes) {
    for (int64_t inputs = 0; inputs <= 70; ++inputs) {
      CheckGemv(context(), {3 + inputs, inputs, 1 + inputs % 5, weights}, random());
    }
  }
}

TEST_P(Gemv, ShapesAroundPanelsAndSpans) {
  for (const int64_t outputs : {0, 1, 2, 199, 200, 201, 1777}) {
    for (const int64_t inputs : {3, 40}) CheckGemv(context(), {outputs, inputs, 3}, random());
  }
  for (const int64_t inputs : {4095, 4096, 4097, 8203}) {
    CheckGemv(context(), {9, inputs, 2, Type::kF16}, random());
  }
  for (const int64_t rows : {0, 2, 4, 7, 15, 16, 17, 50}) {
    CheckGemv(context(), {210, 65, rows, Type::kBf16}, random());
  }
}

TEST_P(Gemv, EveryTypeAndStride) {
  for (const Type weights : kWeightTypes) {
    for (const Type vectors : kWeightTypes) {
      for (const Layout layout : {Layout::kPadded, Layout::kReversedRows}) {
        CheckGemv(context(), {37, 101, 5, weights, vectors, layout}, random());
      }
    }
  }
}

TEST_P(Gemv, ReadsATransposedMatrix) {
  for (const Type weights : kWeightTypes) {
    for (const Shape& shape : {Shape{2, 3}, Shape{37, 8}, Shape{451, 101}, Shape{9, 4099}}) {
      const Array x = Gaussian({18, shape[1]}, random());
      Tensor a(Gaussian(shape, random()), weights, Layout::kTransposed);
      Tensor y(Shape{18, shape[0]});
      Must(kvs_gemv(context(), a.get(), Tensor(x).get(), 0, y.get(), nullptr));
      EXPECT_LE(RelativeError(y.Read(), ReferenceProduct(a.Read(), x, Array({18, shape[0]}))),
                1e-5);
      EXPECT_TRUE(y.GuardsIntact());
    }
  }
}

TEST_P(Gemv, OneAxisIsOneRow) {
  const Array a = Gaussian({21, 33}, random());
  const Array x = Gaussian({1, 33}, random());
  Array vector = x;
  vector.shape = {33};
  Tensor y(Shape{21});
  Must(kvs_gemv(context(), Tensor(a).get(), Tensor(vector).get(), 0, y.get(), nullptr));
  EXPECT_EQ(y.Read().data, Product(context(), a, x).data);
}

TEST_P(Gemv, BitsDependOnNeitherThreadsNorOtherRows) {
  for (const int64_t inputs : {3, 1001}) {
    const Array a = Gaussian({450, inputs}, random());
    const Array x = Gaussian({21, inputs}, random());
    const Array together = Product(MakeContext(5, GetParam().c_str()).get(), a, x);
    const Context serial = MakeContext(1, GetParam().c_str());
    for (const int64_t row : {0, 7, 20}) {
      EXPECT_TRUE(
          Identical(Product(serial.get(), a, x.Rows(row, row + 1)), together.Rows(row, row + 1)));
    }
  }
}

TEST_P(Gemv, InfinityAndNanStayInTheirRows) {
  for (const Type weights : kWeightTypes) {
    for (int64_t column = 0; column < 19; ++column) {
      Array a({3, 19}, 1);
      a.Vector(0)[column] = -kInf;
      a.Vector(2)[column] = kNaN;
      Array x({2, 19}, 1);
      x.Vector(1)[column] = kInf;
      const Array y = Product(context(), a, x, weights);
      EXPECT_EQ(y.data[0], -kInf);
      EXPECT_EQ(y.data[1], 19);
      EXPECT_TRUE(std::isnan(y.data[2]));
      EXPECT_EQ(y.data[4], kInf);
    }
  }
}

TEST_P(Gemv, HalfOutputOverflowsToInfinityAndKeepsNan) {
  Array a({9, 1});
  a.data = {65519, 65520, -1e9F, kNaN, 1, 1, 1, 1, kInf};
  Tensor y(Shape{9}, Type::kF16);
  Must(kvs_gemv(context(), Tensor(a).get(), Tensor(Array({1}, 1)).get(), 0, y.get(), nullptr));
  const auto bits = [&](int i) { return y.bytes()[2 * size_t(i)] | y.bytes()[2 * i + 1] << 8; };
  EXPECT_EQ(bits(0), 0x7BFF);
  EXPECT_EQ(bits(1), 0x7C00);
  EXPECT_EQ(bits(2), 0xFC00);
  EXPECT_GT(bits(3) & 0x7FFF, 0x7C00);
  EXPECT_EQ(bits(4), 0x3C00);
  EXPECT_EQ(bits(8), 0x7C00);
}

TEST_P(Gemv, OffsetsBeyond32Bits) {
  constexpr int64_t kStride = (int64_t{1} << 31) + 24;
  VastTensor a({3, 40}, kStride, Type::kF16);
  VastTensor x({3, 40}, kStride, Type::kBf16);
  VastTensor y({3, 3}, kStride, Type::kF16);
  a.Write(2, Array({40}, 7));
  x.Write(2, Array({40}, 1));
  Must(kvs_gemv(context(), a.get(), x.get(), 0, y.get(), nullptr));
  EXPECT_EQ(y.Read(2, {3}).data, (std::vector<float>{0, 0, 280}));
  EXPECT_TRUE(AllNear(y.Read(0, {3}), 0, 0));
}

struct TestAdapter {
  TestAdapter(const Array& down, const Array& up, double alpha, Type type = Type::kF32)
      : a(down, type, Layout::kPadded),
        b(up, type),
        fields{sizeof(kvs_adapter), a.get(), b.get(), alpha} {}

  Array Apply(const Array& x, const Array& y) const {
    const Array down = a.Read();
    const Array inner = ReferenceProduct(down, x, Array({x.rows(), down.rows()}));
    return ReferenceProduct(b.Read(), inner, y, fields.alpha / static_cast<double>(down.rows()));
  }

  kvs_error* AddTo(kvs_context* context, const kvs_tensor* x, const kvs_tensor* y) const {
    const kvs_adapter* only = &fields;
    return kvs_lora(context, &only, 1, nullptr, x, y, nullptr);
  }

  Tensor a;
  Tensor b;
  kvs_adapter fields;
};

TEST_P(Lora, ScalesByAlphaOverRank) {
  for (const int64_t rank : {1, 7, 8, 32, 512}) {
    const TestAdapter adapter(Array({rank, 4}, 1), Array({5, rank}, 1), 16);
    Tensor y(Array({5}, 3));
    Must(adapter.AddTo(context(), Tensor(Array({4}, 1)).get(), y.get()));
    EXPECT_TRUE(AllNear(y.Read(), 3 + 64, 1e-5)) << "rank " << rank;
  }
}

TEST_P(Lora, EveryKindOfRankAndType) {
  for (const int64_t rank : {1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 64, 201, 512}) {
    const Type vectors = kWeightTypes[rank / 3 % 3];
    const TestAdapter adapter(Gaussian({rank, 75}, random()), Gaussian({230, rank}, random()), -1.5,
                              kWeightTypes[rank % 3]);
    Tensor x(Gaussian({1 + rank % 4, 75}, random()), vectors, Layout::kReversedRows);
    Tensor y(Gaussian({1 + rank % 4, 230}, random()), vectors, Layout::kPadded);
    const Array expected = adapter.Apply(x.Read(), y.Read());
    Must(adapter.AddTo(context(), x.get(), y.get()));
    EXPECT_LE(RelativeError(y.Read(), expected), 1e-5 + RoundingError(vectors)) << "rank " << rank;
    EXPECT_TRUE(y.GuardsIntact());
  }
}

TEST_P(Lora, ReadsTransposedMatrices) {
  for (const int64_t rank : {3, 16}) {
    const Array down = Gaussian({rank, 75}, random());
    const Array up = Gaussian({230, rank}, random());
    Tensor a(down, Type::kF32, Layout::kTransposed);
    Tensor b(up, Type::kF32, Layout::kTransposed);
    TestAdapter adapter(down, up, -1.5);
    adapter.fields.a = a.get();
    adapter.fields.b = b.get();
    Tensor x(Gaussian({3, 75}, random()));
    Tensor y(Gaussian({3, 230}, random()));
    const Array expected = adapter.Apply(x.Read(), y.Read());
    Must(adapter.AddTo(context(), x.get(), y.get()));
    EXPECT_LE(RelativeError(y.Read(), expected), 1e-5) << "rank " << rank;
  }
}

TEST_P(Lora, EachRowNamesItsAdapterOrNone) {
  constexpr int64_t kRows = 90;
  std::deque<TestAdapter> adapters;
  std::vector<const kvs_adapter*> slots;
  for (const int64_t rank : {16, 3, 40}) {
    adapters.emplace_back(Gaussian({rank, 300}, random()), Gaussian({260, rank}, random()),
                          rank + 5, kWeightTypes[slots.size()]);
    slots.push_back(&adapters.back().fields);
  }
  slots.push_back(nullptr);
  std::vector<int64_t> ids(kRows);
  for (int64_t& id : ids) id = random().Between(KVS_NO_ADAPTER, 2);
  const Array x = Gaussian({kRows, 300}, random());
  const Array before = Gaussian({kRows, 260}, random());
  const Context serial = MakeContext(1, GetParam().c_str());
  for (const Type id_type : {Type::kInt32, Type::kInt64}) {
    Tensor y(before);
    Must(kvs_lora(context(), slots.data(), 4, Tensor({kRows}, ids, id_type).get(), Tensor(x).get(),
                  y.get(), nullptr));
    const Array after = y.Read();
    for (int64_t row = 0; row < kRows; ++row) {
      Tensor alone(before.Rows(row, row + 1));
      if (ids[row] != KVS_NO_ADAPTER) {
        const TestAdapter& adapter = adapters[ids[row]];
        const Array expected = adapter.Apply(x.Rows(row, row + 1), alone.Read());
        Must(adapter.AddTo(serial.get(), Tensor(x.Rows(row, row + 1)).get(), alone.get()));
        EXPECT_LE(RelativeError(alone.Read(), expected), 1e-5);
      }
      EXPECT_TRUE(Identical(after.Rows(row, row + 1), alone.Read())) << "row " << row;
    }
  }
}

TEST_P(Lora, EmptyBatchesAndNoAdaptersAreValid) {
  const TestAdapter adapter(Array({2, 4}), Array({5, 2}), 1);
  EXPECT_TRUE(
      Succeeds(adapter.AddTo(context(), Tensor(Shape{0, 4}).get(), Tensor(Shape{0, 5}).get())));
  Tensor y(Shape{2, 5});
  Must(kvs_lora(context(), nullptr, 0, Tensor({2}, {-1, -1}, Type::kInt32).get(),
                Tensor(Shape{2, 4}).get(), y.get(), nullptr));
  EXPECT_TRUE(y.Unwritten());
}

TEST_P(Lora, OffsetsBeyond32Bits) {
  constexpr int64_t kStride = (int64_t{1} << 31) + 24;
  VastTensor a({3, 20}, kStride, Type::kF16);
  VastTensor b({3, 3}, kStride, Type::kF16);
  a.Write(2, Array({20}, 1));
  b.Write(2, Array({3}, 2));
  const kvs_adapter adapter{sizeof(kvs_adapter), a.get(), b.get(), 6};
  const kvs_adapter* only = &adapter;
  Tensor y(Array({3}, 1));
  Must(kvs_lora(context(), &only, 1, nullptr, Tensor(Array({20}, 1)).get(), y.get(), nullptr));
  EXPECT_EQ(y.Read().data, (std::vector<float>{1, 1, 81}));
}

TEST_F(BadLinear, Gemv) {
  Tensor a(Array({4, 4}));
  Tensor x(Array({2, 4}));
  Tensor y(Shape{2, 4});
  const auto call = [&](const kvs_tensor* matrix, const kvs_tensor* in, const kvs_tensor* out) {
    return kvs_gemv(context(), matrix, in, 0, out, nullptr);
  };
  EXPECT_TRUE(Invalid(kvs_gemv(nullptr, a.get(), x.get(), 0, y.get(), nullptr), {"context"}));
  EXPECT_TRUE(Invalid(kvs_gemv(context(), a.get(), x.get(), 2, y.get(), nullptr), {"flags"}));
  EXPECT_TRUE(Invalid(call(nullptr, x.get(), y.get()), {"a is null"}));
  EXPECT_TRUE(Invalid(call(a.get(), nullptr, y.get()), {"x is null"}));
  EXPECT_TRUE(Invalid(call(a.get(), x.get(), nullptr), {"y is null"}));
  EXPECT_TRUE(Invalid(call(Tensor(Shape{4}).get(), x.get(), y.get()), {"a has shape [4]"}));
  EXPECT_TRUE(Invalid(call(a.get(), Tensor(Shape{2, 5}).get(), y.get()), {"x has shape [2, 5]"}));
  EXPECT_TRUE(Invalid(call(a.get(), Tensor(Shape{3, 4}).get(), y.get()), {"y has shape [2, 4]"}));
  EXPECT_TRUE(Invalid(call(a.get(), Tensor(Shape{4}).get(), y.get()), {"y has shape [2, 4]"}));
  EXPECT_TRUE(
      Invalid(call(Tensor(Shape{4, 4}, Type::kFp8).get(), x.get(), y.get()), {"a has type"}));
  int64_t neither_adjacent[] = {0, 2};
  kvs_tensor scattered = *a.get();
  scattered.strides = neither_adjacent;
  EXPECT_TRUE(Invalid(call(&scattered, x.get(), y.get()), {"a has stride"}));
  EXPECT_TRUE(Invalid(call(a.get(), y.get(), y.get()), {"y overlaps x"}));
  kvs_tensor inside_a = *y.get();
  inside_a.data = a.get()->data;
  EXPECT_TRUE(Invalid(call(a.get(), x.get(), &inside_a), {"y overlaps a"}));
  EXPECT_TRUE(y.Unwritten());
}

TEST_F(BadLinear, Adapters) {
  Tensor x(Array({2, 4}));
  Tensor y(Shape{2, 5});
  const auto with = [&](const Shape& a, const Shape& b, double alpha = 1) {
    return TestAdapter(Array(a), Array(b), alpha).AddTo(context(), x.get(), y.get());
  };
  EXPECT_TRUE(Invalid(with({0, 4}, {5, 0}), {"adapters[0]", "rank", "is 0"}));
  EXPECT_TRUE(Invalid(with({513, 4}, {5, 513}), {"rank", "513", "512"}));
  EXPECT_TRUE(Invalid(with({2, 3}, {5, 2}), {"a has shape [2, 3]"}));
  EXPECT_TRUE(Invalid(with({2, 4}, {5, 3}), {"b has shape [5, 3]"}));
  EXPECT_TRUE(Invalid(with({2, 4}, {6, 2}), {"b has shape [6, 2]"}));
  for (const double alpha : {double{kNaN}, double{kInf}, 1e300}) {
    EXPECT_TRUE(Invalid(with({2, 4}, {5, 2}, alpha), {"alpha"}));
  }
  TestAdapter adapter(Array({2, 4}), Array({5, 2}), 1);
  adapter.b.get()->data = y.get()->data;
  EXPECT_TRUE(Invalid(adapter.AddTo(context(), x.get(), y.get()), {"y overlaps b"}));
  adapter.fields.b = nullptr;
  EXPECT_TRUE(Invalid(adapter.AddTo(context(), x.get(), y.get()), {"b is null"}));
  adapter.fields.a = nullptr;
  EXPECT_TRUE(Invalid(adapter.AddTo(context(), x.get(), y.get()), {"a is null"}));
  adapter.fields.struct_size = 0;
  EXPECT_TRUE(Invalid(adapter.AddTo(context(), x.get(), y.get()), {"struct_size"}));
  EXPECT_TRUE(y.Unwritten());
}

TEST_F(BadLinear, Ids) {
  const TestAdapter adapter(Array({2, 4}, 1), Array({5, 2}, 1), 1);
  const kvs_adapter* slots[] = {&adapter.fields, nullptr};
  Tensor x(Array({2, 4}, 1));
  Tensor y(Array({2, 5}));
  const auto call = [&](const kvs_adapter* const* adapters, int64_t count, const kvs_tensor* ids) {
    return kvs_lora(context(), adapters, count, ids, x.get(), y.get(), nullptr);
  };
  for (const int64_t id : {int64_t{-2}, int64_t{1}, int64_t{2}, int64_t{1} << 32}) {
    EXPECT_TRUE(Fails(call(slots, 2, Tensor({2}, {0, id}, Type::kInt64).get()), KVS_OUT_OF_RANGE,
                      {"ids[1]", std::to_string(id)}));
  }
  EXPECT_TRUE(Invalid(call(slots, 2, Tensor({3}, {0, 0, 0}, Type::kInt32).get()), {"ids", "[3]"}));
  EXPECT_TRUE(Invalid(call(slots, 2, Tensor(Array({2})).get()), {"ids", "f32"}));
  EXPECT_TRUE(Invalid(call(slots, 2, nullptr), {"ids is null"}));
  EXPECT_TRUE(Invalid(call(slots + 1, 1, nullptr), {"adapters[0] is null"}));
  EXPECT_TRUE(Invalid(call(nullptr, 1, nullptr), {"adapters is null"}));
  EXPECT_TRUE(Invalid(call(slots, -1, nullptr), {"count"}));
  EXPECT_TRUE(Invalid(call(slots, 65537, nullptr), {"count", "65536"}));
  EXPECT_TRUE(AllNear(y.Read(), 0, 0));
}

}  // namespace
}  // namespace kvsift::test
