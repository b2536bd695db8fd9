// An append to every layer whose host work is done first, so that its kernels can be replayed. The
// public header gives the contract. step.cc begins and ends a batch, and layer_calls.cc has the
// calls between.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "cache/append.h"
#include "ops/batch.h"
#include "ops/step/description.h"
#include "ops/step/entry_tables.h"

namespace kvs {

struct StepOptions {
  int64_t max_batch = 0;
  int64_t max_queries = 0;
  int64_t max_keys = 0;
  int64_t max_rows = 0;  // 0 for the first two's product.
  int64_t workspace_bytes = 0;
  bool undoable = false;
};

class Step {
 public:
  static StatusOr<std::unique_ptr<Step>> Make(std::shared_ptr<Cache> cache, StepOptions options);
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;
  ~Step();

  const Cache& cache() const { return *cache_; }
  Backend& backend() const { return cache_->backend(); }

  Status Begin(std::vector<std::shared_ptr<Sequence>> sequences, const int64_t* offsets,
               Stream stream);
  Status Finish();
  Status Undo();
  // The batch goes on without that sequence, which is undone when the batch ends.
  Status Withdraw(int64_t index);

  Status AppendLayer(int64_t layer, const Tensor& keys, const Tensor& values, Stream stream);
  // Checks and completes `args` in place.
  Status Attend(int64_t layer, AttentionArgs& args, Stream stream);

  // The rest serve the calls on entry layers, in ops/deepseek. The cache must have such a layer.
  const EntryTables& entry_tables() const { return *entry_tables_; }
  std::span<const RowRange> rows() const { return rows_; }
  // Admits a call, and cuts `rows` to those that its kernels cover.
  StatusOr<StepRows> AdmitEntryRows(Tensor& rows, Stream stream) const;
  // Whether the model's `layer` has its new tokens, unless the call is being captured.
  Status CheckAppended(int64_t layer, Stream stream) const;
  // `args` has the raw rows, the transform and the step's rows, all checked.
  Status Compress(int64_t layer, CompressArgs& args, Stream stream);

 private:
  template <class T>
  using Table = StepDescription::Table<T>;

  struct Progress {
    bool appended = false;  // In this batch.
    bool zeroed = false;    // Likewise, by FillMissedLayers.
    bool captured = false;  // Ever.
  };

  struct Member {
    std::shared_ptr<Sequence> sequence;
    bool made_undoable = false;  // By this step, and not by the caller.
    bool withdrawn = false;
  };

  // A sequence of a batch that has ended, but that Undo may still take back.
  struct Ended {
    std::weak_ptr<Sequence> sequence;
    int64_t length;
    int64_t rows;
  };

  Step(std::shared_ptr<Cache> cache, const StepOptions& options);

  static Status NoBatch();
  bool resident() const { return !backend().reads_host_memory(); }
  bool HasRows() const;
  std::span<uint8_t> workspace() const {
    return {static_cast<uint8_t*>(workspace_.get()),
            resident() ? static_cast<size_t>(options_.workspace_bytes) : 0};
  }
  Status AllocateOnDevice();

  Status SplitBatch(const int64_t* offsets);
  Status CheckMember(int64_t index) const;
  void MakeUndoable();
  Status PrepareAppends();
  Status CheckPlan(int stored) const;
  void ChooseSlots() noexcept;
  void Describe() noexcept;
  void Omit(size_t index) noexcept;

  Status CheckCanEnd() const;
  // Ends the batch, unless memory runs out. It returns how many layers got zeros.
  StatusOr<int64_t> End();
  Status FillMissedLayers();
  void Settle() noexcept;
  void Forget() noexcept;
  Status TakeBackEnded();

  // Whether the call is being captured, if it may be made at all.
  StatusOr<bool> Admit(const Tensor& rows, Stream stream) const;
  Status CheckNotAppended(int64_t layer, int stored, bool capturing) const;
  // For `late_layers`, see ResidentWrites.
  Status Write(int stored, const Tensor& keys, const Tensor& values, Stream stream,
               int64_t late_layers = 0);
  Status WriteZeros(int stored, int64_t late_layers = 0);

  std::shared_ptr<Cache> cache_;
  StepOptions options_;
  int64_t most_writes_;             // In one layer.
  std::vector<Progress> progress_;  // For each stored layer, as are the rows of these tables.

  StepDescription description_;
  Table<AttentionRequest> requests_;
  Table<PageWrite> writes_;  // These three have no rows unless the step is resident.
  Table<DivisorFit> fits_;
  Table<uint32_t> written_;  // One row, with a byte for each layer; see ResidentWrites.
  std::optional<EntryTables> entry_tables_;
  std::shared_ptr<void> workspace_;
  std::shared_ptr<void> zeros_;   // The widest vector, in f32.
  std::shared_ptr<void> closed_;  // The entries that a compressor makes, before they are encoded.

  // The batch.
  bool begun_ = false;
  Stream stream_ = nullptr;
  std::vector<Member> members_;
  std::vector<Sequence*> batch_;
  RowRanges rows_;  // A withdrawn member has none, and leaves a gap.
  int64_t row_count_ = 0;
  std::deque<Append> appends_;  // For each stored layer.
  std::vector<Ended> ended_;
};

}  // namespace kvs
