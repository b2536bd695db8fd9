#include "ops/step/step.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "core/blame.h"

namespace kvs {
namespace {

constexpr int64_t kMaxStepBatch = 65'535;
constexpr int64_t kMaxStepQueries = 65'536;
constexpr int64_t kMaxStepDescriptions = int64_t{1} << 24;
// For sequences whose sealing is behind, as after loading a file that a lazier cache saved.
constexpr int64_t kSpareWrites = 8;

// New tokens fall in some pages, and make at most as many again due for sealing.
int64_t MostWrites(const StepOptions& limits) {
  const int64_t filled = CeilDiv(limits.max_queries - 1, kPageTokens) + 1;
  const int64_t each = filled + CeilDiv(limits.max_queries, kPageTokens);
  return std::min(limits.max_batch * each, 3 * limits.max_batch + limits.max_rows / 32) +
         kSpareWrites;
}

}  // namespace

Status Step::NoBatch() {
  return FailedPrecondition("step has no batch; call kvs_step_begin first");
}

StatusOr<std::unique_ptr<Step>> Step::Make(std::shared_ptr<Cache> cache, StepOptions options) {
  KVS_TRY(CheckRange("max_batch", options.max_batch, 1, kMaxStepBatch));
  KVS_TRY(CheckRange("max_queries", options.max_queries, 1, kMaxStepQueries));
  KVS_TRY(CheckRange("max_keys", options.max_keys, 1, kMaxTokens));
  const int64_t full_rows = options.max_batch * options.max_queries;
  if (options.max_rows == 0) options.max_rows = full_rows;
  KVS_TRY(CheckRange("max_rows", options.max_rows, 1, full_rows));
  KVS_TRY(CheckRange("workspace_bytes", options.workspace_bytes, 0, int64_t{1} << 44));
  if (MostWrites(options) * std::ssize(cache->stored_layers()) > kMaxStepDescriptions) {
    return Invalid("max_batch is %d and max_rows is %d; a step may write at most 2^24 pages in all",
                   options.max_batch, options.max_rows);
  }
  std::unique_ptr<Step> step(new Step(std::move(cache), options));
  KVS_TRY(step->AllocateOnDevice());
  return step;
}

Step::Step(std::shared_ptr<Cache> cache, const StepOptions& options)
    : cache_(std::move(cache)),
      options_(options),
      most_writes_(MostWrites(options)),
      progress_(cache_->stored_layers().size()) {
  const int64_t layers = std::ssize(progress_);
  const auto holds_keys = [](const LayerSpec& spec) { return !spec.source && spec.ratio == 0; };
  const bool attends = std::ranges::any_of(cache_->layers().specs(), holds_keys);
  requests_ = description_.Add<AttentionRequest>(attends ? layers : 0, options.max_batch);
  writes_ = description_.Add<PageWrite>(resident() ? layers : 0, most_writes_);
  fits_ = description_.Add<DivisorFit>(resident() ? layers : 0, options.max_batch);
  written_ = description_.Add<uint32_t>(resident() ? 1 : 0, CeilDiv(layers, 4));
  if (std::ranges::any_of(cache_->stored_layers(), &Layer::holds_entries))
    entry_tables_.emplace(*cache_, description_, options.max_batch, options.max_rows,
                          options.max_keys);
  ended_.reserve(options.max_batch);
}

// Nobody is left to be told that a layer got zeros, so such a batch is undone.
Step::~Step() {
  if (!begun_) return;
  try {
    if (const StatusOr<int64_t> missed = End(); !missed.ok() || *missed > 0) Undo().IgnoreError();
  } catch (const std::bad_alloc&) {  // The pages must be given back all the same.
  }
  for (Member& member : members_) member.withdrawn = member.sequence->undoable();
  if (begun_) Settle();
}

Status Step::AllocateOnDevice() {
  Runtime& runtime = backend().runtime();
  int64_t widest = 0;
  int64_t closed = 0;
  for (const Layer& layer : cache_->stored_layers()) {
    widest = std::max<int64_t>({widest, layer.storage.key_dim, layer.storage.value_dim});
    if (layer.has_state())
      closed = std::max(closed, entry_tables_->MostClosed(layer.ratio) * layer.storage.key_dim);
  }
  const int64_t zero_bytes = widest * int64_t{sizeof(float)};
  KVS_ASSIGN(zeros_, runtime.AllocateForCaller(zero_bytes));
  if (closed > 0) {
    KVS_ASSIGN(closed_, runtime.AllocateForCaller(closed * int64_t{sizeof(float)}));
  }
  if (resident()) {
    KVS_ASSIGN(workspace_, runtime.AllocateForCaller(options_.workspace_bytes));
  }
  KVS_ASSIGN(stream_, runtime.CreateStream());
  const absl::Cleanup destroy = [&] { runtime.DestroyStream(stream_); };
  const RowCopy zeros{nullptr, zeros_.get(), 1, zero_bytes, zero_bytes};
  KVS_TRY(runtime.Scatter({&zeros, 1}, stream_));
  KVS_TRY(description_.Allocate(backend(), stream_));
  return runtime.Synchronize(stream_);
}

bool Step::HasRows() const {
  return std::ranges::any_of(rows_, [](const RowRange& rows) { return rows.count > 0; });
}

Status Step::CheckMember(int64_t index) const {
  const Sequence& sequence = *batch_[index];
  const int64_t rows = rows_[index].count;
  if (&sequence.cache() != cache_.get())
    return Invalid("sequences[%d] belongs to another cache than the step", index);
  if (rows > options_.max_queries) {
    return Invalid("sequences[%d] has %d rows; the step's max_queries is %d", index, rows,
                   options_.max_queries);
  }
  if (const int64_t length = sequence.LongestLength() + rows; length > options_.max_keys) {
    return Invalid("sequences[%d] would have %d tokens; the step's max_keys is %d", index, length,
                   options_.max_keys);
  }
  return OkStatus();
}

Status Step::SplitBatch(const int64_t* offsets) {
  const int64_t count = std::ssize(batch_);
  if (count > options_.max_batch)
    return Invalid("count is %d; the step's max_batch is %d", count, options_.max_batch);
  row_count_ = offsets != nullptr ? offsets[count] : count;
  if (offsets != nullptr) {
    KVS_ASSIGN(rows_, SplitRows("offsets", offsets, count, {.shape = {row_count_}}));
  } else {
    rows_.clear();
    for (int64_t row = 0; row < count; ++row) rows_.push_back({row, 1});
  }
  if (row_count_ > options_.max_rows)
    return Invalid("the batch has %d rows; the step's max_rows is %d", row_count_,
                   options_.max_rows);
  for (int64_t index = 0; index < count; ++index) KVS_TRY(Blame(index, CheckMember(index)));
  KVS_TRY(CheckDistinct(batch_));
  return entry_tables_ ? entry_tables_->Plan(batch_, rows_) : OkStatus();
}

void Step::MakeUndoable() {
  const Cache::LockedPool pool(*cache_);
  for (size_t index = 0; index < members_.size(); ++index) {
    if (batch_[index]->undoable()) continue;
    Checkpoint checkpoint = batch_[index]->CheckpointFor(*pool, rows_[index].count);
    checkpoint.MakeRoom();
    checkpoint.Hold(*pool);
    batch_[index]->BeginUndoable(std::move(checkpoint));
    members_[index].made_undoable = true;
  }
}

Status Step::CheckPlan(int stored) const {
  const Append& append = appends_[stored];
  if (std::ssize(append.writes()) > most_writes_) {
    return FailedPrecondition(
        "the batch has %d pages to write or seal, and the step has room for %d; append once with "
        "kvs_batch_append, which seals any number",
        append.writes().size(), most_writes_);
  }
  for (int64_t index = 0; index < std::ssize(batch_); ++index) {
    const PageChain& chain = batch_[index]->chains()[stored];
    const int64_t oldest = Mask::WindowBegin(chain.layer().window, chain.length());
    const int64_t kept = append.plan(index).oldest_page;
    if (kept == chain.oldest_page() || oldest >= kept * kPageTokens) continue;
    return OfSequence(
        index, FailedPrecondition("sequences[%d] has %d rows, and a window of %d would free tokens "
                                  "that the first row sees; give fewer, or raise max_rollback",
                                  index, rows_[index].count, chain.layer().window));
  }
  return OkStatus();
}

Status Step::PrepareAppends() {
  absl::InlinedVector<Append*, 128> appends;
  for (int stored = 0; stored < std::ssize(progress_); ++stored) {
    const Layer& layer = cache_->stored_layers()[stored];
    const std::span<const RowRange> added =
        layer.has_state() ? entry_tables_->Closed(layer.ratio) : rows();
    KVS_TRY(appends_.emplace_back(*cache_, stored, batch_, added).Prepare());
    KVS_TRY(CheckPlan(stored));
    appends.push_back(&appends_.back());
  }
  return Append::AcquireTogether(appends);
}

void Step::ChooseSlots() noexcept {
  int64_t writes = 0;
  int64_t fits = 0;
  for (const Append& append : appends_) {
    writes = std::max<int64_t>(writes, std::ssize(append.writes()));
    fits = std::max<int64_t>(fits, std::ssize(append.fits()));
  }
  description_.Use(requests_, std::ssize(batch_));
  description_.Use(writes_, writes);
  description_.Use(fits_, fits);
  description_.Use(written_, CeilDiv(std::ssize(progress_), 4));
  description_.Set(written_, 0, {});
  if (entry_tables_) entry_tables_->ChooseSlots(std::ssize(batch_), row_count_);
}

void Step::Describe() noexcept {
  for (int64_t stored = 0; stored < std::ssize(appends_); ++stored) {
    const std::span<AttentionRequest> requests = description_.OnHost(requests_, stored);
    for (int64_t index = 0; index < std::ssize(requests); ++index) {
      const PageChain& chain = batch_[index]->chains()[stored];
      requests[index] = {.queries = rows_[index],
                         .table = chain.table().device_data(),
                         .paged_tokens = chain.length(),
                         .new_rows = {},
                         .first_held = chain.first_position(),
                         .index = index,
                         .sealed = chain.SealedPages(),
                         .divisors = chain.divisors().data()};
      requests[index].marks.offsets = chain.device_offsets();
    }
    description_.Set(writes_, stored, appends_[stored].writes());
    description_.Set(fits_, stored, appends_[stored].fits());
  }
  if (entry_tables_) entry_tables_->Describe(batch_, rows_);
}

Status Step::Begin(std::vector<std::shared_ptr<Sequence>> sequences, const int64_t* offsets,
                   Stream stream) {
  Runtime& runtime = backend().runtime();
  if (begun_) return FailedPrecondition("step has a batch already; call kvs_step_finish first");
  if (runtime.IsCapturing(stream))
    return FailedPrecondition(
        "stream is being captured; begin and finish a step outside the capture");
  ended_.clear();
  const absl::Cleanup forget = [this] {
    if (!begun_) Forget();
  };
  for (std::shared_ptr<Sequence>& sequence : sequences) {
    batch_.push_back(sequence.get());
    members_.push_back({std::move(sequence)});
  }
  KVS_TRY(SplitBatch(offsets));
  if (options_.undoable) MakeUndoable();
  KVS_TRY(PrepareAppends());
  // The last batch may still be reading the description on another stream, even if its handle was
  // the same: another thread's default stream, or one that has been destroyed.
  KVS_TRY(runtime.Join(stream, /*after_others=*/true));

  begun_ = true;
  stream_ = stream;
  for (Append& append : appends_) append.Advance();
  for (Sequence* sequence : batch_) sequence->set_in_step(true);
  ChooseSlots();
  Describe();
  // Only a device that has failed fails these.
  KVS_TRY(runtime.Join(stream, false));
  Status status = description_.Send(stream);
  description_.Use(written_, 0);  // From now on it is the kernels'.
  return status;
}

void Step::Omit(size_t index) noexcept {
  if (std::exchange(members_[index].withdrawn, true)) return;
  for (size_t stored = 0; stored < appends_.size(); ++stored) {
    const Layer& layer = cache_->stored_layers()[stored];
    // The new entries are made without gaps.
    const int64_t closed = layer.has_state() ? entry_tables_->Closed(layer.ratio)[index].count : 0;
    appends_[stored].Omit(index, closed);
  }
  if (entry_tables_) entry_tables_->Omit(index);
  rows_[index].count = 0;
}

Status Step::Withdraw(int64_t index) {
  KVS_TRY(CheckCanEnd());
  if (index < 0 || index >= std::ssize(members_)) {
    return OutOfRange("index is %d; it must be below the batch's %d sequences, or KVS_NONE for all",
                      index, members_.size());
  }
  if (!batch_[index]->undoable()) {
    return OfSequence(index, FailedPrecondition("sequences[%d] can leave the batch only if that is "
                                                "undoable; make the step with KVS_STEP_UNDOABLE",
                                                index));
  }
  Omit(index);
  Describe();
  return description_.Send(stream_);
}

Status Step::CheckCanEnd() const {
  if (!begun_) return NoBatch();
  if (!backend().runtime().IsCapturing(stream_)) return OkStatus();
  return FailedPrecondition("the step's stream is being captured; finish it after the capture");
}

// A layer's older tokens may have to move to its new pages, so it is written, with zeros for the
// new ones. Only the device knows whether a captured layer was. Like layers share one call for
// that, so a step that was launched pays for a few idle kernels in all.
Status Step::FillMissedLayers() {
  const auto& layers = cache_->stored_layers();
  const int count = static_cast<int>(layers.size());
  for (int stored = 0; stored < count; ++stored) {
    Progress& progress = progress_[stored];
    if (progress.appended || progress.captured) continue;
    KVS_TRY(WriteZeros(stored));
    // Never twice: a write may overwrite the page that it has sealed from.
    progress.appended = progress.zeroed = true;
  }
  for (int first = 0, end = 1; first < count; first = end++) {
    if (progress_[first].appended) continue;
    while (end < count && layers[end].storage == layers[first].storage) ++end;
    KVS_TRY(WriteZeros(first, end - first));
    for (int stored = first; stored < end; ++stored) progress_[stored].appended = true;
  }
  return OkStatus();
}

StatusOr<int64_t> Step::End() {
  KVS_TRY(CheckCanEnd());
  int64_t missed = 0;
  for (int64_t layer = 0; HasRows() && layer < std::ssize(cache_->layers().specs()); ++layer) {
    const Progress& progress = progress_[cache_->layers().StoredIndex(layer)];
    const bool lacking = progress.zeroed || !(progress.appended || progress.captured);
    missed += lacking && !cache_->IsShared(layer) ? 1 : 0;
  }
  for (size_t index = 0; missed > 0 && options_.undoable && index < members_.size(); ++index)
    Omit(index);
  Status status = HasRows() ? FillMissedLayers() : OkStatus();
  // Even if there is no graph yet: one may be captured and launched before the next batch.
  if (status.ok()) status = description_.Clear(stream_);
  status.Update(backend().runtime().Join(stream_, false));
  // The replaced pages still hold the only copy of some tokens, so the batch waits for another try.
  if (absl::IsResourceExhausted(status)) return status;
  Settle();
  KVS_TRY(status);
  return missed;
}

Status Step::Finish() {
  KVS_ASSIGN(const int64_t missed, End());
  if (missed > 0) {
    return FailedPrecondition("%d layers were not appended, so %s", missed,
                              options_.undoable
                                  ? "the batch has been undone"
                                  : "their new tokens are zeros; undo the step, or truncate");
  }
  ended_.clear();
  return OkStatus();
}

Status Step::Undo() {
  if (!begun_ && ended_.empty()) return NoBatch();
  if (begun_) {
    KVS_TRY(CheckCanEnd());
    for (size_t index = 0; index < members_.size(); ++index) {
      if (batch_[index]->undoable()) Omit(index);
    }
    if (HasRows()) {
      Describe();
      KVS_TRY(description_.Send(stream_));
    }
    KVS_TRY(End().status());
  }
  return TakeBackEnded();
}

// Leaves alone a sequence that has changed since.
Status Step::TakeBackEnded() {
  const absl::Cleanup forget = [this] { ended_.clear(); };
  Status status;
  for (const Ended& ended : ended_) {
    const std::shared_ptr<Sequence> sequence = ended.sequence.lock();
    if (sequence == nullptr || sequence->LongestLength() != ended.length) continue;
    if (sequence->undoable() && sequence->CheckNotInStep().ok()) {
      sequence->Undo(*Cache::LockedPool(*cache_));
    } else if (ended.rows > 0) {
      status.Update(sequence->Truncate(ended.length - ended.rows));
    }
  }
  return status;
}

void Step::Settle() noexcept {
  description_.Erase();
  for (Append& append : appends_) append.Settle();
  for (size_t index = 0; index < members_.size(); ++index) {
    const Member& member = members_[index];
    member.sequence->set_in_step(false);
    if (!member.withdrawn)
      ended_.push_back({member.sequence, member.sequence->LongestLength(), rows_[index].count});
  }
  begun_ = false;
  Forget();
}

void Step::Forget() noexcept {
  for (Progress& progress : progress_) progress.appended = progress.zeroed = false;
  appends_.clear();
  for (const Member& member : members_) {
    if (!member.withdrawn && !member.made_undoable) continue;
    const Cache::LockedPool pool(*cache_);
    member.withdrawn ? member.sequence->Undo(*pool) : member.sequence->Keep(*pool);
  }
  batch_.clear();
  members_.clear();
  rows_.clear();
}

}  // namespace kvs
