#include "cpu/runtime/cpu_backend.h"

#include <cstring>

#include "absl/container/inlined_vector.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "core/os/os.h"
#include "cpu/attention/attention.h"
#include "cpu/attention/merge.h"
#include "cpu/attention/planned.h"
#include "cpu/attention/requests.h"
#include "cpu/deepseek/entries.h"
#include "cpu/index/scan.h"
#include "cpu/index/top_k.h"
#include "cpu/linear/linear.h"
#include "cpu/pages/read_pages.h"
#include "cpu/pages/vectors.h"
#include "cpu/pages/write_pages.h"
#include "cpu/runtime/checks.h"
#include "cpu/runtime/host_pages.h"
#include "cpu/runtime/transfer.h"
#include "cpu/sparse/sparse.h"

namespace kvs::cpu {
namespace {

class HostBuffer final : public DeviceBuffer {
 public:
  explicit HostBuffer(int64_t bytes) : data_(std::make_unique_for_overwrite<uint8_t[]>(bytes)) {}

  uint8_t* data() const override { return data_.get(); }
  void Upload(int64_t offset, const void* from, int64_t bytes) noexcept override {
    std::memcpy(data_.get() + offset, from, bytes);
  }
  bool Download(int64_t offset, void* to, int64_t bytes) noexcept override {
    std::memcpy(to, data_.get() + offset, bytes);
    return true;
  }

 private:
  std::unique_ptr<uint8_t[]> data_;
};

class CpuBackend final : public Backend {
 public:
  CpuBackend(InstructionSet set, int threads, HostParallelFor parallel_for)
      : set_(set), executor_(threads, parallel_for) {}

  Executor& executor() { return executor_; }

  Device device() const override { return kHostDevice; }
  DeviceInfo Describe() const override { return {kHostDevice.type, set_.name, threads(), 0}; }
  int threads() const override { return executor_.threads(); }
  const char* instruction_set() const override { return set_.name; }

  std::string AttentionKernelName(const LayerStorage& layer) const override {
    return KernelName(set_.name, ShapeOfLayer(layer));
  }

  std::string ScanKernelName(const DeviceCodec& index) const override {
    return absl::StrCat(set_.name, " ",
                        IsScannedByTables(index.codec()) ? index.codec().format.name() + ":table"
                                                         : KernelName(index.codec().format));
  }

  StatusOr<std::unique_ptr<DeviceBuffer>> Allocate(int64_t bytes) override {
    return std::make_unique<HostBuffer>(bytes);
  }

  StatusOr<std::unique_ptr<AddressRange>> ReserveAddresses(int64_t bytes) override {
    return MakeHostPages(bytes, 1);
  }

  StatusOr<std::unique_ptr<AddressRange>> ReservePages(int64_t page_bytes, int64_t pages) override {
    return MakeHostPages(page_bytes, pages);
  }

  StatusOr<std::unique_ptr<DeviceCodec>> Prepare(Codec codec) override {
    return std::make_unique<CpuCodec>(std::move(codec));
  }

  bool reads_host_memory() const override { return true; }

  Status CopyToHost(const DeviceBlocks& blocks, uint8_t* host, Stream) override {
    cpu::CopyToHost(blocks, host);
    return OkStatus();
  }

  Status FillFromHost(const FillArgs& args, Stream) override {
    return cpu::FillFromHost(executor_, args);
  }

  Status CheckMagnitudes(const Tensor& floats, float limit, Stream) override {
    return cpu::CheckMagnitudes(machine(), floats, limit);
  }

  Status CheckLogits(const Tensor& logits, Stream) override {
    return cpu::CheckLogits(machine(), logits);
  }

  Status CheckRecords(const DeviceCodec& codec, const Tensor& records, Stream) override {
    return cpu::CheckRecords(codec.codec(), records);
  }

  Status CheckLengths(const Tensor& lengths, int64_t most, Stream) override {
    return cpu::CheckLengths(lengths, most);
  }

  Status Encode(const DeviceCodec& codec, EncodeRule rule, const Tensor& vectors,
                const Tensor& records, Stream) override {
    EncodeVectors(machine(), CpuCodec::Of(&codec), rule, vectors, records);
    return OkStatus();
  }

  Status Decode(const DeviceCodec& codec, const Tensor& records, const Tensor& vectors,
                Stream) override {
    DecodeVectors(machine(), CpuCodec::Of(&codec), records, vectors);
    return OkStatus();
  }

  Status Rotate(const DeviceCodec& codec, bool inverse, const Tensor& vectors,
                const Tensor& rotated, Stream) override {
    RotateVectors(machine(), codec.codec(), inverse, vectors, rotated);
    return OkStatus();
  }

