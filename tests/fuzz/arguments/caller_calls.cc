// Attention over the caller's own tensors and pages.
#include <algorithm>

#include "fuzz/arguments/calls.h"

namespace kvsift::fuzz {
namespace {

using PageFormat = Owned<kvs_page_format, kvs_page_format_destroy>;
using Plan = Owned<kvs_plan, kvs_plan_destroy>;

constexpr int64_t kPoolPages = 3;
constexpr int64_t kLargestWorkspace = 4 << 20;

// The arguments that kvs_attention() and its relatives share.
class CallerAttention {
 public:
  explicit CallerAttention(Choices& choose)
      : choose_(choose),
        count_(choose.Pick({1, 2, 3, 0})),
        queries_each_(choose.Pick({1, 2, 9, 0, 40})),
        tokens_(choose.Pick({70, 1, 0, 64, 192})),
        kv_heads_(1 + choose.Below(2)),
        heads_(kv_heads_ * choose.Pick({1, 2, 5})),
        key_dim_(choose.Pick({8, 16, 24, 64, 3})),
        value_dim_(choose.Pick<int64_t>({key_dim_, 8, 1})) {
    const int64_t form = choose.Below(16);
    const int64_t layout = form % 4;
    if (layout == 0) ChooseKeys({count_, tokens_});
    if (layout == 1) ChooseKeys({count_ * tokens_});
    if (layout >= 2) ChooseKeys({kPoolPages, layout == 3 ? 64 : choose.Pick({64, 16, 1, 100})});
    if (layout == 1)
      keys_.offsets = choose.Integers({count_ + 1}, choose.Offsets(count_, count_ * tokens_));
    if (layout >= 2 || (layout == 0 && choose.Below(2) == 0))
      keys_.lengths = choose.Integers({count_}, {tokens_, choose.Below(tokens_ + 1)});
    if (layout == 3) ChooseSealedPages();
    int64_t width = 1;
    if (layout >= 2) {
      const int64_t pool = layout == 3 ? KVS_SEALED_PAGE : 0;
      width = choose.Pick<int64_t>({tokens_, 3});
      keys_.page_table =
          choose.Integers({count_, width}, {pool + choose.Below(kPoolPages), pool + 1, 2});
    }
    ChooseQueries();
    if (form >= 12) ChooseMarksAndLists(width);
    if (layout == 3 && choose.Below(2) == 1) {
      sparse_ = ChooseSparseOptions(choose, count_, rows(), heads_, kv_heads_);
      options_.sparse = choose.Sizing(sparse_);
    }
  }

  bool Attend() {
    return Succeeds(kvs_attention(choose_.OrNull(Context()), queries_, offsets_,
                                  choose_.Sizing(keys_), choose_.Sizing(options_), output_,
                                  nullptr));
  }

  bool AttendSparsely() {
    kvs_sparse_options sparse = ChooseSparseOptions(choose_, count_, rows(), heads_, kv_heads_);
    return Succeeds(kvs_attention_sparse(Context(), queries_, offsets_, choose_.Sizing(keys_),
                                         &options_, choose_.Sizing(sparse), output_, nullptr));
  }

  bool RunPlan() {
    const Plan plan = ChoosePlan();
    auto info = Sized<kvs_plan_info>();
    if (!Succeeds(kvs_plan_get_info(plan.get(), &info)) || info.workspace_bytes > kLargestWorkspace)
      return false;
    const kvs_tensor* workspace =
        choose_.Workspace(info.workspace_bytes - (choose_.Rarely() ? 1 : 0));
    if (choose_.Below(2) == 0) {
      return Succeeds(kvs_plan_run(Context(), plan.get(), queries_, offsets_, &keys_,
                                   choose_.Sizing(options_), choose_.OrNull(workspace), output_,
                                   nullptr));
    }
    bool done = Succeeds(kvs_plan_begin(Context(), plan.get(), queries_, offsets_, &keys_,
                                        &options_, workspace, output_));
    for (int64_t part = std::min<int64_t>(info.parts, 4); part-- > 0;)
      done &= Succeeds(kvs_plan_run_part(plan.get(), workspace, choose_.Number(part)));
    return done;
  }

 private:
  int64_t rows() const { return count_ * queries_each_; }

