#include "gpu/runtime/gpu_backend.h"

#include "backend/request_sizes.h"
#include "gpu/attention/attention.h"
#include "gpu/deepseek/entries.h"
#include "gpu/index/index.h"
#include "gpu/index/top_k.h"
#include "gpu/linear/linear.h"
#include "gpu/pages/gpu_codec.h"
#include "gpu/pages/pages.h"
#include "gpu/runtime/checks.h"
#include "gpu/runtime/gpu_runtime.h"
#include "gpu/runtime/pooled_memory.h"
#include "gpu/runtime/transfer.h"
#include "gpu/self_test/self_check.h"
#include "gpu/sparse/sparse.h"

namespace kvs::gpu {
namespace {

class GpuBackend final : public Backend {
 public:
  GpuBackend(std::unique_ptr<Gpu> gpu, Device device)
      : gpu_(std::move(gpu)),
        order_(*gpu_),
        memory_(*gpu_, order_),
        runtime_(*gpu_, order_),
        device_{device.type, device.id, &runtime_} {}

  Device device() const override { return device_; }
  DeviceInfo Describe() const override {
    DeviceInfo info = gpu_->info();
    info.failed_kernels = FailedSoFar(*gpu_);
    info.disabled_kernels |= info.failed_kernels;
    return info;
  }
  int threads() const override { return 1; }
  const char* instruction_set() const override { return gpu_->properties().architecture; }
  const char* product_name() const override { return gpu_->properties().name; }
  Runtime& runtime() override { return runtime_; }

  std::string AttentionKernelName(const LayerStorage& layer) const override {
    return gpu::AttentionKernelName(*gpu_, layer);
  }

  std::string ScanKernelName(const DeviceCodec& index) const override {
    return gpu::ScanKernelName(*gpu_, index);
  }

  StatusOr<std::unique_ptr<DeviceBuffer>> Allocate(int64_t bytes) override {
    return memory_.Allocate(bytes);
  }

  StatusOr<std::unique_ptr<AddressRange>> ReserveAddresses(int64_t bytes) override {
    return memory_.ReserveAddresses(bytes);
  }

  bool commits_on_demand() const override { return gpu_->properties().granule_bytes > 0; }

  StatusOr<std::unique_ptr<DeviceCodec>> Prepare(Codec codec) override {
    return GpuCodec::Make(*gpu_, std::move(codec));
  }

  Status CopyToHost(const DeviceBlocks& blocks, uint8_t* host, Stream stream) override {
    return OnPool(stream, [&](Queue& queue) { return gpu::CopyToHost(queue, blocks, host); });
  }

  Status FillFromHost(const FillArgs& args, Stream stream) override {
    return OnPool(stream, [&](Queue& queue) { return gpu::FillFromHost(queue, runtime_, args); });
  }

  Status CheckMagnitudes(const Tensor& floats, float limit, Stream stream) override {
    Queue queue(*gpu_, stream);
    return gpu::CheckMagnitudes(queue, floats, limit);
  }

  Status CheckLogits(const Tensor& logits, Stream stream) override {
    Queue queue(*gpu_, stream);
    return gpu::CheckLogits(queue, logits);
  }

  // The decode kernel checks these itself.
  Status CheckRecords(const DeviceCodec&, const Tensor&, Stream) override { return OkStatus(); }

  // The top-k kernel checks these itself.
  Status CheckLengths(const Tensor&, int64_t, Stream) override { return OkStatus(); }

  Status Encode(const DeviceCodec& codec, EncodeRule rule, const Tensor& vectors,
                const Tensor& records, Stream stream) override {
    Queue queue(*gpu_, stream);
    return gpu::Encode(queue, codec, rule, vectors, records);
  }

  Status Decode(const DeviceCodec& codec, const Tensor& records, const Tensor& vectors,
                Stream stream) override {
    Queue queue(*gpu_, stream);
    return gpu::Decode(queue, codec, records, vectors);
  }

  Status Rotate(const DeviceCodec& codec, bool inverse, const Tensor& vectors,
                const Tensor& rotated, Stream stream) override {
    Queue queue(*gpu_, stream);
    return gpu::Rotate(queue, codec, inverse, vectors, rotated);
  }

  Status WritePages(const WriteArgs& args, Stream stream) override {
    return OnPages(args.layer->pooled, args.resident.given(), stream, {},
                   [&](Queue& queue) { return gpu::WritePages(queue, args); });
  }

  Status ReadPages(const ReadArgs& args, Stream stream) override {
    return OnPages(args.layer->pooled, false, stream, {},
                   [&](Queue& queue) { return gpu::ReadPages(queue, args); });
  }

  Status Attend(const AttentionArgs& args, Stream stream) override {
    KVS_TRY(CheckRequestSizes(args));
    const auto attend = [&](Queue& queue) {
      return args.sparse != nullptr ? AttendSparse(queue, args) : gpu::Attend(queue, args);
    };
    if (args.plan == nullptr)
      return OnPages(args.layer->pooled, args.resident.given(), stream, args.scratch, attend);
    const std::span workspace(args.workspace.data, args.workspace.bytes);
    Queue queue(*gpu_, stream, workspace, /*may_allocate=*/false);
    return attend(queue);
  }

