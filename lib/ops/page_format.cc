#include "ops/page_format.h"

#include <algorithm>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "backend/backend.h"
#include "cache/divisors.h"
#include "core/tensor_axes.h"

namespace kvs {
namespace {

constexpr int64_t kPageAlignment = 16;  // What a GPU loads at once.

Status CheckPageIds(PageIds pages, const Tensor& pool) {
  const int64_t size = std::min(pool.shape[0], PageRef::kMaxPages);
  KVS_TRY(CheckRange("count", pages.count, 0, PageRef::kMaxPages));
  if (pages.ids == nullptr && pages.count > size) {
    return OutOfRange("count is %d and %s is null; %s has %d pages", pages.count, pages.name,
                      pool.name, size);
  }
  for (int64_t index = 0; pages.ids != nullptr && index < pages.count; ++index) {
    if (pages[index] >= 0 && pages[index] < size) continue;
    return OutOfRange("%s[%d] is %d; %s has %d pages", pages.name, index, pages[index], pool.name,
                      size);
  }
  return OkStatus();
}

Status CheckDifferent(PageIds pages) {
  if (pages.ids == nullptr) return OkStatus();
  std::vector<int64_t> sorted(pages.ids, pages.ids + pages.count);
  std::ranges::sort(sorted);
  const auto twice = std::ranges::adjacent_find(sorted);
  if (twice == sorted.end()) return OkStatus();
  return Invalid("%s names page %d twice; each must be different", pages.name, *twice);
}

// Whether the pool's pages are evenly strided, so that it can be viewed as [pages * slots] rows.
bool IsOneRun(const Tensor& pool) {
  return !pool.given() || pool.strides[0] == kPageTokens * pool.strides[1];
}

Tensor AsOneRun(const Tensor& pool) {
  Tensor rows = SliceOf(pool, 0);
  rows.shape[0] *= pool.shape[0];
  return rows;
}

PageRef SealedRef(int64_t id) { return {static_cast<uint32_t>(id), true}; }

}  // namespace

StatusOr<PageFormat> PageFormat::Make(std::shared_ptr<Backend> backend, const LayerSpec& spec,
                                      CacheOptions options, std::span<const float> divisors) {
  if (spec.source || spec.ratio != 0)
    return Invalid("layer is shared or holds entries; a page format needs keys and values");
  if (spec.window != 0)
    return Invalid("layer.window is %d; it must be 0, since each call gives its own", spec.window);
  options.budget_bytes = 1;
  KVS_ASSIGN(std::shared_ptr<Cache> cache, Cache::Make(std::move(backend), {&spec, 1}, options));
  PageFormat format(std::move(cache));
  if (!format.layer().seals()) {
    return Invalid(
        "layer has neither a compressed format nor an index, so its pages are never sealed");
  }
  if (!divisors.empty()) KVS_TRY(format.SetDivisors(divisors));
  return format;
}

Status PageFormat::CheckDivisorCount(int64_t count) const {
  const int64_t channels = layer().storage.key_channels();
  if (count == channels) return OkStatus();
  return Invalid("divisor_count is %d; it must be kv_heads * key_dim = %d", count, channels);
}

// Waits for the copy, since attention on any stream may read the divisors next.
Status PageFormat::SetDivisors(std::span<const float> divisors) {
  KVS_TRY(CheckDivisorCount(std::ssize(divisors)));
  if (const auto bad = std::ranges::find_if_not(divisors, IsDivisor); bad != divisors.end()) {
    return Invalid("divisors[%d] is %g; it must be 1 to %.0f", bad - divisors.begin(), *bad,
                   kMaxDivisor);
  }
  Runtime& runtime = backend().runtime();
  const auto bytes = static_cast<int64_t>(divisors.size_bytes());
  KVS_ASSIGN(divisors_, runtime.AllocateForCaller(bytes));
  KVS_ASSIGN(const Stream stream, runtime.CreateStream());
  const absl::Cleanup destroy = [&] { runtime.DestroyStream(stream); };
  KVS_TRY(runtime.CopyToDevice(divisors.data(), bytes, divisors_.get(), stream));
  return runtime.Synchronize(stream);
}

Status PageFormat::FitDivisors(const Tensor& keys, std::span<float> divisors, Stream stream) const {
  const LayerStorage& storage = layer().storage;
  KVS_TRY(
      CheckFloats(keys, {kAnySize, storage.heads, storage.key_dim}, "[tokens, kv_heads, key_dim]"));
  KVS_TRY(CheckRange("the number of tokens in keys", keys.shape[0], kPageTokens, kMaxTokens));
  KVS_TRY(CheckDivisorCount(std::ssize(divisors)));
  KVS_TRY(CheckBeforeCoding(backend(), keys, layer().key_limit, stream));
  KVS_ASSIGN(const Divisors fitted, Divisors::Allocate(backend(), storage));
  const DivisorFit fit{.divisors = fitted.data(), .skips_first = true, .added = keys.shape[0]};
  KVS_TRY(backend().WritePages({&storage, {}, keys, {}, {}, {&fit, 1}}, stream));
  return fitted.CopyToHost(0, divisors);
}

Status PageFormat::CheckPool(const Tensor& keys, const Tensor& values, SealedSides sides) const {
  const LayerStorage& storage = layer().storage;
  if (sides != SealedSides::kValues) {
    KVS_TRY(CheckFloats(keys, {kAnySize, kPageTokens, storage.heads, storage.key_dim},
                        "[pages, 64, kv_heads, key_dim]"));
  } else if (storage.values_in_keys) {
    return Invalid("this format's values are a slice of its keys, so they cannot be sealed alone");
  } else if (keys.given()) {
    return Invalid("keys must be null when only values are sealed");
  }
  if (!storage.values_in_keys && sides != SealedSides::kKeys) {
    const int64_t pages = keys.given() ? keys.shape[0] : kAnySize;
    return CheckFloats(values, {pages, kPageTokens, storage.heads, storage.value_dim},
                       "[pages, 64, kv_heads, value_dim]");
  }
  if (!values.given()) return OkStatus();
  return storage.values_in_keys
             ? Invalid("values must be null: this format's values are a slice of its keys")
             : Invalid("values must be null when only keys are sealed");
}

// Checks the live slots of one page.
Status PageFormat::CheckTokens(const Tensor& keys, const Tensor& values, int64_t page,
                               SlotBits dead, Stream stream) const {
  const auto check = [&](const Tensor& some_keys, const Tensor& some_values) {
    KVS_TRY(CheckBeforeCoding(backend(), some_keys, layer().key_limit, stream));
    return CheckBeforeCoding(backend(), some_values, layer().value_limit, stream);
  };
  const Tensor page_keys = SliceOf(keys, page);
  const Tensor page_values = SliceOf(values, page);
  if (dead == 0) {
    const Status status = check(page_keys, page_values);
    return status.ok() ? status : Invalid("in page %d, %s", page, status.message());
  }
  for (int slot = 0; slot < kPageTokens; ++slot) {
    if (HasSlot(dead, slot)) continue;
    const Status status = check(SliceOf(page_keys, slot), SliceOf(page_values, slot));
    if (!status.ok()) return Invalid("in page %d, slot %d, %s", page, slot, status.message());
  }
  return OkStatus();
}

StatusOr<LayerStorage> PageFormat::Over(const Tensor& sealed) const {
  LayerStorage storage = layer().storage;
  PageKind& kind = storage.sealed();
  KVS_TRY(CheckTyped(sealed, Type::kU8, {kAnySize, kind.layout.bytes},
                     "[sealed_pages, sealed_page_bytes]"));
  if (reinterpret_cast<uintptr_t>(sealed.data) % kPageAlignment != 0 ||
      sealed.strides[0] % kPageAlignment != 0) {
    return Invalid("sealed has pages that are not aligned to %d bytes", kPageAlignment);
  }
  kind.base = sealed.data;
  kind.segments = nullptr;
  kind.layout.bytes = sealed.strides[0];
  return storage;
}

Status PageFormat::Seal(const Tensor& keys, const Tensor& values, PageIds sources, PageIds targets,
                        const SealOptions& options, const Tensor& sealed, Stream stream) const {
  KVS_TRY(CheckPool(keys, values, options.sides));
  KVS_ASSIGN(const LayerStorage storage, Over(sealed));
  KVS_TRY(CheckPageIds(sources, keys.given() ? keys : values));
  KVS_TRY(CheckPageIds(targets, sealed));
  KVS_TRY(CheckDifferent(targets));
  KVS_TRY(CheckOutputs({&sealed}, {&keys, &values}));
  for (int64_t index = 0; index < sources.count; ++index)
    KVS_TRY(CheckTokens(keys, values, sources[index], options.DeadSlots(index), stream));

  const bool together = IsOneRun(keys) && IsOneRun(values);
  const bool checks_outliers = keys.given() && divisors() == nullptr && storage.levels_keys();
  std::vector<PageWrite> writes;
  std::vector<DivisorFit> checks;
  for (int64_t index = 0; index < sources.count; ++index) {
    const int64_t first_row = together ? sources[index] * kPageTokens : 0;
    const SlotBits dead = options.DeadSlots(index);
    writes.push_back({.source = PageRef(),
                      .target = SealedRef(targets[index]),
                      .added = kPageTokens,
                      .first_row = first_row,
                      .divisors = divisors(),
                      .dead = dead});
    if (!checks_outliers) continue;
    checks.push_back(
        {.added = kPageTokens, .first_row = first_row, .page_id = sources[index], .dead = dead});
  }
  WriteArgs args{&storage, writes, {}, {}, {}, checks, storage.compresses(), !keys.given()};
  if (together) {
    args.keys = AsOneRun(keys);
    args.values = AsOneRun(values);
    return backend().WritePages(args, stream);
  }
  // Every page is checked before any is written.
  for (size_t index = 0; index < checks.size(); ++index) {
    const Tensor page = SliceOf(keys, checks[index].page_id);
    KVS_TRY(backend().WritePages({&storage, {}, page, {}, {}, {&checks[index], 1}}, stream));
  }
  args.fits = {};
  for (int64_t index = 0; index < sources.count; ++index) {
    args.writes = {&writes[index], 1};
    args.keys = SliceOf(keys, sources[index]);
    args.values = SliceOf(values, sources[index]);
    KVS_TRY(backend().WritePages(args, stream));
  }
  return OkStatus();
}

Status PageFormat::Read(const Tensor& sealed, PageIds sources, const Tensor& keys,
                        const Tensor& values, Stream stream) const {
  KVS_ASSIGN(const LayerStorage storage, Over(sealed));
  KVS_TRY(CheckPageIds(sources, sealed));
  const int64_t tokens = sources.count * kPageTokens;
  if (keys.given()) {
    KVS_TRY(CheckFloats(keys, {tokens, storage.heads, storage.key_dim},
                        "[count * 64, kv_heads, key_dim]"));
  }
  if (values.given()) {
    KVS_TRY(CheckFloats(values, {tokens, storage.heads, storage.value_dim},
                        "[count * 64, kv_heads, value_dim]"));
  }
  KVS_TRY(CheckOutputs({&keys, &values}, {&sealed}));
  if (tokens == 0 || (!keys.given() && !values.given())) return OkStatus();
  std::vector<PageRef> pages(sources.count);
  for (int64_t index = 0; index < sources.count; ++index) pages[index] = SealedRef(sources[index]);
  const auto bytes = static_cast<int64_t>(pages.size() * sizeof(PageRef));
  KVS_ASSIGN(const std::unique_ptr<DeviceBuffer> table, backend().Allocate(bytes));
  table->Upload(0, pages.data(), bytes);
  return backend().ReadPages({&storage, reinterpret_cast<const PageRef*>(table->data()), divisors(),
                              0, tokens, keys, values},
                             stream);
}

}  // namespace kvs
