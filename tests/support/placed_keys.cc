#include "support/placed_keys.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/errors.h"

namespace kvsift::test {
namespace {

Type PoolType(const Storage& storage) {
  if (storage.format == "f32") return Type::kF32;
  if (storage.format == "bf16") return Type::kBf16;
  return storage.format == "fp8" && storage.source != Source::kMixed ? Type::kFp8 : Type::kF16;
}

std::vector<bool> UnseenTokens(const Problem& problem, size_t prompt) {
  const Array bias = problem.Bias(prompt);
  std::vector<bool> unseen(bias.dim(), true);
  for (size_t i = 0; i < bias.data.size(); ++i) {
    if (bias.data[i] > -kInf) unseen[i % unseen.size()] = false;
  }
  return unseen;
}

bool PageIsRead(const Problem& problem, size_t prompt, int64_t begin, int64_t end) {
  const Prompt& lengths = problem.scenario.prompts[prompt];
  // Which slots a mask shows does not matter, as long as it shows one.
  const std::vector<int64_t>& masks = problem.prompts[prompt].slot_masks;
  if (!masks.empty() && masks[begin / problem.scenario.storage.slots] == 0) return false;
  for (int64_t query = 0; query < lengths.queries; ++query) {
    for (int64_t key = begin; key < std::min(end, lengths.keys); ++key) {
      if (problem.Reaches(prompt, query, key)) return true;
    }
  }
  return lengths.queries == 0;
}

}  // namespace

PageFormat MakePageFormat(kvs_context* context, const kvs_layer& layer) {
  kvs_page_format* format = nullptr;
  Must(kvs_page_format_create(context, &layer, nullptr, &format));
  return PageFormat(format);
}

int64_t SealedPageBytes(const PageFormat& format) {
  auto info = Sized<kvs_layer_info>();
  Must(kvs_page_format_get_info(format.get(), &info));
  return info.sealed_page_bytes;
}

PlacedKeys::PlacedKeys(kvs_context* context, Problem& problem)
    : context_(context), problem_(problem), storage_(problem.scenario.storage) {
  const std::vector<Prompt>& prompts = problem.scenario.prompts;
  // Sealing refuses NaN, and a token that one sequence does not see may serve another.
  const bool spoil =
      (storage_.source != Source::kMixed || storage_.marks.slot_masks) &&
      std::ranges::none_of(prompts, [](const Prompt& one) { return one.shared > 0; });
  std::vector<int64_t> lengths;
  for (size_t i = 0; i < prompts.size(); ++i) {
    lengths.push_back(prompts[i].keys);
    rows_.emplace_back(prompts[i].keys);
    spoilt_.push_back(spoil ? UnseenTokens(problem, i) : std::vector<bool>(prompts[i].keys));
  }
  if (storage_.source != Source::kPacked) {
    fields.lengths = inputs_.AddIntegers(lengths, storage_.integers);
  }
  storage_.source == Source::kDense || storage_.source == Source::kPacked ? ArrangeRows()
                                                                          : ArrangePages();
  Store();
  if (storage_.source == Source::kMixed) Seal();
}

void PlacedKeys::ArrangeRows() {
  int64_t longest = 0;
  for (const auto& rows : rows_) longest = std::max<int64_t>(longest, std::ssize(rows));
  const bool dense = storage_.source == Source::kDense;
  std::vector<int64_t> offsets = {0};
  for (std::vector<int64_t>& rows : rows_) {
    std::iota(rows.begin(), rows.end(), offsets.back());
    offsets.push_back(offsets.back() + (dense ? longest : std::ssize(rows)));
  }
  pool_ = dense ? Shape{std::ssize(rows_), longest} : Shape{offsets.back()};
  if (!dense && rows_.size() != 1) fields.offsets = inputs_.AddIntegers(offsets, storage_.integers);
  if (std::ranges::all_of(rows_, [&](auto& rows) { return std::ssize(rows) == longest; }) &&
      dense) {
    fields.lengths = nullptr;
  }
}

void PlacedKeys::ArrangePages() {
  const int64_t slots = storage_.slots;
  int64_t width = 1;
  std::vector<int64_t> free = {0};
  for (const Prompt& prompt : problem_.scenario.prompts) {
    const int64_t pages = (prompt.keys + slots - 1) / slots;
    width = std::max(width, pages + 1);
    free.resize(free.size() + pages - prompt.shared / slots);
  }
  for (int64_t page = 0; page < std::ssize(free); ++page) {
    free[page] = page;
    std::swap(free[page], free[random_.Between(0, page)]);
  }
  pool_ = {std::ssize(free), slots};
  std::vector<int64_t> table(rows_.size() * width, -1);
  for (size_t i = 0; i < rows_.size(); ++i) {
    const Prompt& prompt = problem_.scenario.prompts[i];
    std::vector<bool>& sealed = problem_.prompts[i].sealed;
    for (int64_t page = 0, begin = 0; begin < prompt.keys; ++page, begin += slots) {
      const int64_t end = std::min(begin + slots, prompt.keys);
      const bool inherited = begin + slots <= prompt.shared;
      int64_t id = inherited ? rows_[prompt.parent][begin] / slots : free.back();
      if (!inherited) free.pop_back();
      std::iota(rows_[i].begin() + begin, rows_[i].begin() + end, id * slots);
      if (page == std::ssize(sealed)) {
        sealed.push_back(storage_.source == Source::kMixed && end - begin == slots && page != 0 &&
                         page != 3);
      }
      if (sealed[page]) {
        if (!inherited) to_seal_.push_back(id);
        std::fill(spoilt_[i].begin() + begin, spoilt_[i].begin() + end, false);
        id = KVS_SEALED_PAGE + (std::ranges::find(to_seal_, id) - to_seal_.begin());
      }
      if (PageIsRead(problem_, i, begin, end)) table[i * width + page] = id;
    }
  }
  fields.page_table = inputs_.Add(Shape{std::ssize(rows_), width}, table, storage_.integers);
  PlaceMarks(width);
}

void PlacedKeys::PlaceMarks(int64_t width) {
  const auto place = [&](std::vector<int64_t> PromptData::*marks, Type type) {
    std::vector<int64_t> all(rows_.size() * width, -1);
    for (size_t i = 0; i < rows_.size(); ++i)
      std::ranges::copy(problem_.prompts[i].*marks, &all[i * width]);
    return inputs_.Add(Shape{std::ssize(rows_), width}, all, type);
  };
  if (storage_.marks.slot_masks) fields.slot_masks = place(&PromptData::slot_masks, Type::kInt64);
  if (storage_.marks.run == 0) return;
  fields.position_offsets = place(&PromptData::offsets, Type::kInt32);
  rope_ = problem_.rope.Fields();
  fields.rope = &rope_;
}

// `[rows, kv_heads, dim]`, before scaling.
Array PlacedKeys::Pool(Array Tokens::*part, const kvs_tensor** scales) {
  const Heads& heads = problem_.scenario.heads;
  const int64_t rows = pool_.front() * (pool_.size() == 2 ? pool_.back() : 1);
  Array pool({rows, heads.kv_heads, part == &Tokens::keys ? heads.key_dim : heads.value_dim}, kNaN);
  Shape scale_shape = {storage_.scales >= Scales::kPerHead ? heads.kv_heads : 1};
  const bool per_token = storage_.scales == Scales::kPerToken;
  if (per_token) scale_shape.insert(scale_shape.begin(), pool_.begin(), pool_.end());
  const bool scaled = storage_.scales != Scales::kNone;
  Array factors(scale_shape, scaled ? kNaN : 1);
  for (size_t i = 0; i < rows_.size(); ++i) {
    Array& tokens = problem_.prompts[i].tokens.*part;
    tokens = RoundedTo(PoolType(storage_), scaled ? tokens.Scaled(32) : tokens);
    for (int64_t vector = 0; vector < tokens.rows() * heads.kv_heads; ++vector) {
      const int64_t token = vector / heads.kv_heads;
      const int64_t head = vector % heads.kv_heads;
      if (spoilt_[i][token]) continue;
      std::ranges::copy(tokens.Vector(token, head), pool.Vector(rows_[i][token], head).begin());
      float& factor = factors.data[(rows_[i][token] * heads.kv_heads + head) % factors.data.size()];
      if (std::isnan(factor)) factor = static_cast<float>(random_.Between(20, 40)) / 1000;
      for (float& value : tokens.Vector(token, head)) value *= factor;
    }
  }
  if (scaled) *scales = inputs_.Add(factors, Type::kF32, storage_.layout);
  return pool;
}

void PlacedKeys::Store() {
  const Heads& heads = problem_.scenario.heads;
  const auto place = [&](Array pool) {
    pool.shape.erase(pool.shape.begin());
    pool.shape.insert(pool.shape.begin(), pool_.begin(), pool_.end());
    return inputs_.Add(pool, PoolType(storage_), storage_.layout);
  };
  fields.keys = place(Pool(&Tokens::keys, &fields.key_scales));
  if (heads.values == Values::kOwn) {
    fields.values = place(Pool(&Tokens::values, &fields.value_scales));
    return;
  }
  for (PromptData& data : problem_.prompts) {
    data.tokens.values = data.tokens.keys.FirstChannels(heads.value_dim);
  }
  if (heads.values == Values::kSlice) return;
  value_view_ = *fields.keys;
  value_shape_.assign(value_view_.shape, value_view_.shape + value_view_.ndim);
  value_strides_.assign(value_shape_.size(), 1);
  for (size_t axis = value_shape_.size() - 1; axis > 0; --axis) {
    value_strides_[axis - 1] = value_strides_[axis] * value_shape_[axis];
  }
  value_shape_.back() = heads.value_dim;
  value_view_.shape = value_shape_.data();
  if (value_view_.strides == nullptr) value_view_.strides = value_strides_.data();
  fields.values = &value_view_;
  fields.value_scales = fields.key_scales;
}

void PlacedKeys::Seal() {
  const Heads& heads = problem_.scenario.heads;
  const int64_t count = std::ssize(to_seal_);
  format_ = MakePageFormat(context_, LayerOf(problem_.scenario));
  fields.format = format_.get();
  fields.sealed = inputs_.Add(Shape{count, SealedPageBytes(format_)}, Type::kBytes);
  Must(kvs_pages_seal(fields.format, fields.keys, fields.values, to_seal_.data(), nullptr, count,
                      fields.sealed, nullptr));
  Tensor keys(Shape{count * kPage, heads.kv_heads, heads.key_dim});
  Tensor values(Shape{count * kPage, heads.kv_heads, heads.value_dim});
  Must(kvs_pages_read(fields.format, fields.sealed, nullptr, count, keys.get(), values.get(),
                      nullptr));
  const Tokens decoded{keys.Read(), values.Read()};
  for (size_t i = 0; i < rows_.size(); ++i) {
    PromptData& data = problem_.prompts[i];
    Tokens stored = data.tokens.Rows(0, 0);
    for (int64_t begin = 0; begin < data.tokens.count(); begin += kPage) {
      const int64_t at = std::ranges::find(to_seal_, rows_[i][begin] / kPage) - to_seal_.begin();
      stored.Extend(at < count
                        ? decoded.Rows(at * kPage, (at + 1) * kPage)
                        : data.tokens.Rows(begin, std::min(begin + kPage, data.tokens.count())));
    }
    data.tokens = stored;
  }
}

}  // namespace kvsift::test
