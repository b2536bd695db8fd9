// The CPU's backend, with memory that faults unless one of the backend's own calls is running. Code
// that works over it never touches device memory from the host.
#pragma once

#include <functional>
#include <map>
#include <memory>

#include "backend/backend.h"

namespace kvs::test {

class FencedBackend : public Backend {
 public:
  FencedBackend();

  // Runs `body` with device memory open, as a copy between host and device would.
  void Open(const std::function<void()>& body);

  // Allocations and commits fail once this many more have been made.
  void FailAfter(int64_t allocations) { allowed_ = allocations; }

  Device device() const override { return inner_->device(); }
  DeviceInfo Describe() const override { return inner_->Describe(); }
  int threads() const override { return inner_->threads(); }
  const char* instruction_set() const override { return inner_->instruction_set(); }
  std::string AttentionKernelName(const LayerStorage& layer) const override {
    return inner_->AttentionKernelName(layer);
  }
  std::string ScanKernelName(const DeviceCodec& index) const override {
    return inner_->ScanKernelName(index);
  }

  StatusOr<std::unique_ptr<DeviceBuffer>> Allocate(int64_t bytes) override;
  StatusOr<std::unique_ptr<AddressRange>> ReserveAddresses(int64_t bytes) override;
  StatusOr<std::unique_ptr<DeviceCodec>> Prepare(Codec codec) override {
    return inner_->Prepare(std::move(codec));
  }

  Status CopyToHost(const DeviceBlocks& blocks, uint8_t* host, Stream stream) override {
    return Run(&Backend::CopyToHost, blocks, host, stream);
  }
  Status FillFromHost(const FillArgs& args, Stream stream) override {
    return Run(&Backend::FillFromHost, args, stream);
  }
  Status CheckMagnitudes(const Tensor& floats, float limit, Stream stream) override {
    return Run(&Backend::CheckMagnitudes, floats, limit, stream);
  }
  Status CheckLogits(const Tensor& logits, Stream stream) override {
    return Run(&Backend::CheckLogits, logits, stream);
  }
  Status CheckRecords(const DeviceCodec& codec, const Tensor& records, Stream stream) override {
    return Run(&Backend::CheckRecords, codec, records, stream);
  }
  Status CheckLengths(const Tensor& lengths, int64_t most, Stream stream) override {
    return Run(&Backend::CheckLengths, lengths, most, stream);
  }
  Status Encode(const DeviceCodec& codec, EncodeRule rule, const Tensor& vectors,
                const Tensor& records, Stream stream) override {
    return Run(&Backend::Encode, codec, rule, vectors, records, stream);
  }
  Status Decode(const DeviceCodec& codec, const Tensor& records, const Tensor& vectors,
                Stream stream) override {
    return Run(&Backend::Decode, codec, records, vectors, stream);
  }
  Status Rotate(const DeviceCodec& codec, bool inverse, const Tensor& vectors,
                const Tensor& rotated, Stream stream) override {
    return Run(&Backend::Rotate, codec, inverse, vectors, rotated, stream);
  }
  Status WritePages(const WriteArgs& args, Stream stream) override {
    return Run(&Backend::WritePages, args, stream);
  }
  Status ReadPages(const ReadArgs& args, Stream stream) override {
    return Run(&Backend::ReadPages, args, stream);
  }
  Status Attend(const AttentionArgs& args, Stream stream) override {
    return Run(&Backend::Attend, args, stream);
  }
  Status MergeStates(const MergeArgs& args, Stream stream) override {
    return Run(&Backend::MergeStates, args, stream);
  }
  StatusOr<std::unique_ptr<DeviceQueries>> PrepareQueries(const DeviceCodec& codec,
                                                          const Tensor& queries, bool quantise,
                                                          Stream stream) override {
    return Run(&Backend::PrepareQueries, codec, queries, quantise, stream);
  }
  Status ScoreIndex(const IndexView& index, const DeviceQueries& queries, const Tensor& scores,
                    Stream stream) override {
    return Run(&Backend::ScoreIndex, index, queries, scores, stream);
  }
  Status SearchIndex(const IndexView& index, const DeviceQueries& queries, const SearchArgs& args,
                     Stream stream) override {
    return Run(&Backend::SearchIndex, index, queries, args, stream);
  }
  Status ReadIndex(const IndexView& index, const IndexReadArgs& args, Stream stream) override {
    return Run(&Backend::ReadIndex, index, args, stream);
  }
  Status GramTable(const DeviceCodec& codec, const Tensor& gram, Stream stream) override {
    return Run(&Backend::GramTable, codec, gram, stream);
  }
  Status TopK(const TopKArgs& args, Stream stream) override {
    return Run(&Backend::TopK, args, stream);
  }
  Status Gemv(const GemvArgs& args, Stream stream) override {
    return Run(&Backend::Gemv, args, stream);
  }
  Status Lora(const LoraArgs& args, Stream stream) override {
    return Run(&Backend::Lora, args, stream);
  }
  Status ScoreEntries(const IndexerArgs& args, Stream stream) override {
    return Run(&Backend::ScoreEntries, args, stream);
  }
  Status Compress(const CompressArgs& args, Stream stream) override {
    return Run(&Backend::Compress, args, stream);
  }
  Status AttendLatent(const LatentArgs& args, Stream stream) override {
    return Run(&Backend::AttendLatent, args, stream);
  }
  Status TransformVectors(const TransformArgs& args, Stream stream) override {
    return Run(&Backend::TransformVectors, args, stream);
  }

 private:
  class Memory;

  template <class Result, class... Parameters, class... Args>
  Result Run(Result (Backend::*kernel)(Parameters...), const Args&... args) {
    Result result;
    Open([&] { result = (*inner_.*kernel)(args...); });
    return result;
  }

  Status Spend();

  std::shared_ptr<Backend> inner_;
  std::map<void*, int64_t> mappings_;
  int64_t allowed_ = kInt64Max;
};

}  // namespace kvs::test
