#include "ops/attention/step.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "core/tensor_axes.h"
#include "ops/attention/call_checks.h"

namespace kvs {
namespace {

constexpr int64_t kMaxStepBatch = 65'535;
constexpr int64_t kMaxStepQueries = 65'536;
constexpr int64_t kMaxStepDescriptions = int64_t{1} << 24;
// For sequences whose sealing is behind, as after loading a file that a lazier cache saved.
constexpr int64_t kSpareWrites = 8;

// New tokens fall in some pages, and make at most as many again due for sealing.
int64_t MostWrites(const StepLimits& limits) {
  const int64_t filled = CeilDiv(limits.max_queries - 1, kPageTokens) + 1;
  const int64_t each = filled + CeilDiv(limits.max_queries, kPageTokens);
  return std::min(limits.max_batch * each, 3 * limits.max_batch + limits.max_rows / 32) +
         kSpareWrites;
}

}  // namespace

StatusOr<std::unique_ptr<Step>> Step::Make(std::shared_ptr<Cache> cache, StepLimits limits) {
  KVS_TRY(CheckRange("max_batch", limits.max_batch, 1, kMaxStepBatch));
  KVS_TRY(CheckRange("max_queries", limits.max_queries, 1, kMaxStepQueries));
  KVS_TRY(CheckRange("max_keys", limits.max_keys, 1, kMaxTokens));
  const int64_t full_rows = limits.max_batch * limits.max_queries;
  if (limits.max_rows == 0) limits.max_rows = full_rows;
  KVS_TRY(CheckRange("max_rows", limits.max_rows, 1, full_rows));
  KVS_TRY(CheckRange("workspace_bytes", limits.workspace_bytes, 0, int64_t{1} << 44));
  if (std::ranges::any_of(cache->stored_layers(), &Layer::holds_entries))
    return Invalid("cache has entry layers, which a step does not take");
  if (MostWrites(limits) * std::ssize(cache->stored_layers()) > kMaxStepDescriptions) {
    return Invalid("max_batch is %d and max_rows is %d; a step may write at most 2^24 pages in all",
                   limits.max_batch, limits.max_rows);
  }
  std::unique_ptr<Step> step(new Step(std::move(cache), limits));
  KVS_TRY(step->AllocateOnDevice());
  return step;
}

Step::Step(std::shared_ptr<Cache> cache, const StepLimits& limits)
    : cache_(std::move(cache)),
      limits_(limits),
      most_writes_(MostWrites(limits)),
      progress_(cache_->stored_layers().size()),
      requests_(progress_.size(), limits.max_batch),
      writes_(progress_.size(), resident() ? most_writes_ : 0),
      fits_(progress_.size(), resident() ? limits.max_batch : 0) {}

// Nobody is left to be told that a layer got zeros, so such a batch is undone.
Step::~Step() {
  if (!begun_) return;
  try {
    const auto sequences = held_;
    const RowRanges rows = rows_;
    const bool whole = Finish().ok();
    for (size_t index = 0; !whole && index < sequences.size(); ++index) {
      Sequence& sequence = *sequences[index];
      sequence.Truncate(sequence.LongestLength() - rows[index].count).IgnoreError();
    }
  } catch (const std::bad_alloc&) {  // The pages must be given back all the same.
  }
  if (begun_) Settle();
}

Status Step::AllocateOnDevice() {
  Runtime& runtime = backend().runtime();
  const std::vector<uint8_t> zeros(
      std::max({kMaxHeadDim * int64_t{sizeof(float)}, resident() ? requests_.bytes() : 0,
                writes_.bytes(), fits_.bytes()}));
  KVS_ASSIGN(zeros_, runtime.AllocateForCaller(std::ssize(zeros)));
  KVS_ASSIGN(stream_, runtime.CreateStream());
  const std::shared_ptr<void> stream(stream_, [&](Stream made) { runtime.DestroyStream(made); });
  KVS_TRY(runtime.CopyToDevice(zeros.data(), std::ssize(zeros), zeros_.get(), stream_));
  if (!resident()) return OkStatus();
  KVS_TRY(ForEachDescriptions([&](auto& list) -> Status {
    KVS_ASSIGN(list.device, runtime.AllocateForCaller(list.bytes()));
    return OkStatus();
  }));
  KVS_ASSIGN(written_, runtime.AllocateForCaller(std::ssize(progress_)));
  KVS_ASSIGN(workspace_, runtime.AllocateForCaller(limits_.workspace_bytes));
  KVS_TRY(ClearOnDevice());
  return runtime.Synchronize(stream_);
}

Status Step::SplitBatch(const int64_t* offsets) {
  const int64_t count = std::ssize(batch_);
  if (count > limits_.max_batch)
    return Invalid("count is %d; the step's max_batch is %d", count, limits_.max_batch);
  row_count_ = offsets != nullptr ? offsets[count] : count;
  if (offsets != nullptr) {
    KVS_ASSIGN(rows_, SplitRows("offsets", offsets, count, {.shape = {row_count_}}));
  } else {
    rows_.clear();
    for (int64_t row = 0; row < count; ++row) rows_.push_back({row, 1});
  }
  if (row_count_ > limits_.max_rows)
    return Invalid("the batch has %d rows; the step's max_rows is %d", row_count_,
                   limits_.max_rows);
  for (int64_t index = 0; index < count; ++index) {
    if (&batch_[index]->cache() != cache_.get())
      return Invalid("sequences[%d] belongs to another cache than the step", index);
    if (rows_[index].count > limits_.max_queries) {
      return Invalid("sequences[%d] has %d rows; the step's max_queries is %d", index,
                     rows_[index].count, limits_.max_queries);
    }
    for (const PageChain& chain : batch_[index]->chains()) {
      if (chain.length() + rows_[index].count <= limits_.max_keys) continue;
      return Invalid("sequences[%d] would have %d tokens; the step's max_keys is %d", index,
                     chain.length() + rows_[index].count, limits_.max_keys);
    }
  }
  return CheckDistinct(batch_);
}

Status Step::CheckPlan(int stored) const {
  const Append& append = appends_[stored];
  if (std::ssize(append.writes()) > most_writes_) {
    return FailedPrecondition(
        "the batch has %d pages to write or seal, and the step has room for %d; append once with "
        "kvs_batch_append, which seals any number",
        append.writes().size(), most_writes_);
  }
  for (size_t index = 0; index < batch_.size(); ++index) {
    const PageChain& chain = batch_[index]->chains()[stored];
    const int64_t oldest = Mask::WindowBegin(chain.layer().window, chain.length());
    if (rows_[index].count == 0 || oldest >= append.plan(index).oldest_page * kPageTokens) continue;
    return FailedPrecondition(
        "sequences[%d] has %d rows, and a window of %d would free tokens that the first row sees; "
        "give "
        "fewer, or raise max_rollback",
        index, rows_[index].count, chain.layer().window);
  }
  return OkStatus();
}

Status Step::PrepareAppends() {
  absl::InlinedVector<Append*, 128> appends;
  for (int stored = 0; stored < std::ssize(progress_); ++stored) {
    KVS_TRY(appends_.emplace_back(*cache_, stored, batch_, rows_).Prepare());
    KVS_TRY(CheckPlan(stored));
    appends.push_back(&appends_.back());
  }
  return Append::AcquireTogether(appends);
}

void Step::Describe() noexcept {
  for (int64_t stored = 0; stored < std::ssize(appends_); ++stored) {
    AttentionRequest* requests = requests_.OnHost(stored);
    for (int64_t index = 0; index < std::ssize(batch_); ++index) {
      const PageChain& chain = batch_[index]->chains()[stored];
      requests[index] = {.queries = rows_[index],
                         .table = chain.table().device_data(),
                         .paged_tokens = chain.length(),
                         .new_rows = {},
                         .first_held = chain.first_position(),
                         .index = index,
                         .sealed = chain.SealedPages(),
                         .divisors = chain.divisors().data()};
    }
    if (!resident()) continue;
    std::ranges::copy(appends_[stored].writes(), writes_.OnHost(stored));
    std::ranges::copy(appends_[stored].fits(), fits_.OnHost(stored));
  }
}

void Step::EraseDescriptions() noexcept {
  for (int64_t stored = 0; stored < std::ssize(appends_); ++stored) {
    std::fill_n(requests_.OnHost(stored), batch_.size(), AttentionRequest());
    if (!resident()) continue;
    std::fill_n(writes_.OnHost(stored), appends_[stored].writes().size(), PageWrite());
    std::fill_n(fits_.OnHost(stored), appends_[stored].fits().size(), DivisorFit());
  }
}

Status Step::SendDescriptions() {
  if (!resident()) return OkStatus();
  Runtime& runtime = backend().runtime();
  KVS_TRY(runtime.CopyOnDevice(zeros_.get(), std::ssize(progress_), written_.get(), stream_));
  return ForEachDescriptions([&](const auto& list) {
    return runtime.CopyToDevice(list.host.data(), list.bytes(), list.device.get(), stream_);
  });
}

// Zeros are requests without queries and writes without tokens. So a graph that is launched outside
// a batch does nothing, where it would have used pages and tables that may have changed hands.
Status Step::ClearOnDevice() {
  return ForEachDescriptions([&](const auto& list) {
    return backend().runtime().CopyOnDevice(zeros_.get(), list.bytes(), list.device.get(), stream_);
  });
}

Status Step::Begin(std::vector<std::shared_ptr<Sequence>> sequences, const int64_t* offsets,
                   Stream stream) {
  Runtime& runtime = backend().runtime();
  if (begun_) return FailedPrecondition("step has a batch already; call kvs_step_finish first");
  if (runtime.IsCapturing(stream))
    return FailedPrecondition(
        "stream is being captured; begin and finish a step outside the capture");
  const absl::Cleanup forget = [this] {
    if (!begun_) Forget();
  };
  held_ = std::move(sequences);
  for (const std::shared_ptr<Sequence>& sequence : held_) batch_.push_back(sequence.get());
  KVS_TRY(SplitBatch(offsets));
  KVS_TRY(PrepareAppends());
  // The last batch may still be reading the descriptions on another stream.
  KVS_TRY(runtime.Join(stream, stream != stream_));

  begun_ = true;
  stream_ = stream;
  for (Append& append : appends_) append.Advance();
  for (Sequence* sequence : batch_) sequence->set_in_step(true);
  Describe();
  // Only a device that has failed fails these.
  KVS_TRY(runtime.Join(stream, false));
  return SendDescriptions();
}

StatusOr<bool> Step::Admit(const Tensor& rows, Stream stream) const {
  const bool capturing = backend().runtime().IsCapturing(stream);
  if (!capturing && !begun_)
    return FailedPrecondition("step has no batch; call kvs_step_begin first");
  if (!capturing && resident() && stream != stream_)
    return Invalid("stream is not the one that began the step");
  const int64_t needed = capturing ? limits_.max_rows : row_count_;
  if (rows.shape[0] >= needed) return capturing;
  return Invalid("%s has %d rows; %s %d", rows.name, rows.shape[0],
                 capturing ? "a capture needs max_rows =" : "the batch has", needed);
}

Status Step::Write(int stored, const Tensor& keys, const Tensor& values, Stream stream,
                   int64_t late_layers) {
  if (!resident()) return appends_[stored].Write(keys, values, stream);
  const LayerStorage& layer = cache_->stored_layers()[stored].storage;
  const int64_t layers = std::max<int64_t>(late_layers, 1);
  const ResidentWrites lists{.data = writes_.OnDevice(stored),
                             .count = layers * writes_.width,
                             .fits = fits_.OnDevice(stored),
                             .fit_count = layer.levels_keys() ? layers * fits_.width : 0,
                             .written = static_cast<uint8_t*>(written_.get()) + stored,
                             .late_layers = late_layers};
  return backend().WritePages({&layer, {}, keys, values, lists}, stream);
}

Status Step::AppendLayer(int64_t layer, const Tensor& keys, const Tensor& values, Stream stream) {
  KVS_ASSIGN(const int stored, cache_->StoredIndex(layer));
  KVS_TRY(CheckOwnLayer(*cache_, layer));
  const Layer& target = cache_->stored_layers()[stored];
  KVS_TRY(CheckNewTokens(target.storage, keys, values));
  KVS_ASSIGN(const bool capturing, Admit(keys, stream));
  Progress& progress = progress_[stored];
  if (!capturing && progress.appended)
    return FailedPrecondition("layer %d has been appended already", layer);
  if (!resident()) {
    KVS_TRY(backend().CheckMagnitudes(FirstRows(keys, row_count_), target.key_limit, stream));
    KVS_TRY(backend().CheckMagnitudes(FirstRows(values, row_count_), target.value_limit, stream));
  }
  KVS_TRY(Write(stored, keys, values, stream));
  (capturing ? progress.captured : progress.appended) = true;
  return OkStatus();
}

Status Step::Attend(int64_t layer, AttentionArgs& args, Stream stream) {
  KVS_ASSIGN(const int stored, cache_->StoredIndex(layer));
  const Layer& source = cache_->stored_layers()[stored];
  KVS_TRY(CheckQueriesAndOutput(source.storage, args.queries, args.output));
  KVS_ASSIGN(const bool capturing, Admit(args.queries, stream));
  if (!capturing && !progress_[stored].appended && !progress_[stored].captured)
    return FailedPrecondition("layer %d has not been appended; call kvs_step_append first", layer);

  args.layer = &source.storage;
  args.mask.layer_window = source.window;
  if (resident()) {
    args.resident = {requests_.OnDevice(stored), limits_.max_batch, limits_.max_queries,
                     limits_.max_keys};
    args.scratch = {static_cast<uint8_t*>(workspace_.get()),
                    static_cast<size_t>(limits_.workspace_bytes)};
  } else {
    args.requests = {requests_.OnHost(stored), batch_.size()};
  }
  const BatchShape shape{
      .count = limits_.max_batch, .used_sequences = std::ssize(batch_), .used_rows = row_count_};
  KVS_TRY(CheckAttention(backend(), args, shape, stream));
  if (args.sparse != nullptr) KVS_TRY(CheckIndexed(source, layer));
  return backend().Attend(args, stream);
}

Status Step::WriteZeros(int stored, int64_t late_layers) {
  const LayerStorage& layer = cache_->stored_layers()[stored].storage;
  const auto zeros = [&](int64_t dim) {
    return Tensor{.data = static_cast<uint8_t*>(zeros_.get()),
                  .rank = 3,
                  .shape = {row_count_, layer.heads, dim},
                  .strides = {0, 0, sizeof(float)}};
  };
  return Write(stored, zeros(layer.key_dim),
               layer.values_in_keys ? Tensor() : zeros(layer.value_dim), stream_, late_layers);
}

// Only the device knows whether a captured layer was written. Like layers share one call, so a step
// that was launched pays for a few idle kernels in all.
Status Step::WriteUnlaunched() {
  const auto& layers = cache_->stored_layers();
  const int count = static_cast<int>(layers.size());
  for (int first = 0, end = 1; first < count; first = end++) {
    if (progress_[first].appended) continue;
    while (end < count && layers[end].storage == layers[first].storage) ++end;
    KVS_TRY(WriteZeros(first, end - first));
    for (int stored = first; stored < end; ++stored) progress_[stored].appended = true;
  }
  return OkStatus();
}

Status Step::Finish() {
  if (!begun_) return FailedPrecondition("step has no batch; call kvs_step_begin first");
  Runtime& runtime = backend().runtime();
  if (runtime.IsCapturing(stream_))
    return FailedPrecondition("the step's stream is being captured; finish it after the capture");
  Status status;
  for (int stored = 0; stored < std::ssize(progress_) && row_count_ > 0 && status.ok(); ++stored) {
    Progress& progress = progress_[stored];
    if (progress.appended || progress.captured) continue;
    status = WriteZeros(stored);
    // Never twice: a write may overwrite the page that it has sealed from.
    progress.appended = progress.zeroed = status.ok();
  }
  if (status.ok() && row_count_ > 0) status = WriteUnlaunched();
  // Even if there is no graph yet: one may be captured and launched before the next batch.
  if (status.ok() && resident()) status = ClearOnDevice();
  status.Update(runtime.Join(stream_, false));
  // The replaced pages still hold the only copy of some tokens, so the batch waits for another try.
  if (absl::IsResourceExhausted(status)) return status;
  const int64_t missed = std::ranges::count_if(progress_, &Progress::zeroed);
  Settle();
  if (!status.ok() || missed == 0) return status;
  return FailedPrecondition(
      "%d layers were not appended, so their new tokens are zeros; truncate to undo them", missed);
}

void Step::Settle() noexcept {
  EraseDescriptions();
  for (Append& append : appends_) append.Settle();
  for (Sequence* sequence : batch_) sequence->set_in_step(false);
  begun_ = false;
  Forget();
}

void Step::Forget() noexcept {
  for (Progress& progress : progress_) progress.appended = progress.zeroed = false;
  appends_.clear();
  batch_.clear();
  held_.clear();
}

}  // namespace kvs
