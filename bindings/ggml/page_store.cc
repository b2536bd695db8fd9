#include "page_store.h"

#include <cstring>
#include <utility>

namespace kvs_ggml {
namespace {

constexpr Half kExponentBits = 0x7C00;
// Pages that share one choice of format, and one call.
constexpr size_t kPagesAtOnce = 8;

bool IsFinite(std::span<const Half> row) {
  Half largest = 0;
  for (const Half value : row) largest = std::max<Half>(largest, value & kExponentBits);
  return largest != kExponentBits;
}

size_t PageBytes(const LayerShape& shape, Side side) {
  return kSlots * shape.Width(side) * sizeof(Half);
}

}  // namespace

PageStore::PageStore(kvs_context* context, const LayerShape& shape, const LayerSettings& settings)
    : shape_(shape),
      seals_(settings.seals()),
      formats_(context, shape, settings),
      unsealed_({PageBytes(shape, kKeys), PageBytes(shape, kValues)}),
      sealed_({static_cast<size_t>(formats_.sealed_page_bytes()), 0}) {}

View PageStore::UnsealedPool(Side side) const {
  return {
      unsealed_.At(0, side), kF16, {unsealed_.blocks(), kSlots, shape_.heads, shape_.Dim(side)}};
}

View PageStore::SealedPool() const {
  return {sealed_.At(0), kU8, {sealed_.blocks(), formats_.sealed_page_bytes()}};
}

PageStore::Entry PageStore::EntryOf(int32_t page) {
  const Stored& stored = pages_[page];
  const auto last = static_cast<Side>(shape_.sides() - 1);
  const SlotBits usable = stored.usable[kKeys] & stored.usable[last];
  if (stored.state[kKeys] == State::kSealed && stored.state[last] == State::kSealed)
    return {KVS_SEALED_PAGE + stored.sealed, stored.format, usable};
  for (const Side side : {kKeys, last}) {
    if (stored.state[side] != State::kUnsealed) Unseal(page, side);
  }
  return {stored.unsealed, -1, usable};
}

void PageStore::Add(int32_t page) {
  if (due_.capacity() <= static_cast<size_t>(page)) due_.reserve(2 * page + 1);
  if (page >= std::ssize(pages_)) pages_.resize(page + 1);
  pages_[page].unsealed = unsealed_.Take();
}

void PageStore::Move(Place from, Place to) {
  const Stored& source = pages_[from.page()];
  for (const Side side : {kKeys, kValues}) {
    Forget(to, side);
    if ((source.usable[side] & SlotBit(from.slot())) == 0) continue;
    Write(to, side, Rows(source, side) + from.slot() * shape_.Width(side));
  }
}

void PageStore::Retire(int32_t page) {
  pages_[page].retired = true;
  MarkDue(page);
}

void PageStore::Drop(int32_t page) {
  Stored& stored = pages_[page];
  if (stored.unsealed != BlockPool::kNone) unsealed_.Give(stored.unsealed);
  if (stored.sealed != BlockPool::kNone) sealed_.Give(stored.sealed);
  if (stored.due) std::erase(due_, page);
  stored = {};
  decoded_side_.first = -1;
}

void PageStore::Write(Place place, Side side, const Half* row) {
  Forget(place, side);
  Stored& stored = pages_[place.page()];
  if (stored.state[side] != State::kUnsealed) Unseal(place.page(), side);
  MarkDue(place.page());
  const int64_t width = shape_.Width(side);
  std::memcpy(Rows(stored, side) + place.slot() * width, row, width * sizeof(Half));
  if (IsFinite({row, row + width})) stored.usable[side] |= SlotBit(place.slot());
}

void PageStore::Read(Place place, Side side, Half* row) {
  const Stored& stored = pages_[place.page()];
  const int64_t width = shape_.Width(side);
  if ((stored.usable[side] & SlotBit(place.slot())) == 0) {
    std::fill_n(row, width, kNan);
    return;
  }
  const bool sealed = stored.state[side] == State::kSealed;
  if (sealed && decoded_side_ != std::pair(place.page(), side)) {
    decoded_side_.first = -1;
    decoded_.resize(kSlots * width);
    Decode(stored, side, decoded_.data());
    decoded_side_ = {place.page(), side};
  }
  const Half* rows = sealed ? decoded_.data() : Rows(stored, side);
  std::memcpy(row, rows + place.slot() * width, width * sizeof(Half));
}

void PageStore::Copy(int32_t from, int32_t to) {
  const Stored& source = pages_[from];
  Stored& target = pages_[to];
  if (source.unsealed == BlockPool::kNone)
    unsealed_.Give(std::exchange(target.unsealed, BlockPool::kNone));
  if (source.sealed != BlockPool::kNone) {
    target.sealed = sealed_.Take();
    std::memcpy(sealed_.At(target.sealed), sealed_.At(source.sealed), formats_.sealed_page_bytes());
  }
  target.format = source.format;
  for (const Side side : {kKeys, kValues}) {
    if (source.state[side] == State::kUnsealed)
      std::memcpy(Rows(target, side), Rows(source, side), PageBytes(shape_, side));
    target.state[side] = source.state[side];
    target.usable[side] = source.usable[side];
  }
}

void PageStore::Seal(const CellMap& map, bool awaits_values, int threads) {
  decoded_ = std::vector<Half>();
  decoded_side_.first = -1;
  while (!due_.empty()) {
    const std::span<const int32_t> batch(due_.data(), std::min(due_.size(), kPagesAtOnce));
    for (const Side side : {kKeys, kValues}) {
      std::vector<int32_t> ready;
      for (const int32_t page : batch) {
        const Stored& stored = pages_[page];
        const bool whole = (map.pages()[page].live & ~stored.usable[side]) == 0;
        const bool waits = side == kValues && awaits_values && !whole;
        if (stored.state[side] == State::kUnsealed && !waits) ready.push_back(page);
      }
      if (!ready.empty()) SealSide(map, ready, side, threads);
    }
    for (const int32_t page : batch) pages_[page].due = false;
    due_.erase(due_.begin(), due_.begin() + std::ssize(batch));
  }
}

void PageStore::Clear() {
  unsealed_.Clear();
  sealed_.Clear();
  pages_ = std::vector<Stored>();
  due_ = std::vector<int32_t>();
  decoded_ = std::vector<Half>();
  decoded_side_.first = -1;
}

void PageStore::MarkDue(int32_t page) {
  Stored& stored = pages_[page];
  if (!seals_ || !stored.retired || stored.due) return;
  stored.due = true;
  due_.push_back(page);
}

void PageStore::Unseal(int32_t page, Side side) {
  Stored& stored = pages_[page];
  if (stored.unsealed == BlockPool::kNone) stored.unsealed = unsealed_.Take();
  if (stored.state[side] == State::kSealed) Decode(stored, side, Rows(stored, side));
  stored.state[side] = State::kUnsealed;
  MarkDue(page);
}

void PageStore::Decode(const Stored& page, Side side, Half* rows) const {
  const int64_t source = page.sealed;
  const View view(rows, kF16, {kSlots, shape_.heads, shape_.Dim(side)});
  Check(kvs_pages_read(formats_[page.format], SealedPool().get(), &source, 1,
                       side == kKeys ? view.get() : nullptr, side == kKeys ? nullptr : view.get(),
                       nullptr));
}

// A page keeps its first format. Values do not depend on the divisors, so any format seals them.
void PageStore::SealSide(const CellMap& map, std::span<const int32_t> pages, Side side,
                         int threads) {
  int chosen = -1;
  for (const int32_t page : pages) {
    Stored& stored = pages_[page];
    if (stored.sealed != BlockPool::kNone) continue;
    if (chosen < 0) chosen = ChooseFormat(map, pages);
    stored.sealed = sealed_.Take();
    stored.format = chosen;
    // kvsift keeps the codes of tokens that it finds in the target.
    std::memset(sealed_.At(stored.sealed), 0, formats_.sealed_page_bytes());
    ++pages_sealed_;
  }
  for (int format = 0; format < PageFormats::kMost; ++format) {
    std::vector<int64_t> sources;
    std::vector<int64_t> targets;
    std::vector<SlotBits> live;
    for (const int32_t page : pages) {
      Stored& stored = pages_[page];
      if (stored.format != format) continue;
      sources.push_back(stored.unsealed);
      targets.push_back(stored.sealed);
      live.push_back(stored.usable[side] &= map.pages()[page].live);
    }
    if (sources.empty()) continue;
    auto options = Sized<kvs_seal_options>();
    options.flags = shape_.values_in_keys ? 0
                    : side == kKeys       ? KVS_SEAL_KEYS_ONLY
                                          : KVS_SEAL_VALUES_ONLY;
    options.live_slots = live.data();
    options.threads = threads;
    const View pool = UnsealedPool(side);
    Check(kvs_pages_seal_with(formats_[format], side == kKeys ? pool.get() : nullptr,
                              side == kKeys ? nullptr : pool.get(), sources.data(), targets.data(),
                              std::ssize(sources), &options, SealedPool().get(), nullptr));
  }
  for (const int32_t page : pages) {
    Stored& stored = pages_[page];
    stored.state[side] = State::kSealed;
    if (stored.state[kSides - 1 - side] == State::kUnsealed) continue;
    unsealed_.Give(std::exchange(stored.unsealed, BlockPool::kNone));
  }
}

// Judges by the first page and the last. A page's usable rows are repeated to make 64.
int PageStore::ChooseFormat(const CellMap& map, std::span<const int32_t> pages) {
  const int64_t width = shape_.Width(kKeys);
  std::vector<Half> sample;
  for (const int32_t page : {pages.front(), pages.back()}) {
    const size_t begin = sample.size();
    sample.resize(begin + kSlots * width);
    const SlotBits usable = pages_[page].usable[kKeys] & map.pages()[page].live;
    SlotBits left = usable;
    for (int slot = 0; slot < kSlots && usable != 0; ++slot, left &= left - 1) {
      if (left == 0) left = usable;
      std::copy_n(Rows(pages_[page], kKeys) + std::countr_zero(left) * width, width,
                  &sample[begin + slot * width]);
    }
    if (pages.size() == 1) break;
  }
  uint32_t in_use = 0;
  for (const Stored& stored : pages_) in_use |= stored.format >= 0 ? 1U << stored.format : 0;
  return formats_.Choose(sample, in_use);
}

}  // namespace kvs_ggml