  void ChooseKeys(const Shape& leading) {
    const auto side = [&](int64_t dim) {
      Shape shape = leading;
      shape.insert(shape.end(), {kv_heads_, dim});
      return choose_.Below(4) == 3 ? choose_.Typed(shape, kFp8) : choose_.Floats(shape);
    };
    keys_.keys = side(key_dim_);
    if (choose_.Below(4) != 3) keys_.values = side(value_dim_);
    Shape scales = leading;
    scales.push_back(kv_heads_);
    if (choose_.Below(4) == 3) keys_.key_scales = choose_.Typed(scales, kF32);
    if (choose_.Below(4) == 3) keys_.value_scales = choose_.Typed({1}, kF32);
    keys_.layer = choose_.Number(0);
  }

  // Pages that it does not seal keep arbitrary bytes.
  void ChooseSealedPages() {
    auto layer = Sized<kvs_layer>();
    layer.kv_heads = choose_.Number(kv_heads_);
    layer.key_dim = key_dim_;
    layer.value_dim = value_dim_;
    layer.keys = choose_.Format();
    layer.values = choose_.Format();
    layer.index = choose_.Pick<const char*>({"fib1", nullptr, "fib2"});
    layer.flags = keys_.values == nullptr ? KVS_LAYER_VALUES_IN_KEYS : 0;
    if (choose_.Rarely()) layer = ChooseLayer(choose_, 1);
    kvs_page_format_options options{0, choose_.Optional("bf16"), 0};
    Make(format_, [&](auto made) {
      return kvs_page_format_create(Context(), choose_.Sizing(layer), choose_.Sizing(options),
                                    made);
    });
    auto info = Sized<kvs_layer_info>();
    Succeeds(kvs_page_format_get_info(format_.get(), choose_.Sizing(info)));
    const std::vector<int64_t> filling{choose_.Below(256), choose_.Below(256)};
    keys_.format = format_.get();
    keys_.sealed = choose_.Typed({kPoolPages, info.sealed_page_bytes}, kU8, filling);
    const int64_t pages[kPoolPages] = {choose_.Number(1), 0, choose_.Number(2)};
    const int64_t count = choose_.Count(kPoolPages - choose_.Below(kPoolPages));
    Succeeds(kvs_pages_seal(format_.get(), keys_.keys, keys_.values, choose_.Optional(pages),
                            choose_.Optional(pages), count, keys_.sealed, nullptr));
    const uint64_t live[kPoolPages] = {choose_.Pick<uint64_t>({1, 0, 0xF00F}), ~uint64_t{0}};
    kvs_seal_options sealing{0, choose_.Flags(KVS_SEAL_KEYS_ONLY | KVS_SEAL_VALUES_ONLY),
                             choose_.Optional(live), choose_.Number(0)};
    Succeeds(kvs_pages_seal_with(
        format_.get(), sealing.flags == KVS_SEAL_VALUES_ONLY ? nullptr : keys_.keys,
        sealing.flags == KVS_SEAL_KEYS_ONLY ? nullptr : keys_.values, nullptr,
        choose_.Optional(pages), count, choose_.Sizing(sealing), keys_.sealed, nullptr));
    Succeeds(kvs_pages_read(format_.get(), keys_.sealed, choose_.Optional(pages), choose_.Count(1),
                            choose_.Optional(choose_.Floats({64, kv_heads_, key_dim_})),
                            choose_.Optional(choose_.Floats({64, kv_heads_, value_dim_})),
                            nullptr));
  }

  void ChooseMarksAndLists(int64_t width) {
    const int64_t given = choose_.Below(32);
    if ((given & 1) != 0) {
      const int64_t masks[] = {choose_.Number(-1), choose_.Below(256), choose_.Pick({0, -256})};
      keys_.slot_masks = choose_.Typed({count_, width}, {KVS_TYPE_INT, 64, 1}, masks);
    }
    if ((given & 2) != 0) {
      const int64_t offsets[] = {choose_.Number(-5), choose_.Number(-5), 0};
      keys_.position_offsets = choose_.Typed({count_, width}, kI32, offsets);
    }
    if ((given & 6) != 0) {
      frequencies_.assign(choose_.Pick<int64_t>({1, key_dim_ / 2, 4}), choose_.Real(0.5F));
      rope_ = {0, choose_.OrNull(frequencies_.data()), choose_.Count(std::ssize(frequencies_)),
               choose_.Number(choose_.Pick<int64_t>({0, value_dim_})),
               choose_.Flags(KVS_ROPE_INTERLEAVED)};
      keys_.rope = choose_.Sizing(rope_);
    }
    if ((given & 8) == 0) return;
    const Shape lists{rows(), choose_.Pick<int64_t>({1, kv_heads_, heads_}),
                      choose_.Pick({5, 0, 90})};
    keys_.positions = choose_.Indices(lists, tokens_);
    if ((given & 16) != 0) keys_.bias = choose_.Typed(lists, kF32);
  }

