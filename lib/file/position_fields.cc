#include "file/position_fields.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "file/text.h"

namespace kvs {
namespace {

// "page:offset" for each, with commas between. They begin at the oldest page.
Status ParseRuns(const std::string& text, ChainExtent& extent) {
  std::vector<OffsetRun>& runs = extent.runs;
  for (const absl::string_view item : absl::StrSplit(text, ',', absl::SkipEmpty())) {
    const std::pair<absl::string_view, absl::string_view> fields =
        absl::StrSplit(item, absl::MaxSplits(':', 1));
    OffsetRun run{};
    const bool parsed = absl::SimpleAtoi(fields.first, &run.first_page) &&
                        absl::SimpleAtoi(fields.second, &run.offset);
    const bool follows =
        runs.empty() ? run.first_page == extent.oldest_page && run.offset <= 0
                     : run.first_page > runs.back().first_page && run.offset < runs.back().offset;
    if (!parsed || !follows || run.first_page >= extent.end_page() || run.offset < -kMaxTokens ||
        (run.offset != 0 && run.first_page * kPageTokens < extent.shifts.in_place)) {
      return Damaged("offsets has %s, which is not page:offset of a run that a shift can leave",
                     Quoted({item.data(), item.size()}));
    }
    runs.push_back(run);
  }
  return OkStatus();
}

}  // namespace

void WriteRope(const LayerSpec& spec, std::span<const LayerSpec> earlier, Record& record) {
  if (!spec.rope) return;
  if (const auto same = std::ranges::find(earlier, spec.rope, &LayerSpec::rope);
      same != earlier.end()) {
    record.emplace_back("rope_layer", int64_t{same - earlier.begin()});
    return;
  }
  // 17 digits give a double back exactly.
  record.emplace_back(
      "rope", absl::StrJoin(spec.rope->frequencies, ",", [](std::string* text, double frequency) {
        absl::StrAppendFormat(text, "%.17g", frequency);
      }));
  record.emplace_back("rope_start", spec.rope->start);
  record.emplace_back("rope_interleaved", int64_t{spec.rope->interleaved});
}

Status ReadRope(RecordReader& fields, std::span<const LayerSpec> earlier, LayerSpec& spec) {
  if (const std::optional<int64_t> same = fields.OptionalNumber("rope_layer")) {
    KVS_TRY(CheckRange("rope_layer", *same, 0, std::ssize(earlier) - 1));
    spec.rope = earlier[*same].rope;
    return OkStatus();
  }
  const std::string text = fields.Text("rope");
  if (text.empty()) return OkStatus();
  Rope rope{{}, fields.Number("rope_start"), fields.Number("rope_interleaved") != 0};
  for (const absl::string_view item : absl::StrSplit(text, ',')) {
    if (std::ssize(rope.frequencies) == RopeRule::kMostPairs ||
        !absl::SimpleAtod(item, &rope.frequencies.emplace_back())) {
      return Damaged("rope is not a list of at most %d numbers", RopeRule::kMostPairs);
    }
  }
  spec.rope = std::move(rope);
  return OkStatus();
}

void WriteShifts(const Layer& layer, const ChainExtent& extent, Record& record) {
  if (extent.shifts.in_place == kInt64Max) return;
  record.emplace_back("in_place", extent.shifts.in_place);
  if (!extent.runs.empty()) {
    record.emplace_back("offsets",
                        absl::StrJoin(extent.runs, ",", [](std::string* text, OffsetRun run) {
                          absl::StrAppend(text, run.first_page, ":", run.offset);
                        }));
  }
  if (extent.oldest_page > 0 && extent.oldest_page == extent.shifts.floor_page)
    record.emplace_back("cut_window", int64_t{1});
  if (extent.sealed.first < layer.ExactPages()) record.emplace_back("opens_sealed", int64_t{1});
}

RecordedShifts::RecordedShifts(RecordReader& fields) : in_place(fields.OptionalNumber("in_place")) {
  if (!in_place) return;
  offsets = fields.Text("offsets");
  cut_window = fields.Number("cut_window");
  opens_sealed = fields.Number("opens_sealed");
}

Status RecordedShifts::Complete(const Layer& layer, ChainExtent& extent) const {
  extent.sealed.first = std::max(extent.oldest_page, layer.ExactPages());
  if (!in_place) return OkStatus();
  if (layer.holds_entries() || *in_place % kPageTokens != 0)
    return Damaged("in_place is %d, which no shift of this layer leaves", *in_place);
  KVS_TRY(CheckRange("in_place", *in_place, layer.keep_first, extent.length));
  KVS_TRY(CheckRange("cut_window", cut_window, 0, extent.oldest_page > 0 ? 1 : 0));
  const bool may_open_sealed = *in_place == 0 && extent.oldest_page == 0 && layer.seals();
  KVS_TRY(CheckRange("opens_sealed", opens_sealed, 0, may_open_sealed ? 1 : 0));
  extent.shifts = {*in_place, cut_window != 0 ? extent.oldest_page : 0};
  if (opens_sealed != 0) extent.sealed.first = 0;
  if (!offsets.empty() && !layer.storage.rope.given())
    return Damaged("it has offsets, but no rope");
  return ParseRuns(offsets, extent);
}

}  // namespace kvs
