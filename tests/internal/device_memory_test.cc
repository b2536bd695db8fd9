// The cache and the operations, over memory that the host cannot touch.
#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "core/random.h"
#include "cpu/runtime/cpu_backend.h"
#include "fenced_backend.h"
#include "ops/attention/attend.h"
#include "ops/cache_ops.h"
#include "ops/deepseek/entries.h"
#include "ops/index_ops.h"

namespace kvs::test {
namespace {

constexpr int64_t kHeads = 2;
constexpr int64_t kDim = 64;

#define ASSERT_OK(expression) ASSERT_EQ((expression), OkStatus())

class DeviceMemory : public testing::Test {
 protected:
  // [rows, kHeads, width] Gaussian floats.
  Tensor Gaussian(int64_t rows, int64_t width = kDim) {
    std::vector<float> values(rows * kHeads * width);
    for (float& value : values) value = static_cast<float>(random_.Gaussian());
    const auto bytes = static_cast<int64_t>(values.size() * sizeof(float));
    auto& buffer = buffers_.emplace_back(*fenced_->Allocate(bytes));
    buffer->Upload(0, values.data(), bytes);
    return {"tensor", buffer->data(),        Type::kF32,
            3,        {rows, kHeads, width}, {kHeads * width * 4, width * 4, 4}};
  }

  std::vector<float> Download(const Tensor& tensor) {
    std::vector<float> values(tensor.elements());
    fenced_->Open([&] { std::memcpy(values.data(), tensor.data, values.size() * sizeof(float)); });
    return values;
  }

  static std::shared_ptr<Cache> MakeCache(std::shared_ptr<Backend> backend) {
    LayerSpec layer;
    layer.heads = kHeads;
    layer.key_dim = layer.value_dim = kDim;
    layer.keys = layer.values = *Format::Parse("fib4", "");
    layer.index = *Format::Parse("fib1", "");
    return *Cache::Make(std::move(backend), std::vector(2, layer), {.max_tokens = 4096});
  }

  // Appends, forks, cuts into a sealed page, attends in both ways, reads and scans.
  static void Exercise(const std::shared_ptr<Backend>& backend, const std::vector<Tensor>& inputs,
                       const std::vector<Tensor>& outputs) {
    const auto cache = MakeCache(backend);
    Sequence parent(cache);
    const auto child = std::make_shared<Sequence>(cache);
    Sequence* const parents[] = {&parent};
    Sequence* const children[] = {child.get()};
    ASSERT_OK(AppendTokens(parents, nullptr, 0, inputs[0], inputs[1], nullptr));
    ASSERT_OK(parent.ForkInto(*child));
    ASSERT_OK(child->Truncate(700));
    const int64_t more = 3;
    ASSERT_OK(Reserve(children, &more, {}).status());
    SparseArgs sparse;
    sparse.budget_tokens = 100;
    sparse.always = true;
    for (const int sampled : {0, 1}) {
      AttendCall call;
      call.batch = children;
      call.args.queries = call.keys = call.values = inputs[2];
      call.args.output = outputs[sampled];
      if (sampled != 0) call.args.sparse = &sparse;
      ASSERT_OK(Attend(call, nullptr));
    }
    ASSERT_OK(ReadTokens(*child, 0, 600, outputs[2], outputs[3], nullptr));
    const Index index(child, child->chains()[0], 0);
    ASSERT_OK(
        ScoreIndex(index, *PrepareQueries(index, inputs[2], false, nullptr), outputs[4], nullptr));
  }

  std::vector<Tensor> Outputs() {
    return {Gaussian(3), Gaussian(3), Gaussian(106), Gaussian(106), Gaussian(3, 706)};
  }

