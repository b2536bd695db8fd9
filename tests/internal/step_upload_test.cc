// What a step sends to a device that cannot read the host's memory.
#include <gtest/gtest.h>

#include "fenced_backend.h"
#include "ops/step/step.h"

namespace kvs::test {
namespace {

class UploadCounter : public FencedBackend, private Runtime {
 public:
  Runtime& runtime() override { return *this; }

  int64_t copies = 0;
  int64_t uploaded = 0;   // In bytes.
  int64_t scattered = 0;  // Likewise.

 private:
  Status CopyToDevice(const void* host, int64_t bytes, void* to, Stream stream) override {
    ++copies;
    uploaded += bytes;
    return Runtime::CopyToDevice(host, bytes, to, stream);
  }
  Status Scatter(std::span<const RowCopy> rows, Stream stream) override {
    for (const RowCopy& copy : rows) scattered += copy.rows * copy.row_bytes;
    return Runtime::Scatter(rows, stream);
  }
};

TEST(StepUploads, AreOneCopyOfTheSlotsInUse) {
  constexpr int64_t kLayers = 32;
  constexpr int64_t kUsed = kLayers * int64_t{sizeof(AttentionRequest) + sizeof(PageWrite)};
  LayerSpec layer;
  layer.heads = 1;
  layer.key_dim = layer.value_dim = 8;
  const auto backend = std::make_shared<UploadCounter>();
  const auto cache = *Cache::Make(backend, std::vector(kLayers, layer), {.max_tokens = 64});
  const auto sequence = std::make_shared<Sequence>(cache);
  const auto step =
      *Step::Make(cache, {.max_batch = 256, .max_queries = 1, .max_keys = 64, .undoable = true});
  backend->scattered = 0;
  ASSERT_EQ(step->Begin({sequence}, nullptr, nullptr), OkStatus());
  ASSERT_EQ(step->Undo(), OkStatus());
  EXPECT_EQ(backend->copies, 1);
  EXPECT_EQ(backend->uploaded, kUsed + kLayers) << "and a flag for each layer";
  EXPECT_EQ(backend->scattered, 2 * kUsed + kLayers) << "written, and then cleared";
}

}  // namespace
}  // namespace kvs::test
