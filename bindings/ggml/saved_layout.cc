#include "saved_layout.h"

namespace kvs_ggml {

void SavedLayout::BeginSave() { *this = {}; }

void SavedLayout::Record(uint32_t hash, const CellMap& map, Place place) {
  if (!place.exists()) return;
  const Page& page = map.pages()[place.page()];
  const auto [source, added] = sources_.try_emplace(place.page(), Source{page.age, page.before});
  interleaved_ |= !added && !tokens_.empty() && tokens_.back().page != place.page();
  tokens_.push_back({hash, place.page()});
  ++source->second.tokens;
}

void SavedLayout::EndSave() {
  if (!interleaved_ && !tokens_.empty()) *this = {};
}

void SavedLayout::BeginRestore() {
  next_ = 0;
  for (auto& [page, source] : sources_) source.restored = Place();
}

Place SavedLayout::Replay(uint32_t hash, CellMap& map, Cell cell) {
  if (next_ >= tokens_.size() || tokens_[next_].hash != hash) {
    next_ = tokens_.size();
    return {};
  }
  Source& source = sources_.at(tokens_[next_++].page);
  Place place;
  if (source.restored.exists()) {
    place = {source.restored.page(), source.restored.slot() + 1};
  } else {
    const auto before = sources_.find(source.before);
    const Place earlier = before != sources_.end() ? before->second.restored : Place();
    const bool first = source.age == Page::Age::kFirst;
    place = {map.NewPageFor(cell, first ? Page::Age::kFirst : Page::Age::kRecent,
                            earlier.exists() ? earlier.page() : -1),
             0};
  }
  map.Put(cell, source.restored = place, 0);
  if (source.age >= Page::Age::kOld && place.slot() + 1 == source.tokens) map.Retire(place.page());
  return place;
}

}  // namespace kvs_ggml
