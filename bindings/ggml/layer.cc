#include "layer.h"

#include <map>
#include <numeric>
#include <string_view>
#include <utility>

#include "attend.h"
#include "attention_node.h"

namespace kvs_ggml {
namespace {

// A restore seals as it goes, so that it never holds much in 16 bits.
constexpr int64_t kMostDuePages = 8;
// Cells that are read together, in the order of their pages.
constexpr int64_t kReadCells = 4096;
constexpr size_t kMostFirstKeys = 1024;
constexpr int64_t kHashedChannels = 16;

uint32_t HashOf(const Half* keys, int64_t width) {
  const size_t bytes = std::min(width, kHashedChannels) * sizeof(Half);
  return static_cast<uint32_t>(
      std::hash<std::string_view>()({reinterpret_cast<const char*>(keys), bytes}));
}

}  // namespace

Layer::Layer(kvs_context* context, Team& team, int index, const LayerShape& shape,
             Cell stream_cells, const LayerSettings& settings)
    : context_(context),
      team_(team),
      index_(index),
      shape_(shape),
      stream_cells_(stream_cells),
      budget_(settings.budget),
      store_(context, shape, settings),
      precision_(settings.precision()) {}

int64_t Layer::f16_bytes() const {
  return map_.live_cells() * (shape_.Width(kKeys) + shape_.Width(kValues)) *
         static_cast<int64_t>(sizeof(Half));
}

Place Layer::PlaceBefore(Cell cell, Cell last) const {
  return last >= 0 && last / stream_cells_ == cell / stream_cells_ ? map_.PlaceOf(last) : Place();
}

void Layer::Stage(Side side, const ggml_tensor& rows, const ggml_tensor& cells) {
  if (!staged_[side].cells.empty()) {
    PlaceStaged(nullptr);
    store_.Seal(map_, false, team_.threads());
  }
  const std::span ids(static_cast<const int64_t*>(cells.data), rows.ne[1]);
  const int64_t width = shape_.Width(side);
  Staged staged{{ids.begin(), ids.end()}, std::vector<Half>(ids.size() * width)};
  for (int64_t row = 0; row < rows.ne[1]; ++row) {
    const void* from = static_cast<const uint8_t*>(rows.data) + row * rows.nb[1];
    if (rows.type == GGML_TYPE_F16) {
      std::copy_n(static_cast<const Half*>(from), width, &staged.rows[row * width]);
    } else {
      ggml_fp32_to_fp16_row(static_cast<const float*>(from), &staged.rows[row * width], width);
    }
  }
  staged_[side] = std::move(staged);
}

void Layer::PlaceStaged(Planner* planner) {
  Staged keys = std::exchange(staged_[kKeys], {});
  const Staged values = std::exchange(staged_[kValues], {});
  if (keys.cells.empty() && values.cells.empty()) return;
  progress_ = {};
  try {
    for (const Cell cell : keys.cells) map_.Erase(cell);
    if (planner != nullptr && planner->mask().rows() == std::ssize(keys.cells)) {
      PlaceByMask(keys, *planner);
    } else {
      PlaceByCell(keys);
    }
    for (size_t row = 0; row < values.cells.size(); ++row)
      WriteValues(values.cells[row], &values.rows[row * shape_.Width(kValues)]);
  } catch (...) {
    for (const Cell cell : keys.cells.empty() ? values.cells : keys.cells) Lose(cell, 1);
    throw;
  }
}

// Each group of queries follows the newest token that it sees.
void Layer::PlaceByMask(Staged& keys, Planner& planner) {
  const Mask& mask = planner.mask();
  const int64_t width = shape_.Width(kKeys);
  const Place* tail = planner.Tails(map_).data();
  for (const QueryGroup& group : mask.groups()) {
    Place after = *tail++;
    for (int64_t row = group.first_row; row < group.first_row + group.rows; ++row) {
      const int64_t token = mask.QueryOf(row);
      if (!after.exists()) {
        if (first_keys_.size() == kMostFirstKeys) first_keys_.clear();
        first_keys_.insert(HashOf(&keys.rows[token * width], width));
      }
      PlaceKeys(keys.cells[token], after, &keys.rows[token * width]);
      after = map_.PlaceOf(keys.cells[token]);
    }
  }
}

// Some draft models write a few cells at a time, and attend only in a later graph.
void Layer::PlaceByCell(Staged& keys) {
  for (size_t row = 0; row < keys.cells.size(); ++row) {
    const Cell cell = keys.cells[row];
    PlaceKeys(cell, PlaceBefore(cell, cell - 1), &keys.rows[row * shape_.Width(kKeys)]);
  }
}

// Keys are turned back into the frame of the token before, so that a sequence has few frames
// however often it is shifted.
void Layer::PlaceKeys(Cell cell, Place after, Half* row) {
  map_.Erase(cell);
  const bool lives = after.exists() && map_.pages()[after.page()].live != 0;
  const Place place = map_.Append(cell, lives ? after : Place());
  store_.Forget(place, kValues);
  turner_.Turn(row, -int64_t{map_.pages()[place.page()].OffsetOf(place.slot())});
  store_.Write(place, kKeys, row);
}

void Layer::WriteValues(Cell cell, const Half* row) {
  if (const Place place = map_.PlaceOf(cell); place.exists()) store_.Write(place, kValues, row);
}

void Layer::Attend(const ggml_tensor& node, Planner& planner) {
  const std::vector<Cell> batch = staged_[kKeys].cells;
  const int64_t cells_before = map_.live_cells();
  PlaceStaged(&planner);
  progress_ = {};
  saved_.EndSave();
  const Plan& plan = Prepare(planner);
  const Rope* rope = rope_.frequencies.empty() ? nullptr : &rope_;
  if (!kvs_ggml::Attend({context_, node, planner.mask(), plan, store_, rope, index_, budget_,
                         precision_, team_.threads()}))
    throw Unusable();
  // Without memory to seal into, a batch that adds cells fails, and gives its pages back. One that
  // only overwrites goes on, so that a server can take the next request in the failed one's cells.
  try {
    store_.Seal(map_, false, team_.threads());
    Pack(map_.Remnants(plan.pages));
  } catch (const std::bad_alloc&) {
    if (map_.live_cells() <= cells_before) return;
    for (const Cell cell : batch) Lose(cell, 1);
    throw;
  }
}

const Plan& Layer::Prepare(Planner& planner) {
  const Plan* plan = &planner.PlanFor(map_);
  if (!plan->unplaced.empty()) {
    FillUnplaced(plan->unplaced);
    plan = &planner.PlanFor(map_);
  }
  if (plan->scattered.empty()) return *plan;
  // Groups may share cells, so what one packs another must not pack again.
  std::vector<bool> packed(map_.end());
  for (std::vector<Cell> cells : plan->scattered) {
    std::erase_if(cells, [&](Cell cell) { return packed[cell]; });
    for (const Cell cell : cells) packed[cell] = true;
    Pack(cells);
  }
  return planner.PlanFor(map_);
}

// Stock llama.cpp reads such cells as the zeros that it cleared them to.
void Layer::FillUnplaced(std::vector<Cell> cells) {
  if (lost_) throw Unusable();
  std::ranges::sort(cells);
  std::vector<Half> zeros(std::max(shape_.Width(kKeys), shape_.Width(kValues)));
  Cell last = -1;
  for (const Cell cell : cells) {
    if (cell == last) continue;
    PlaceKeys(cell, PlaceBefore(cell, last), zeros.data());
    if (!shape_.values_in_keys) WriteValues(cell, zeros.data());
    last = cell;
  }
}

void Layer::Pack(std::span<const Cell> cells) {
  std::vector<Half> rows[kSides];
  while (!cells.empty()) {
    const auto some = cells.first(std::min<size_t>(cells.size(), kMostDuePages * kSlots));
    cells = cells.subspan(some.size());
    for (int side = 0; side < shape_.sides(); ++side) {
      rows[side].resize(some.size() * shape_.Width(static_cast<Side>(side)));
      ReadCells(static_cast<Side>(side), some, rows[side].data());
    }
    Place place;
    for (size_t i = 0; i < some.size(); ++i) {
      place = map_.Pack(some[i], place);
      store_.Write(place, kKeys, &rows[kKeys][i * shape_.Width(kKeys)]);
      if (!shape_.values_in_keys) WriteValues(some[i], &rows[kValues][i * shape_.Width(kValues)]);
    }
    store_.Seal(map_, false, team_.threads());
  }
}

Failure Layer::Unusable() const {
  Failure failure("in layer " + std::to_string(index_) +
                  ", a key or value is not finite (it is NaN, or too large for f16)" +
                  (lost_ ? ", or was lost when memory ran out" : "") +
                  "; remove that sequence to go on");
  return failure;
}

// After a failure llama.cpp decodes as if the shift were done, and later repeats it in every layer.
// So the cells that should have moved are lost.
bool Layer::Shift(const ggml_tensor& node) {
  const std::span distances(static_cast<const int32_t*>(node.src[1]->data), node.ne[2]);
  try {
    PlaceStaged(nullptr);
    progress_ = {};
    std::optional<Rope> rope = Rope::Of(node, *RootOf(&node), shape_, team_);
    if (!rope || (!rope_.frequencies.empty() && rope != rope_)) return false;
    rope_ = std::move(*rope);
    for (Cell cell = 0; cell < map_.end(); ++cell) map_.Shift(cell, distances[cell]);
    return true;
  } catch (...) {
    for (Cell cell = 0; cell < std::ssize(distances); ++cell) {
      if (distances[cell] != 0) Lose(cell, 1);
    }
    throw;
  }
}

void Layer::Read(Side side, Cell first, int64_t count, Half* rows) {
  PlaceStaged(nullptr);
  for (int64_t done = 0; done < count; done += kReadCells) {
    std::vector<Cell> cells(std::min(kReadCells, count - done));
    std::iota(cells.begin(), cells.end(), static_cast<Cell>(first + done));
    ReadCells(side, cells, rows + done * shape_.Width(side));
  }
  if (side != kKeys) return;
  if (progress_.saved_keys < 0 || first <= progress_.saved_keys) saved_.BeginSave();
  const int64_t width = shape_.Width(kKeys);
  for (Cell cell = first; cell < first + count; ++cell)
    saved_.Record(HashOf(rows + (cell - first) * width, width), map_, map_.PlaceOf(cell));
  progress_ = {.saved_keys = static_cast<Cell>(first + count - 1)};
}

void Layer::ReadCells(Side side, std::span<const Cell> cells, Half* rows) {
  const int64_t width = shape_.Width(side);
  std::vector<int32_t> order(cells.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int32_t i) { return map_.PlaceOf(cells[i]).page(); });
  for (const int32_t i : order) {
    Half* row = rows + i * width;
    const Place place = map_.PlaceOf(cells[i]);
    if (!place.exists()) {
      std::fill_n(row, width, lost_ ? kNan : 0);
      continue;
    }
    store_.Read(place, side, row);
    if (side == kKeys) turner_.Turn(row, map_.pages()[place.page()].OffsetOf(place.slot()));
  }
}

