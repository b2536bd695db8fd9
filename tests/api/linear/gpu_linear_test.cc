// What the GPU's products have beyond the CPU's: tiles, grids, and ids that are checked late.
#include <gtest/gtest.h>

#include <cmath>

#include "kvsift/linear.h"
#include "kvsift/plan.h"
#include "support/context.h"
#include "support/errors.h"
#include "support/tensor.h"

namespace kvsift::test {
namespace {

using GpuLinear = GpuTest;

// Every type holds them, and f32 holds their sums exactly.
Array SmallWholeNumbers(const Shape& shape, Random& random) {
  Array array(shape);
  for (float& value : array.data) value = static_cast<float>(random.Between(-9, 9));
  return array;
}

Array ExactProduct(const Array& a, const Array& x) {
  Array y({x.rows(), a.rows()});
  for (int64_t row = 0; row < x.rows(); ++row) {
    for (int64_t i = 0; i < a.rows(); ++i)
      y.Vector(row)[i] = static_cast<float>(Dot(a.Vector(i), x.Vector(row)));
  }
  return y;
}

Array ProductIn(kvs_context* context, Type type, const Array& a, const Array& x,
                Layout x_layout = Layout::kCompact) {
  Tensor y(Shape{x.rows(), a.rows()}, Type::kF32, Layout::kPadded);
  Must(kvs_gemv(context, Tensor(a, type).get(), Tensor(x, type, x_layout).get(), 0, y.get(),
                nullptr));
  EXPECT_TRUE(y.GuardsIntact());
  return y.Read();
}

TEST_F(GpuLinear, TiledAndGeneralKernelsAreExactAroundTheirEdges) {
  auto info = Sized<kvs_device_info>();
  Must(kvs_context_get_device_info(context(), &info));
  ASSERT_EQ(info.failed_kernels & KVS_KERNELS_GEMV, 0U);
  auto options = Sized<kvs_context_options>();
  options.disabled_kernels = KVS_KERNELS_GEMV;
  const Context general = MakeContext(options);
  for (const Type type : {Type::kF16, Type::kBf16}) {
    for (const auto& [outputs, inputs, rows] :
         {std::tuple(1, 128, 1), {16, 136, 16}, {17, 1024, 3}, {33, 2312, 17}}) {
      const Array a = SmallWholeNumbers({outputs, inputs}, random());
      const Array x = SmallWholeNumbers({rows, inputs}, random());
      const Array exact = ExactProduct(a, x);
      for (const Layout layout : {Layout::kCompact, Layout::kPadded, Layout::kReversedRows})
        EXPECT_TRUE(Identical(ProductIn(context(), type, a, x, layout), exact)) << inputs;
      EXPECT_TRUE(Identical(ProductIn(general.get(), type, a, x), exact)) << inputs;
    }
  }
}

TEST_F(GpuLinear, ATiledRowDependsOnNoOther) {
  Array a = Gaussian({20, 1160}, random()).Rounded(kBfloat);
  Array x = Gaussian({19, 1160}, random()).Rounded(kBfloat);
  const Array clean = ProductIn(context(), Type::kBf16, a, x, Layout::kPadded);
  EXPECT_LE(RelativeError(clean, ExactProduct(a, x)), 1e-5);
  for (const int64_t row : {9, 18}) {
    EXPECT_TRUE(Identical(ProductIn(context(), Type::kBf16, a, x.Rows(row, row + 1)),
                          clean.Rows(row, row + 1)));
  }
  a.Vector(19)[1159] = x.Vector(2)[0] = kNaN;
  const Array spoiled = ProductIn(context(), Type::kBf16, a, x);
  for (size_t i = 0; i < clean.data.size(); ++i)
    EXPECT_TRUE(i / 20 == 2 || i % 20 == 19 ? std::isnan(spoiled.data[i])
                                            : spoiled.data[i] == clean.data[i])
        << i;
}

TEST_F(GpuLinear, MoreThan65535OutputsOrRows) {
  const Array many = SmallWholeNumbers({65'600, 2}, random());
  const Array one = SmallWholeNumbers({1, 2}, random());
  EXPECT_TRUE(Identical(ProductIn(context(), Type::kF16, many, one), ExactProduct(many, one)));
  EXPECT_TRUE(Identical(ProductIn(context(), Type::kF16, one, many), ExactProduct(one, many)));
}

// Every row of `a` is the same memory, so that it can be tall.
TEST_F(GpuLinear, MoreOutputsThanAGridHasRoomFor) {
  for (const auto& [type, outputs, inputs] :
       {std::tuple(Type::kF32, 4 * 65'536 + 1, 2048), {Type::kF16, 16 * 65'536 + 1, 128}}) {
    Tensor row(Array({1, inputs}, 1), type);
    const int64_t shape[] = {outputs, inputs};
    const int64_t strides[] = {0, 1};
    kvs_tensor a = *row.get();
    a.shape = shape;
    a.strides = strides;
    Tensor y(Shape{1, outputs});
    Must(kvs_gemv(context(), &a, row.get(), 0, y.get(), nullptr));
    EXPECT_TRUE(AllNear(y.Read(), inputs, 0));
  }
}

TEST_F(GpuLinear, OffsetsBeyond31Bits) {
  constexpr int64_t kRowBytes = (int64_t{1} << 30) + 256;
  const GpuMemory memory(2 * kRowBytes + 256);
  const Array rows = SmallWholeNumbers({3, 128}, random());
  Tensor compact(rows, Type::kF16);
  for (int64_t row = 0; row < 3; ++row) {
    Must(kvs_copy_to_device(context(), &compact.bytes()[256 * row], 256,
                            static_cast<uint8_t*>(memory.data()) + row * kRowBytes, nullptr));
  }
  const int64_t strides[] = {kRowBytes / 2, 1};
  kvs_tensor spread = *compact.get();
  spread.data = memory.data();
  spread.strides = strides;
  Tensor wide(rows);
  for (const kvs_tensor* a : {&spread, wide.get()}) {
    Tensor y(Shape{3, 3});
    Must(kvs_gemv(context(), a, &spread, 0, y.get(), nullptr));
    EXPECT_TRUE(Identical(y.Read(), ExactProduct(rows, rows)));
  }
}

TEST_F(GpuLinear, ARowWithABadIdIsReportedAndLeftAlone) {
  Tensor a(Array({2, 4}, 1));
  Tensor b(Array({5, 2}, 1));
  const kvs_adapter adapter{sizeof(kvs_adapter), a.get(), b.get(), 2};
  // The longer list does not fit a launch's arguments.
  for (const int64_t count : {2, 200}) {
    std::vector<const kvs_adapter*> slots(count);
    slots.back() = &adapter;
    for (const int64_t bad : {int64_t{-2}, int64_t{0}, count, (int64_t{1} << 32) + count - 1}) {
      Tensor y(Array({3, 5}, 1));
      Must(kvs_lora(context(), slots.data(), count,
                    Tensor({3}, {count - 1, bad, count - 1}, Type::kInt64).get(),
                    Tensor(Array({3, 4}, 1)).get(), y.get(), nullptr));
      EXPECT_TRUE(Invalid(Status(), {"names no adapter"})) << bad;
      EXPECT_EQ(y.Read().data, ConstantRows({9, 1, 9}, 5).data) << bad;
    }
  }
}

}  // namespace
}  // namespace kvsift::test
