#include "attend.h"

#include <cmath>
#include <limits>
#include <utility>

#include "attention_node.h"

namespace kvs_ggml {
namespace {

// A biased mask has a float for each head, query and key, so it is made a few queries at a time.
constexpr int64_t kMostBiasFloats = int64_t{1} << 22;

// ggml's ALiBi slope, which multiplies the mask.
float SlopeOf(int64_t head, int64_t heads, float max_bias) {
  const auto power = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(heads)));
  const auto steps = static_cast<float>(head < power ? 2 * (head + 1) : 2 * (head - power) + 1);
  return std::exp2(-max_bias * steps / static_cast<float>(2 * power));
}

struct Queries {
  const float* data;
  int64_t row_stride;
  int64_t head_stride;
};

Queries QueriesOf(const ggml_tensor& tensor) {
  return {static_cast<const float*>(tensor.data),
          static_cast<int64_t>(tensor.nb[1] / sizeof(float)),
          static_cast<int64_t>(tensor.nb[2] / sizeof(float))};
}

// Some adjacent rows, with the tables of their groups.
struct Rows {
  int64_t first_group;
  int64_t first;
  std::span<const int32_t> offsets;  // [groups + 1], from 0.
  const kvs_tensor* mask;            // Null for the causal rule.

  int64_t groups() const { return std::ssize(offsets) - 1; }
  int64_t count() const { return offsets.back(); }
};

class Attention {
 public:
  explicit Attention(const AttendArgs& args)
      : args_(args),
        plan_(args.plan),
        queries_(QueriesOf(*args.node.src[kQuerySource])),
        output_(static_cast<float*>(args.node.data)),
        heads_(args.node.ne[1]),
        key_dim_(args.node.src[kQuerySource]->ne[0]),
        value_dim_(args.node.ne[0]),
        table_(plan_.pages.size()),
        entry_formats_(plan_.pages.size(), -1) {}

  bool FillTable() {
    uint32_t formats = 0;
    for (size_t index = 0; index < table_.size(); ++index) {
      if (plan_.slots[index] == 0) continue;
      const PageStore::Entry entry = args_.store.EntryOf(plan_.pages[index]);
      if ((plan_.slots[index] & ~entry.usable) != 0) return false;
      table_[index] = entry.id;
      entry_formats_[index] = static_cast<int8_t>(entry.format);
      if (entry.format >= 0) formats |= 1U << entry.format;
    }
    ForEachBit(formats, [&](int format) { formats_.push_back(format); });
    return true;
  }

  // Queries that are not in the order of their groups are copied into it, and the outputs back.
  void Run() {
    const Mask& mask = args_.mask;
    if (!mask.reorders()) return RunInOrder();
    const int64_t width = heads_ * value_dim_;
    std::vector<float> queries(mask.rows() * heads_ * key_dim_);
    std::vector<float> outputs(mask.rows() * width);
    for (int64_t row = 0; row < mask.rows(); ++row) {
      for (int64_t head = 0; head < heads_; ++head) {
        std::copy_n(
            queries_.data + mask.QueryOf(row) * queries_.row_stride + head * queries_.head_stride,
            key_dim_, &queries[(row * heads_ + head) * key_dim_]);
      }
    }
    queries_ = {queries.data(), heads_ * key_dim_, key_dim_};
    float* const output = std::exchange(output_, outputs.data());
    RunInOrder();
    for (int64_t row = 0; row < mask.rows(); ++row)
      std::copy_n(Output(row), width, output + mask.QueryOf(row) * width);
  }

 private:
  float* Output(int64_t row) const { return output_ + row * heads_ * value_dim_; }

  void RunInOrder() const {
    if (plan_.longest == 0) {
      std::fill_n(Output(0), ggml_nelements(&args_.node), 0.0F);
    } else if (args_.mask.biased()) {
      for (int64_t group = 0; group < std::ssize(plan_.lengths); ++group) RunBiased(group);
    } else {
      const View shown(plan_.shown.data(), kBool, {1, args_.mask.rows(), plan_.longest});
      RunRows({0, 0, plan_.row_offsets, plan_.shown.empty() ? nullptr : shown.get()});
    }
  }

  void RunBiased(int64_t group) const {
    const float max_bias = ParamOf(args_.node, kMaxBiasParam);
    const int64_t heads = max_bias > 0 ? heads_ : 1;
    const int64_t keys = std::max(plan_.lengths[group], 1);
    const int64_t step = std::max<int64_t>(kMostBiasFloats / (heads * keys), 1);
    const int64_t end = plan_.row_offsets[group + 1];
    std::vector<float> columns(args_.mask.columns());
    std::vector<float> unscaled(keys, -std::numeric_limits<float>::infinity());
    std::vector<float> bias;  // [heads, rows, keys]
    for (int64_t first = plan_.row_offsets[group]; first < end; first += step) {
      const int64_t rows = std::min(step, end - first);
      bias.resize(heads * rows * keys);
      for (int64_t row = 0; row < rows; ++row) {
        ggml_fp16_to_fp32_row(args_.mask.Row(first + row), columns.data(), std::ssize(columns));
        for (const auto& [column, position] : plan_.positions[group])
          unscaled[position] = columns[column];
        for (int64_t head = 0; head < heads; ++head) {
          const float slope = SlopeOf(head, heads, std::max(max_bias, 0.0F));
          std::ranges::transform(unscaled, &bias[(head * rows + row) * keys],
                                 [slope](float value) { return value * slope; });
        }
      }
      const int32_t offsets[] = {0, static_cast<int32_t>(rows)};
      RunRows({group, first, offsets, View(bias.data(), kF32, {heads, rows, keys}).get()});
    }
  }