void Layer::ReadAll(Side side, Half* tensor) {
  PlaceStaged(nullptr);
  for (Cell first = 0, end = 0; first < map_.end(); first = end + 1) {
    for (end = first; map_.PlaceOf(end).exists();) ++end;
    Read(side, first, end - first, tensor + first * shape_.Width(side));
  }
}

void Layer::Write(Side side, Cell first, int64_t count, const Half* rows) {
  PlaceStaged(nullptr);
  Cell last = std::exchange(progress_, {}).restored_keys;
  for (Cell cell = first; cell < first + count; ++cell) {
    const Half* row = rows + (cell - first) * shape_.Width(side);
    if (side == kKeys) {
      RestoreKeys(cell, last < cell ? last : -1, row);
      progress_.restored_keys = last = cell;
    } else {
      WriteValues(cell, row);
    }
    if (store_.pages_due() > kMostDuePages) store_.Seal(map_, true, team_.threads());
  }
  store_.Seal(map_, true, team_.threads());
}

// A state gives no mask. Unless it is the last one saved, cells that rise within a stream are taken
// for one sequence.
void Layer::RestoreKeys(Cell cell, Cell last, const Half* row) {
  const int64_t width = shape_.Width(kKeys);
  const uint32_t hash = HashOf(row, width);
  if (last < 0) saved_.BeginRestore();
  map_.Erase(cell);
  if (const Place place = saved_.Replay(hash, map_, cell); place.exists()) {
    store_.Forget(place, kValues);
    return store_.Write(place, kKeys, row);
  }
  const Place after = PlaceBefore(cell, last);
  const bool in_first_page = after.exists() && after.slot() + 1 < kSlots &&
                             map_.pages()[after.page()].age == Page::Age::kFirst;
  const bool begins = !in_first_page && first_keys_.contains(hash);
  PlaceKeys(cell, begins ? Place() : after, std::vector(row, row + width).data());
}

