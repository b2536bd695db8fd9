// A step's calls on one layer. They only queue kernels, so they can be captured.
#include "core/tensor_axes.h"
#include "ops/attention/call_checks.h"
#include "ops/batch_rows.h"
#include "ops/step/step.h"

namespace kvs {

StatusOr<bool> Step::Admit(const Tensor& rows, Stream stream) const {
  const bool capturing = backend().runtime().IsCapturing(stream);
  if (!capturing && !begun_) return NoBatch();
  if (!capturing && resident() && stream != stream_)
    return Invalid("stream is not the one that began the step");
  const int64_t needed = capturing ? options_.max_rows : row_count_;
  if (rows.shape[0] >= needed) return capturing;
  return Invalid("%s has %d rows; %s %d", rows.name, rows.shape[0],
                 capturing ? "a capture needs max_rows =" : "the batch has", needed);
}

StatusOr<StepRows> Step::AdmitEntryRows(Tensor& rows, Stream stream) const {
  KVS_ASSIGN(const bool capturing, Admit(rows, stream));
  rows = FirstRows(rows, capturing ? options_.max_rows : row_count_);
  return StepRows{entry_tables_->Ranges(), entry_tables_->Owners(), options_.max_queries,
                  workspace()};
}

Status Step::CheckAppended(int64_t layer, Stream stream) const {
  const int stored = cache_->layers().StoredIndex(layer);
  const Progress& progress = progress_[stored];
  if (progress.appended || progress.captured || backend().runtime().IsCapturing(stream))
    return OkStatus();
  return FailedPrecondition(
      "layer %d has not been appended; call %s first", layer,
      cache_->stored_layers()[stored].has_state() ? "kvs_compress" : "kvs_step_append");
}

Status Step::CheckNotAppended(int64_t layer, int stored, bool capturing) const {
  if (capturing || !progress_[stored].appended) return OkStatus();
  return FailedPrecondition("layer %d has been appended already", layer);
}

Status Step::Write(int stored, const Tensor& keys, const Tensor& values, Stream stream,
                   int64_t late_layers) {
  if (!resident()) return appends_[stored].Write(keys, values, stream);
  const LayerStorage& layer = cache_->stored_layers()[stored].storage;
  const int64_t layers = std::max<int64_t>(late_layers, 1);
  const std::span<PageWrite> writes = description_.Slots(writes_, stored);
  const std::span<DivisorFit> fits = description_.Slots(fits_, stored);
  auto* const written = reinterpret_cast<uint8_t*>(description_.Slots(written_, 0).data());
  const ResidentWrites lists{.data = writes.data(),
                             .count = layers * std::ssize(writes),
                             .fits = fits.data(),
                             .fit_count = layer.levels_keys() ? layers * std::ssize(fits) : 0,
                             .written = written + stored,
                             .late_layers = late_layers};
  return backend().WritePages({&layer, {}, keys, values, lists}, stream);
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

Status Step::AppendLayer(int64_t layer, const Tensor& keys, const Tensor& values, Stream stream) {
  KVS_ASSIGN(const int stored, AppendedLayer(*cache_, layer));
  KVS_TRY(CheckOwnLayer(*cache_, layer));
  const Layer& target = cache_->stored_layers()[stored];
  KVS_TRY(CheckNewTokens(target.storage, keys, values));
  KVS_ASSIGN(const bool capturing, Admit(keys, stream));
  KVS_TRY(CheckNotAppended(layer, stored, capturing));
  KVS_TRY(CheckRowsBeforeCoding(backend(), keys, rows(), target.key_limit, stream));
  KVS_TRY(CheckRowsBeforeCoding(backend(), values, rows(), target.value_limit, stream));
  KVS_TRY(Write(stored, keys, values, stream));
  (capturing ? progress_[stored].captured : progress_[stored].appended) = true;
  return OkStatus();
}

// The state is written first, since the compressor reads earlier tokens through its new table.
// Writing it again does no harm, because it never seals.
Status Step::Compress(int64_t layer, CompressArgs& args, Stream stream) {
  const int stored = cache_->layers().StoredIndex(layer);
  const int state = stored + 1;
  const bool capturing = backend().runtime().IsCapturing(stream);
  KVS_TRY(CheckNotAppended(layer, stored, capturing));
  args.lengths = entry_tables_->Bases(1);
  args.state = &cache_->stored_layers()[state].storage;
  args.state_chains = entry_tables_->Chains(state);
  args.closed = {"the new entries",
                 static_cast<uint8_t*>(closed_.get()),
                 Type::kF32,
                 2,
                 {entry_tables_->MostClosed(args.ratio), args.dim},
                 {args.dim * int64_t{sizeof(float)}, sizeof(float)}};
  KVS_TRY(Write(state, args.values, args.gates, stream));
  KVS_TRY(backend().Compress(args, stream));
  KVS_TRY(CheckRowsBeforeCoding(backend(), args.closed, entry_tables_->Closed(args.ratio),
                                cache_->stored_layers()[stored].key_limit, stream));
  KVS_TRY(Write(stored, args.closed, {}, stream));
  for (const int written : {stored, state})
    (capturing ? progress_[written].captured : progress_[written].appended) = true;
  return OkStatus();
}

Status Step::Attend(int64_t layer, AttentionArgs& args, Stream stream) {
  KVS_ASSIGN(const int stored, cache_->StoredIndex(layer));
  const Layer& source = cache_->stored_layers()[stored];
  KVS_TRY(CheckQueriesAndOutput(source.storage, args.queries, args.output));
  KVS_ASSIGN(const bool capturing, Admit(args.queries, stream));
  KVS_TRY(CheckAppended(layer, stream));

  args.layer = &source.storage;
  args.mask.layer_window = source.window;
  args.mask.keep_first = source.keep_first;
  args.rope = source.storage.rope;  // Always, since a graph must serve later shifts.
  const std::span<AttentionRequest> requests = description_.Slots(requests_, stored);
  if (resident()) {
    args.resident = {requests.data(), options_.max_batch, options_.max_queries, options_.max_keys};
    args.scratch = workspace();
  } else {
    args.requests = requests;
  }
  // A graph's launches are fixed and its batches are not, so it is not told of this one's tables.
  absl::InlinedVector<MirroredRequest, 16> mirrors;
  for (size_t index = 0; resident() && !capturing && index < batch_.size(); ++index) {
    const PageTable& table = batch_[index]->chains()[stored].table();
    mirrors.push_back(table.Mirror(description_.OnHost(requests_, stored)[index]));
  }
  args.mirrors = mirrors;
  if (args.positions.given() || args.bias.given()) KVS_TRY(CheckLists(args));
  KVS_TRY(CheckAttention(backend(), args, {.count = options_.max_batch, .rows = rows()}, stream));
  if (args.sparse != nullptr) KVS_TRY(CheckIndexed(source, layer));
  return backend().Attend(args, stream);
}

}  // namespace kvs