  void ChooseQueries() {
    const bool packed = choose_.Below(2) == 0;
    const auto shape = [&](int64_t dim) {
      return packed ? Shape{rows(), heads_, dim} : Shape{count_, queries_each_, heads_, dim};
    };
    queries_ = choose_.Floats(shape(key_dim_));
    output_ = choose_.Floats(shape(value_dim_));
    if (packed) offsets_ = choose_.Integers({count_ + 1}, choose_.Offsets(count_, rows()));
    options_ =
        ChooseAttendOptions(choose_, count_, packed ? rows() : queries_each_, heads_, tokens_);
  }

  // The plan's formats must be the call's.
  const char* FormatOf(const kvs_tensor* tensor) {
    if (tensor == nullptr || choose_.Below(4) == 3) return choose_.Format();
    if (tensor->dtype.code == KVS_TYPE_BFLOAT) return "bf16";
    if (tensor->dtype.bits == 8) return "fp8";
    return tensor->dtype.bits == 16 ? "f16" : "f32";
  }

  Plan ChoosePlan() {
    auto device = Sized<kvs_device_info>();
    Must(kvs_context_get_device_info(Context(), &device));
    device.processors = choose_.Number(1 + choose_.Below(4));
    device.shared_bytes = choose_.Number(0);
    if (choose_.Below(8) == 7) {
      device.type = choose_.Number(choose_.Pick({KVS_DEVICE_CUDA, KVS_DEVICE_HIP}));
      device.architecture = choose_.Pick<const char*>({"sm_90", "gfx942", "sm_", "\x1b", nullptr});
    }
    int32_t support = 0;
    Succeeds(kvs_device_supports(&device, choose_.Format(), choose_.Number(key_dim_),
                                 choose_.OrNull(&support)));
    kvs_plan_shape shape{
        0,
        choose_.Number(3),
        choose_.Number(rows()),
        choose_.Number(3 * tokens_),
        choose_.Number(heads_),
        choose_.Number(kv_heads_),
        choose_.Number(key_dim_),
        choose_.Number(value_dim_),
        FormatOf(keys_.keys),
        FormatOf(keys_.values != nullptr ? keys_.values : keys_.keys),
        choose_.Number(options_.window),
        options_.splits,
        options_.flags & (KVS_ATTEND_DETERMINISTIC | KVS_ATTEND_NAIVE | KVS_ATTEND_HOPPER)};
    if (options_.sparse != nullptr) shape.budget_tokens = choose_.Number(300);
    if (keys_.positions != nullptr) shape.max_listed = choose_.Number(70);
    Plan plan;
    Make(plan, [&](auto made) {
      return kvs_plan_create(choose_.Sizing(device), choose_.Sizing(shape), made);
    });
    return plan;
  }

  Choices& choose_;
  int64_t count_;
  int64_t queries_each_;
  int64_t tokens_;
  int64_t kv_heads_;
  int64_t heads_;
  int64_t key_dim_;
  int64_t value_dim_;
  PageFormat format_;
  std::vector<double> frequencies_;
  kvs_rope rope_{};
  kvs_keys keys_ = Sized<kvs_keys>();
  kvs_attend_options options_{};
  kvs_sparse_options sparse_{};
  const kvs_tensor* queries_ = nullptr;
  const kvs_tensor* offsets_ = nullptr;
  const kvs_tensor* output_ = nullptr;
};

bool Merge(Choices& choose) {
  const int64_t parts = choose.Below(5);
  const int64_t rows = choose.Below(4);
  const int64_t dim = choose.Below(70);
  return Succeeds(kvs_merge_states(choose.OrNull(Context()), choose.Floats({parts, rows, 2, dim}),
                                   choose.Typed({parts, rows, 2}, kF32),
                                   choose.Floats({rows, 2, dim}),
                                   choose.Optional(choose.Typed({rows, 2}, kF32)), nullptr));
}

}  // namespace

bool CallWithKeys(World&, Choices& choose) {
  switch (choose.Below(4)) {
    case 0:
      return CallerAttention(choose).Attend();
    case 1:
      return CallerAttention(choose).AttendSparsely();
    case 2:
      return CallerAttention(choose).RunPlan();
    default:
      return Merge(choose);
  }
}

}  // namespace kvsift::fuzz
