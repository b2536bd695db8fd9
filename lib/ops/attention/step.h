// An append to every layer whose host work is done first, so that its kernels can be replayed. The
// public header gives the contract.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "cache/append.h"
#include "ops/batch.h"

namespace kvs {

struct StepLimits {
  int64_t max_batch = 0;
  int64_t max_queries = 0;
  int64_t max_keys = 0;
  int64_t max_rows = 0;  // 0 for the first two's product.
  int64_t workspace_bytes = 0;
};

class Step {
 public:
  static StatusOr<std::unique_ptr<Step>> Make(std::shared_ptr<Cache> cache, StepLimits limits);
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;
  ~Step();

  Backend& backend() const { return cache_->backend(); }

  Status Begin(std::vector<std::shared_ptr<Sequence>> sequences, const int64_t* offsets,
               Stream stream);
  Status AppendLayer(int64_t layer, const Tensor& keys, const Tensor& values, Stream stream);
  // Checks and completes `args` in place.
  Status Attend(int64_t layer, AttentionArgs& args, Stream stream);
  Status Finish();

 private:
  struct Progress {
    bool appended = false;  // In this batch.
    bool zeroed = false;    // Likewise, by Finish.
    bool captured = false;  // Ever.
  };

  // A list of `width` for each stored layer, and its copy on the device. Those that the batch does
  // not use are empty.
  template <class T>
  struct Descriptions {
    Descriptions(size_t layers, int64_t each) : width(each), host(layers * each) {}

    int64_t bytes() const { return std::ssize(host) * int64_t{sizeof(T)}; }
    T* OnHost(int64_t stored) { return host.data() + stored * width; }
    const T* OnDevice(int64_t stored) const {
      return static_cast<const T*>(device.get()) + stored * width;
    }

    int64_t width;
    std::vector<T> host;
    std::shared_ptr<void> device;
  };

  Step(std::shared_ptr<Cache> cache, const StepLimits& limits);

  template <class Visit>
  Status ForEachDescriptions(Visit visit) {
    KVS_TRY(visit(requests_));
    KVS_TRY(visit(writes_));
    return visit(fits_);
  }
  bool resident() const { return !backend().reads_host_memory(); }
  Status AllocateOnDevice();
  Status SplitBatch(const int64_t* offsets);
  Status PrepareAppends();
  Status CheckPlan(int stored) const;
  void Describe() noexcept;
  void EraseDescriptions() noexcept;
  Status SendDescriptions();
  Status ClearOnDevice();
  // Whether the call is being captured, if it may be made at all.
  StatusOr<bool> Admit(const Tensor& rows, Stream stream) const;
  // For `late_layers`, see ResidentWrites.
  Status Write(int stored, const Tensor& keys, const Tensor& values, Stream stream,
               int64_t late_layers = 0);
  Status WriteZeros(int stored, int64_t late_layers = 0);
  Status WriteUnlaunched();
  void Settle() noexcept;
  void Forget() noexcept;

  std::shared_ptr<Cache> cache_;
  StepLimits limits_;
  int64_t most_writes_;  // In one layer.
  std::vector<Progress> progress_;

  Descriptions<AttentionRequest> requests_;
  Descriptions<PageWrite> writes_;  // These two only if the step is resident.
  Descriptions<DivisorFit> fits_;
  std::shared_ptr<void> written_;  // [stored layers]; see ResidentWrites.
  std::shared_ptr<void> workspace_;
  std::shared_ptr<void> zeros_;  // Enough for a vector of f32, and for any of those descriptions.

  // The batch.
  bool begun_ = false;
  Stream stream_ = nullptr;
  std::vector<std::shared_ptr<Sequence>> held_;
  std::vector<Sequence*> batch_;
  RowRanges rows_;
  int64_t row_count_ = 0;
  std::deque<Append> appends_;  // For each stored layer.
};

}  // namespace kvs
