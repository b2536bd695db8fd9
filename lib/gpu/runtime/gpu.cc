#include "gpu/runtime/gpu.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/blame.h"
#include "gpu/runtime/arena.h"
#include "gpu/runtime/checks_params.h"
#include "gpu/runtime/queue.h"

namespace kvs::gpu {
namespace {

// In the order of Fault.
constexpr const char* kFaultTexts[] = {
    "a value that is not finite or is too large",
    "a record with a bad code or scale",
    "a page or ring id outside its pool",
    "a position, index or cutoff out of range",
    "offsets that decrease or do not cover their rows",
    "a length out of range",
    "a mask or key range that does not fit its sequence",
    "an id that names no adapter",
    "keys with an outlier channel, whose page format needs divisors from kvs_pages_fit_divisors",
    "a step whose graph was not launched, so that its new tokens are zeros; truncate to undo them",
};

auto KeyOf(const Kernel* kernel) {
  return std::pair(std::string_view(kernel->name), kernel->variant);
}

}  // namespace

Status StatusOf(DriverResult result, const char* action) {
  using Code = absl::StatusCode;
  constexpr Code kCodes[] = {Code::kOk,
                             Code::kResourceExhausted,
                             Code::kUnavailable,
                             Code::kInvalidArgument,
                             Code::kFailedPrecondition,
                             Code::kInternal};
  if (result.ok()) return OkStatus();
  return {kCodes[result.kind], Formatted("cannot %s: %s", action, result.text)};
}

Status AllocationStatus(DriverResult result, int64_t bytes) {
  if (result.ok()) return OkStatus();
  return StatusOf(result, Formatted("allocate %d bytes of device memory", bytes).c_str());
}

Gpu::Gpu(Driver& driver, int32_t device_type)
    : driver_(driver),
      info_{device_type, properties().architecture, properties().processors,
            properties().shared_bytes} {
  for (const Kernel* kernel = driver.kernels(); kernel != nullptr; kernel = kernel->next)
    kernels_.push_back(kernel);
  std::ranges::sort(kernels_, {}, KeyOf);
}

Gpu::~Gpu() {
  if (order_event_ != nullptr) driver_.DestroyEvent(order_event_);
  if (own_stream_ != nullptr) driver_.DestroyStream(own_stream_);
}

StatusOr<std::unique_ptr<Gpu>> Gpu::Open(Driver& driver, int32_t device_type) {
  std::unique_ptr<Gpu> gpu(new Gpu(driver, device_type));
  KVS_TRY(StatusOf(driver.CreateStream(&gpu->own_stream_), "make a stream"));
  KVS_TRY(StatusOf(driver.CreateEvent(&gpu->order_event_), "make an event"));
  if (!driver.properties().has_pools) {
    KVS_ASSIGN(gpu->arena_, Arena::Make(*gpu));
  }
  const FaultRecord none;
  KVS_ASSIGN(gpu->faults_, gpu->CopyOf(&none, sizeof(none)));
  return gpu;
}

const Kernel* Gpu::Find(std::string_view name, uint32_t variant) const {
  const std::pair key(name, variant);
  const auto found = std::ranges::lower_bound(kernels_, key, {}, KeyOf);
  return found != kernels_.end() && KeyOf(*found) == key ? *found : nullptr;
}

DriverResult Gpu::Order(Stream earlier, Stream later) const {
  const bool legacy_handle = reinterpret_cast<uintptr_t>(earlier) == 1;  // Of the null stream.
  const std::lock_guard lock(order_mutex_);
  const DriverResult result = driver_.Record(order_event_, legacy_handle ? nullptr : earlier);
  return result.ok() ? driver_.MakeWait(later, order_event_) : result;
}

StatusOr<void*> Gpu::AllocateOn(Stream stream, int64_t bytes) const {
  void* data = nullptr;
  bytes = std::max<int64_t>(bytes, 1);
  KVS_TRY(AllocationStatus(arena_ != nullptr ? arena_->AllocateOn(stream, bytes, &data)
                                             : driver_.AllocateOn(stream, bytes, &data),
                           bytes));
  return data;
}

void Gpu::FreeOn(Stream stream, std::span<void* const> blocks) const noexcept {
  if (arena_ != nullptr && !blocks.empty()) return arena_->FreeOn(stream, blocks);
  for (void* data : blocks) driver_.FreeOn(stream, data);
}

void Gpu::FreeCaptured(uint64_t capture) const noexcept {
  if (arena_ != nullptr && capture != 0) arena_->Trim(capture);
}

StatusOr<DeviceMemory> Gpu::Allocate(int64_t bytes) const {
  void* data = nullptr;
  const auto allocate = [&] { return driver_.Allocate(std::max<int64_t>(bytes, 1), &data); };
  DriverResult result = allocate();
  if (result.kind == DriverResult::kOutOfMemory && arena_ != nullptr && arena_->Trim())
    result = allocate();
  KVS_TRY(AllocationStatus(result, bytes));
  return DeviceMemory(static_cast<uint8_t*>(data), {&driver_});
}

StatusOr<DeviceMemory> Gpu::CopyOf(const void* host, int64_t bytes) const {
  KVS_ASSIGN(DeviceMemory copy, Allocate(bytes));
  KVS_TRY(StatusOf(driver_.Copy(copy.get(), host, bytes, own_stream_), "copy to the device"));
  KVS_TRY(StatusOf(driver_.Synchronize(own_stream_), "copy to the device"));
  return copy;
}

Status Gpu::CopyToHost(const void* from, int64_t bytes, void* host, Stream stream) const {
  KVS_TRY(StatusOf(driver_.Copy(host, from, bytes, stream), "copy to the host"));
  return StatusOf(driver_.Synchronize(stream), "finish the stream's work");
}

Status Gpu::TakeFaults(Stream stream) const {
  if (driver_.IsCapturing(stream))
    return FailedPrecondition("stream is being captured, so it cannot be checked");
  FaultRecord record;
  KVS_TRY(CopyToHost(faults_.get(), sizeof(record), &record, stream));
  const uint32_t bits = record.bits;
  if (bits == 0) return OkStatus();
  KVS_TRY(Queue(*this, stream).Launch(ClearFaultsParams{faults(), bits}, {}));
  KVS_TRY(StatusOf(driver_.Synchronize(stream), "clear the status"));
  std::string found;
  for (size_t fault = 0; fault < std::size(kFaultTexts); ++fault) {
    if ((bits >> fault & 1) != 0)
      absl::StrAppend(&found, found.empty() ? "" : "; ", kFaultTexts[fault]);
  }
  const bool named = record.sequence != FaultRecord::kNoSequence;
  const Status error =
      Invalid("kernels skipped bad contents of device memory: %s%s", found,
              named ? Formatted(" (first in sequences[%d])", record.sequence) : "");
  return named ? OfSequence(record.sequence, error) : error;
}

}  // namespace kvs::gpu