  // A call reads one format's pages. With several, the first call also takes the unsealed pages
  // and the sinks, and the states merge.
  void RunRows(const Rows& rows) const {
    if (formats_.size() <= 1) return Call(rows, 0, plan_.slots, Output(rows.first), nullptr);
    const int64_t parts = std::ssize(formats_);
    const int64_t states = rows.count() * heads_;
    std::vector<float> outputs(parts * states * value_dim_);
    std::vector<float> lses(parts * states);
    std::vector<SlotBits> slots(table_.size());
    for (int64_t part = 0; part < parts; ++part) {
      for (size_t index = 0; index < slots.size(); ++index) {
        const int format = entry_formats_[index] >= 0 ? entry_formats_[index] : formats_[0];
        slots[index] = format == formats_[part] ? plan_.slots[index] : 0;
      }
      Call(rows, part, slots, &outputs[part * states * value_dim_], &lses[part * states]);
    }
    Check(kvs_merge_states(
        args_.context, View(outputs.data(), kF32, {parts, rows.count(), heads_, value_dim_}).get(),
        View(lses.data(), kF32, {parts, rows.count(), heads_}).get(),
        View(Output(rows.first), kF32, {rows.count(), heads_, value_dim_}).get(), nullptr,
        nullptr));
  }

  void Call(const Rows& rows, int64_t part, const std::vector<SlotBits>& slots, float* output,
            float* lse) const {
    const int64_t first_entry = rows.first_group * plan_.width;
    const bool shifted = plan_.shifted && args_.rope != nullptr;
    const View key_pool = args_.store.UnsealedPool(kKeys);
    const View value_pool = args_.store.UnsealedPool(kValues);
    const View sealed = args_.store.SealedPool();
    const View lengths(&plan_.lengths[rows.first_group], kI32, {rows.groups()});
    const View table(&table_[first_entry], kI32, {rows.groups(), plan_.width});
    const View slot_masks(&slots[first_entry], kI64, {rows.groups(), plan_.width});
    const View position_offsets(&plan_.offsets[first_entry], kI32, {rows.groups(), plan_.width});
    const kvs_rope rope = shifted ? args_.rope->Describe() : kvs_rope{};
    auto keys = Sized<kvs_keys>();
    keys.keys = key_pool.get();
    keys.values = value_pool.get();
    keys.lengths = lengths.get();
    keys.page_table = table.get();
    keys.slot_masks = slot_masks.get();
    keys.layer = args_.layer;
    if (!formats_.empty()) {
      keys.format = args_.store.formats()[formats_[part]];
      keys.sealed = sealed.get();
    }
    if (shifted) {
      keys.position_offsets = position_offsets.get();
      keys.rope = &rope;
    }

    const ggml_tensor* sink_tensor = part == 0 ? args_.node.src[kSinksSource] : nullptr;
    const View sinks(sink_tensor != nullptr ? sink_tensor->data : nullptr, kF32, {heads_});
    const View lses(lse, kF32, {rows.count(), heads_});
    auto options = Sized<kvs_attend_options>();
    options.flags = rows.mask != nullptr ? KVS_ATTEND_NOT_CAUSAL : 0;
    options.mask = rows.mask;
    options.scale = ParamOf(args_.node, kScaleParam);
    options.softcap = ParamOf(args_.node, kSoftcapParam);
    options.sinks = sinks.get();
    options.lse = lses.get();
    options.threads = args_.threads;
    options.precision = args_.precision;
    Launch(rows, keys, options, output);
  }

  void Launch(const Rows& rows, const kvs_keys& keys, const kvs_attend_options& options,
              float* output) const {
    const View queries(queries_.data + rows.first * queries_.row_stride, kF32,
                       {rows.count(), heads_, key_dim_},
                       {queries_.row_stride, queries_.head_stride, 1});
    const View offsets(rows.offsets.data(), kI32, {rows.groups() + 1});
    const View outputs(output, kF32, {rows.count(), heads_, value_dim_});
    if (args_.budget == 0 || keys.format == nullptr) {
      return Check(kvs_attention(args_.context, queries.get(), offsets.get(), &keys, &options,
                                 outputs.get(), nullptr));
    }
    auto sparse = Sized<kvs_sparse_options>();
    sparse.budget_share = args_.budget <= 1 ? args_.budget : 0;
    sparse.budget_tokens = args_.budget <= 1 ? 0 : static_cast<int64_t>(args_.budget);
    Check(kvs_attention_sparse(args_.context, queries.get(), offsets.get(), &keys, &options,
                               &sparse, outputs.get(), nullptr));
  }

  const AttendArgs& args_;
  const Plan& plan_;
  Queries queries_;
  float* output_;  // [rows, heads, value_dim]
  int64_t heads_;
  int64_t key_dim_;
  int64_t value_dim_;
  std::vector<int32_t> table_;         // [groups, width]
  std::vector<int8_t> entry_formats_;  // Likewise; -1 where not sealed.
  std::vector<int> formats_;           // Those in use.
};

}  // namespace

bool Attend(const AttendArgs& args) {
  Attention attention(args);
  if (!attention.FillTable()) return false;
  attention.Run();
  return true;
}

}  // namespace kvs_ggml