  Status MergeStates(const MergeArgs& args, Stream stream) override {
    Queue queue(*gpu_, stream);
    return gpu::MergeStates(queue, args);
  }

  StatusOr<std::unique_ptr<DeviceQueries>> PrepareQueries(const DeviceCodec& codec,
                                                          const Tensor& queries, bool quantise,
                                                          Stream stream) override {
    KVS_ASSIGN(auto prepared, AllocateQueries(*this, queries, quantise));
    KVS_TRY(OnPool(stream, [&](Queue& queue) {
      return gpu::PrepareQueries(queue, codec, queries, *prepared);
    }));
    return prepared;
  }

  Status ScoreIndex(const IndexView& index, const DeviceQueries& queries, const Tensor& scores,
                    Stream stream) override {
    return OnPool(stream,
                  [&](Queue& queue) { return gpu::ScoreIndex(queue, index, queries, scores); });
  }

  Status SearchIndex(const IndexView& index, const DeviceQueries& queries, const SearchArgs& args,
                     Stream stream) override {
    return OnPool(stream,
                  [&](Queue& queue) { return gpu::SearchIndex(queue, index, queries, args); });
  }

  Status ReadIndex(const IndexView& index, const IndexReadArgs& args, Stream stream) override {
    return OnPool(stream, [&](Queue& queue) { return gpu::ReadIndex(queue, index, args); });
  }

  Status GramTable(const DeviceCodec& codec, const Tensor& gram, Stream stream) override {
    Queue queue(*gpu_, stream);
    return gpu::GramTable(queue, codec, gram);
  }

  Status TopK(const TopKArgs& args, Stream stream) override {
    Queue queue(*gpu_, stream);
    return gpu::TopK(queue, args);
  }

  Status Gemv(const GemvArgs& args, Stream stream) override {
    Queue queue(*gpu_, stream);
    return gpu::Gemv(queue, args);
  }

  Status Lora(const LoraArgs& args, Stream stream) override {
    Queue queue(*gpu_, stream);
    return gpu::Lora(queue, args);
  }

  Status ScoreEntries(const IndexerArgs& args, Stream stream) override {
    return OnEntries(!args.entries.chains.empty(), args.step, stream,
                     [&](Queue& queue) { return gpu::ScoreEntries(queue, args); });
  }

  Status Compress(const CompressArgs& args, Stream stream) override {
    return OnEntries(args.state != nullptr, args.step, stream,
                     [&](Queue& queue) { return gpu::Compress(queue, args); });
  }

  Status AttendLatent(const LatentArgs& args, Stream stream) override {
    return OnEntries(!args.latents.chains.empty() || !args.entries.chains.empty(), args.step,
                     stream, [&](Queue& queue) { return gpu::AttendLatent(queue, args); });
  }

  Status TransformVectors(const TransformArgs& args, Stream stream) override {
    Queue queue(*gpu_, stream);
    return gpu::TransformVectors(queue, args);
  }

 private:
  using Work = absl::FunctionRef<Status(Queue&)>;

  // `pooled` work uses a cache's or an index's pages: it is ordered, and cannot be captured.
  Status Run(bool pooled, Stream stream, std::span<uint8_t> scratch, Work work) {
    const auto run = [&] {
      Queue queue(*gpu_, stream, scratch);
      return work(queue);
    };
    if (!pooled) return run();
    if (runtime_.IsCapturing(stream)) {
      return FailedPrecondition(
          "stream is being captured, and a call on a cache or an index cannot be replayed; capture "
          "a step (kvs_step_create) instead");
    }
    KVS_TRY(memory_.CheckUploads());
    return order_.Run(stream, run);
  }

  Status OnPool(Stream stream, Work work) { return Run(true, stream, {}, work); }

  // A step, whose descriptions are `resident` on the device, orders its own stream.
  Status OnPages(bool pooled, bool resident, Stream stream, std::span<uint8_t> scratch, Work work) {
    if (pooled && resident) KVS_TRY(memory_.CheckUploads());
    return Run(pooled && !resident, stream, scratch, work);
  }

  Status OnEntries(bool pooled, const std::optional<StepRows>& step, Stream stream, Work work) {
    return OnPages(pooled, step.has_value(), stream, step ? step->scratch : std::span<uint8_t>(),
                   work);
  }

  std::unique_ptr<Gpu> gpu_;
  StreamOrder order_;
  PooledMemory memory_;
  GpuRuntime runtime_;
  Device device_;
};

}  // namespace

StatusOr<std::shared_ptr<Backend>> MakeBackend(std::string_view name, uint64_t disabled_kernels) {
  KVS_ASSIGN(const Device device, ParseDevice(name));
  KVS_ASSIGN(Driver * driver, LoadDriver(device));
  KVS_ASSIGN(std::unique_ptr<Gpu> gpu, Gpu::Open(*driver, device.type));
  gpu->Disable(disabled_kernels);
  KVS_ASSIGN(const uint64_t failed, FailingFamilies(*gpu));
  gpu->MarkFailed(failed);
  return std::make_shared<GpuBackend>(std::move(gpu), device);
}

}  // namespace kvs::gpu