  Status WritePages(const WriteArgs& args, Stream) override {
    KVS_TRY(FitDivisors(machine(), args));
    cpu::WritePages(machine(), args);
    return OkStatus();
  }

  Status ReadPages(const ReadArgs& args, Stream) override {
    cpu::ReadPages(machine(), args);
    return OkStatus();
  }

  Status Attend(const AttentionArgs& args, Stream) override {
    if (args.plan != nullptr) return AttendPlanned(machine(), args);
    if (args.batch == nullptr) {
      KVS_TRY(CheckRequests(args));
      return AttendRequests(args);
    }
    absl::InlinedVector<AttentionRequest, 4> requests(args.batch->count);
    AttentionArgs with_requests = args;
    KVS_TRY(ReadBatch(requests, with_requests));
    return AttendRequests(with_requests);
  }

  Status MergeStates(const MergeArgs& args, Stream) override {
    cpu::MergeStates(machine(), args);
    return OkStatus();
  }

  StatusOr<std::unique_ptr<DeviceQueries>> PrepareQueries(const DeviceCodec& codec,
                                                          const Tensor& queries, bool quantise,
                                                          Stream) override {
    return cpu::PrepareQueries(machine(), CpuCodec::Of(&codec), queries, quantise);
  }

  Status ScoreIndex(const IndexView& index, const DeviceQueries& queries, const Tensor& scores,
                    Stream) override {
    cpu::ScoreIndex(machine(), index, static_cast<const CpuQueries&>(queries), scores);
    return OkStatus();
  }

  Status SearchIndex(const IndexView& index, const DeviceQueries& queries, const SearchArgs& args,
                     Stream) override {
    cpu::SearchIndex(machine(), index, static_cast<const CpuQueries&>(queries), args);
    return OkStatus();
  }

  Status ReadIndex(const IndexView& index, const IndexReadArgs& args, Stream) override {
    cpu::ReadIndex(machine(), index, args);
    return OkStatus();
  }

  Status GramTable(const DeviceCodec& codec, const Tensor& gram, Stream) override {
    cpu::GramTable(machine(), codec.codec(), gram);
    return OkStatus();
  }

  Status TopK(const TopKArgs& args, Stream) override {
    cpu::TopK(machine(), args);
    return OkStatus();
  }

  Status Gemv(const GemvArgs& args, Stream) override {
    cpu::Gemv(machine(), args);
    return OkStatus();
  }

  Status Lora(const LoraArgs& args, Stream) override { return cpu::Lora(machine(), args); }

  Status ScoreEntries(const IndexerArgs& args, Stream) override {
    return cpu::ScoreEntries(machine(), args);
  }

  Status Compress(const CompressArgs& args, Stream) override {
    return cpu::Compress(machine(), args);
  }

  Status AttendLatent(const LatentArgs& args, Stream) override {
    return cpu::AttendLatent(machine(), args);
  }

  Status TransformVectors(const TransformArgs& args, Stream) override {
    cpu::TransformVectors(machine(), args);
    return OkStatus();
  }

 private:
  Machine machine() { return {*set_.kernels, executor_}; }

  Status AttendRequests(const AttentionArgs& args) {
    args.sparse != nullptr ? AttendSparse(machine(), args) : cpu::Attend(machine(), args);
    return OkStatus();
  }

  InstructionSet set_;
  Executor executor_;
};

StatusOr<InstructionSet> ChooseInstructionSet(const std::optional<std::string>& asked) {
  const std::optional<std::string> name = asked ? asked : os::Environment("KVSIFT_ISA");
  std::string available;
  for (const InstructionSet& set : InstructionSets()) {
    if (!name || *name == set.name) return set;
    absl::StrAppend(&available, " ", set.name);
  }
  if (!name)
    return absl::UnimplementedError("this processor lacks SSSE3, the least that kvsift needs");
  return absl::UnimplementedError(Formatted(
      "%s is \"%s\"; this processor's instruction sets are:%s",
      asked ? "instruction_set" : "KVSIFT_ISA", absl::CEscape(name->substr(0, 60)), available));
}

}  // namespace

StatusOr<std::shared_ptr<Backend>> MakeBackend(const Options& options) {
  KVS_ASSIGN(const InstructionSet set, ChooseInstructionSet(options.instruction_set));
  const int threads =
      options.threads > 0 ? options.threads : std::min(os::UsableProcessors(), kMaxThreads);
  return std::make_shared<CpuBackend>(set, threads, options.parallel_for);
}

void UseOpenMp(Backend& backend, ThreadCount count) {
  if (auto* cpu = dynamic_cast<CpuBackend*>(&backend)) cpu->executor().UseOpenMp(count);
}

}  // namespace kvs::cpu