void Layer::Lose(Cell first, int64_t count) {
  for (Cell cell = first; cell < first + count; ++cell) map_.Erase(cell);
  lost_ = true;
  progress_.restored_keys = -1;  // The pages that a restore was filling may be gone.
}

bool Layer::CopyStream(Side side, Cell from, Cell to) {
  if (side == kValues) return std::exchange(progress_, {}).copied == std::pair(from, to);
  try {
    PlaceStaged(nullptr);
    progress_ = {.copied = {from, to}};
    for (Cell cell = to; cell < to + stream_cells_; ++cell) map_.Erase(cell);
    std::map<std::pair<int64_t, int32_t>, std::vector<Cell>> sources;  // By order and page.
    for (Cell cell = from; cell < from + stream_cells_; ++cell) {
      if (const Place place = map_.PlaceOf(cell); place.exists())
        sources[{map_.pages()[place.page()].order, place.page()}].push_back(cell);
    }
    std::map<std::pair<int64_t, int32_t>, int32_t> twins;
    for (const auto& [source, cells] : sources) {
      const int32_t id = source.second;
      const auto before = twins.find({map_.pages()[id].before_order, map_.pages()[id].before});
      const int32_t twin = map_.NewPageFor(cells[0] - from + to, map_.pages()[id].age,
                                           before != twins.end() ? before->second : -1);
      for (const Cell cell : cells) {
        const int slot = map_.PlaceOf(cell).slot();
        map_.Put(cell - from + to, {twin, slot}, map_.pages()[id].OffsetOf(slot));
      }
      store_.Copy(id, twins[source] = twin);
    }
  } catch (...) {
    Lose(to, stream_cells_);
    throw;
  }
  return true;
}

void Layer::Clear() {
  for (Staged& staged : staged_) staged = {};
  saved_.EndSave();
  map_.Clear();
  store_.Clear();
  progress_ = {};
  lost_ = false;
}

}  // namespace kvs_ggml
