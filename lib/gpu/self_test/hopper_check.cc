// The self-check of FlashAttention-3, against the general kernel.
#include <vector>

#include "core/random.h"
#include "gpu/attention/hopper.h"
#include "gpu/attention/requests.h"
#include "gpu/self_test/self_check.h"

namespace kvs::gpu {
namespace {

// Both warpgroups over pages, in reverse order, and then new rows. Each run of tokens ends within a
// box, and the stages are used more than once.
class HopperProbe {
 public:
  HopperProbe(const Gpu& gpu, HopperShape shape) : gpu_(gpu), shape_(shape) {}

  StatusOr<bool> Agrees() {
    Random random(1);
    std::vector<uint8_t> host(OutputOffset(2));
    for (int page = 0; page < kPages; ++page)
      StoreUnaligned(PageRef(kPages - 1 - page, false), &host[sizeof(PageRef) * page]);
    for (int64_t at = kTableBytes; at < OutputOffset(0); at += 2)
      StoreFloat(shape_.type, static_cast<float>(random.Bits() % 1024) / 256 - 2, &host[at]);
    KVS_ASSIGN(memory_, gpu_.CopyOf(host.data(), std::ssize(host)));

    Queue queue(gpu_, gpu_.own_stream());
    for (const bool naive : {false, true}) KVS_TRY(Launch(queue, naive));
    KVS_TRY(gpu_.CopyToHost(memory_.get(), std::ssize(host), host.data(), queue.stream()));
    Deviation deviation;
    for (int64_t at = 0; at < kQueries * shape_.dim; ++at) {
      deviation.Add(LoadUnaligned<float>(&host[OutputOffset(0) + 4 * at]),
                    LoadUnaligned<float>(&host[OutputOffset(1) + 4 * at]));
    }
    return deviation.IsUnder(0.01);
  }

 private:
  static constexpr int kPages = 9;
  static constexpr int64_t kSlots = 16;
  static constexpr int64_t kQueries = 70;
  static constexpr int64_t kVectors = kPages * kSlots + 2;
  static constexpr int64_t kTableBytes = 64;

  // The table comes first, then vectors that serve as every input, then the two outputs.
  int64_t OutputOffset(int64_t output) const {
    return kTableBytes + (2 * kVectors + 4 * kQueries * output) * shape_.dim;
  }

  Tensor Vectors(int64_t offset, int64_t entries, int64_t rows, Type type) const {
    const int64_t bytes = SizeOf(type) * shape_.dim;
    return {"",
            memory_.get() + offset,
            type,
            4,
            {entries, rows, 1, shape_.dim},
            {entries > 1 ? rows * bytes : 0, bytes, 0, SizeOf(type)}};
  }

  Tensor Inputs(int64_t first, int64_t entries, int64_t rows) const {
    return Vectors(kTableBytes + 2 * first * shape_.dim, entries, rows, shape_.type);
  }

  Status Launch(Queue& queue, bool naive) const {
    LayerStorage layer;
    layer.heads = 1;
    layer.key_dim = layer.value_dim = shape_.dim;
    AttentionArgs args;
    args.layer = &layer;
    args.queries = Inputs(0, 1, kQueries);
    args.pool = {{Inputs(1, kPages, kSlots), {}}, {Inputs(2, kPages, kSlots), {}}};
    args.new_rows = {{Inputs(kQueries, 1, kQueries), {}}, {Inputs(1, 1, kQueries), {}}};
    args.output = Vectors(OutputOffset(naive ? 1 : 0), 1, kQueries, Type::kF32);
    args.scale = 2.0F / static_cast<float>(shape_.dim);
    const AttentionRequest request{{0, kQueries},
                                   PageList(memory_.get(), sizeof(PageRef)),
                                   kPages * kSlots - 5,
                                   {0, kQueries}};
    args.requests = {&request, 1};
    AttentionRun run;
    KVS_ASSIGN(run.requests, RequestsOf(queue, args));
    run.call = CallOf(args, queue.faults());
    run.call.blocks.span = run.call.blocks.group = 1;
    run.call.blocks.most_queries = kQueries;
    run.passes = PassesOf(run.call);
    run.shape.key_dim = run.shape.value_dim = shape_.dim;
    run.shape.naive = naive;
    run.decode = false;
    if (!naive) run.hopper = shape_;
    return LaunchRun(queue, std::move(run));
  }

  const Gpu& gpu_;
  HopperShape shape_;
  DeviceMemory memory_;
};

}  // namespace

StatusOr<bool> HopperAgrees(const Gpu& gpu) {
  for (const HopperShape shape :
       {HopperShape{Type::kF16, 64}, {Type::kBf16, 128}, {Type::kF16, 256}}) {
    if (!gpu.CanLaunch<HopperParams>(shape.variant())) continue;
    KVS_ASSIGN(const bool agrees, HopperProbe(gpu, shape).Agrees());
    if (!agrees) return false;
  }
  return true;
}

}  // namespace kvs::gpu