  std::shared_ptr<FencedBackend> fenced_ = std::make_shared<FencedBackend>();
  std::vector<std::unique_ptr<DeviceBuffer>> buffers_;
  Random random_{1};
};

TEST_F(DeviceMemory, TheFenceStopsTheHost) {
  const Tensor tensor = Gaussian(1);
  EXPECT_DEATH(*static_cast<volatile uint8_t*>(tensor.data) = 0, "");
}

TEST_F(DeviceMemory, GivesTheSameBitsAsHostMemoryEvenWhenUnusedSlotsAreNaN) {
  const std::vector inputs{Gaussian(1000), Gaussian(1000), Gaussian(3)};
  const std::vector<Tensor> fenced = Outputs();
  const std::vector<Tensor> plain = Outputs();
  Exercise(fenced_, inputs, fenced);
  fenced_->Open([&] { Exercise(*cpu::MakeBackend({}), inputs, plain); });
  for (size_t output = 0; output < plain.size(); ++output)
    EXPECT_EQ(Download(fenced[output]), Download(plain[output])) << output;
}

TEST_F(DeviceMemory, AFailedAllocationChangesNothing) {
  const Tensor first = Gaussian(200);
  const Tensor more = Gaussian(600);
  const Tensor before = Gaussian(200);
  const Tensor after = Gaussian(200);
  const auto cache = MakeCache(fenced_);
  Sequence one(cache);
  Sequence two(cache);
  Sequence* const batch[] = {&one, &two};
  ASSERT_OK(AppendTokens(Batch(batch, 1), nullptr, 0, first, first, nullptr));
  ASSERT_OK(one.ForkInto(two));
  ASSERT_OK(ReadTokens(two, 0, 0, before, {}, nullptr));
  const auto used = [&] { return Cache::LockedPool(*cache)->bytes_used(); };
  const int64_t used_before = used();
  const int64_t offsets[] = {0, 300, 600};
  int failures = 0;
  for (;; ++failures) {
    fenced_->FailAfter(failures == 0 ? 0 : 1);
    const Status status = AppendTokens(batch, offsets, 0, more, more, nullptr);
    if (status.ok()) break;
    ASSERT_LT(failures, 20);
    EXPECT_EQ(status.code(), absl::StatusCode::kResourceExhausted);
    EXPECT_EQ(used(), used_before);
    EXPECT_EQ(one.chains()[0].length(), 200);
    ASSERT_OK(ReadTokens(two, 0, 0, after, {}, nullptr));
    EXPECT_EQ(Download(after), Download(before));
  }
  EXPECT_GE(failures, 4);
  EXPECT_EQ(two.chains()[0].length(), 500);
}

TEST_F(DeviceMemory, EntriesSurviveEveryFailedAllocation) {
  constexpr int64_t kRows = 300;
  const auto matrix = [&](int64_t width, Type type = Type::kF32) {
    return Tensor{"matrix", Gaussian(kRows, width).data, type, 2, {kRows, width}, {width * 4, 4}};
  };
  std::vector<LayerSpec> layers(2);
  for (LayerSpec& layer : layers) {
    layer.heads = layer.ratio = 1;
    layer.key_dim = layer.value_dim = kDim;
    layer.keys = layer.values = *Format::ParseAny("fp4", "");
    layer.values_in_keys = true;
  }
  layers[0].window = 16;
  layers[1].ratio = 4;
  CompressArgs raw;
  raw.values = raw.gates = matrix(2 * kDim);
  IndexerArgs indexer;
  LatentArgs latent;
  indexer.queries = latent.queries = Gaussian(kRows);
  indexer.weights = matrix(kHeads);
  indexer.indices = latent.indices = matrix(8, Type::kI32);
  const LatentLayers both{0, 1, matrix(kDim)};
  TransformCall plain;
  plain.transform.epsilon = 1;

  const auto run_step = [&](bool starved) {
    const auto cache = *Cache::Make(fenced_, layers, {.max_tokens = 4096});
    Sequence sequence(cache);
    Sequence* const batch[] = {&sequence};
    latent.output = Gaussian(kRows);
    const auto retry = [&](const auto& call) {
      const int64_t used = Cache::LockedPool(*cache)->bytes_used();
      for (int64_t allowed = starved ? 0 : 99; allowed < 100; ++allowed) {
        fenced_->FailAfter(allowed);
        const Status status = call();
        fenced_->FailAfter(kInt64Max);
        EXPECT_TRUE(allowed > 0 || !status.ok());
        if (status.ok()) return;
        EXPECT_EQ(status.code(), absl::StatusCode::kResourceExhausted);
        EXPECT_EQ(Cache::LockedPool(*cache)->bytes_used(), used);
      }
      ADD_FAILURE() << "the call never succeeded";
    };
    retry([&] { return Compress(batch, nullptr, 1, raw, plain, nullptr); });
    retry([&] { return RunIndexer(batch, nullptr, 1, indexer, true, nullptr); });
    retry([&] { return AttendLatent(batch, nullptr, both, latent, nullptr); });
    return Download(latent.output);
  };
  EXPECT_EQ(run_step(true), run_step(false));
}

}  // namespace
}  // namespace kvs::test
