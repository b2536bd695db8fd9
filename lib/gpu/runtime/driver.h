// What a backend library gives libkvsift: its kernels, and the vendor's runtime under plain names.
// Nothing here needs Abseil or a vendor's header, so neither library needs the other's.
#pragma once

#include <cstdint>

namespace kvs::gpu {

// Changes with anything in this file, in a *_params.h, or in what they include.
inline constexpr int kDriverVersion = 8;
inline constexpr int kMostParamsBytes = 4096;

struct [[nodiscard]] DriverResult {
  enum Kind : int32_t { kOk, kOutOfMemory, kUnavailable, kInvalid, kCaptureBroken, kFault };

  bool ok() const { return kind == kOk; }

  Kind kind = kOk;
  const char* text = "";  // Valid until this thread's next call of the driver.
};

struct DeviceProperties {
  bool operator==(const DeviceProperties&) const = default;

  char architecture[32];  // Such as "sm_90" or "gfx942".
  char name[256];
  int32_t processors;
  int32_t lanes;
  int64_t shared_bytes;   // The most that a block may take.
  int64_t granule_bytes;  // The unit of Map; 0 if the device cannot reserve addresses.
  bool has_pools;         // Whether AllocateOn and FreeOn may be called.
};

// One compiled kernel. It takes its Params struct by value.
struct Kernel {
  const char* name;  // Params::kName.
  uint32_t variant;
  int32_t threads;
  int32_t shared_bytes;
  int32_t params_bytes;
  const void* entry;
  const Kernel* next;
};

struct Grid {
  static constexpr int64_t kMaxYZ = 65'535;

  int64_t x = 1;  // Up to 2^31 - 1 blocks, and below 2^32 threads.
  int64_t y = 1;
  int64_t z = 1;
};

// A tensor of 16-bit elements, for Hopper's bulk copies of one box at a time. The first axis is
// contiguous. A box is 64 elements wide, and lands with the 128-byte swizzle and with zeros for
// whatever lies outside the tensor.
struct BoxedTensor {
  static constexpr int kRank = 4;

  const void* data;            // Aligned to 16 bytes.
  int64_t shape[kRank];        // 1 to 2^32.
  int64_t strides[kRank - 1];  // Of the other axes, in bytes: multiples of 16 below 2^40.
  int32_t box[kRank];          // 1 to 256.
};

// Its encoding, which a kernel reads in place among its params.
struct alignas(64) TensorMap {
  uint64_t words[16];
};

// One device. Every call is safe from any thread, and leaves that thread's current device and last
// error as they were. Those that take no stream do not disturb a capture.
class Driver {
 public:
  using Stream = void*;
  using Event = void*;
  using Graph = void*;

  virtual ~Driver() = default;

  virtual const DeviceProperties& properties() const = 0;
  // The list of the kernels that were built and can run on this device.
  virtual const Kernel* kernels() const = 0;
  // A grid has at least one block. `shared_bytes` is the whole amount.
  virtual DriverResult Launch(const Kernel& kernel, const void* params, Grid grid,
                              int64_t shared_bytes, Stream stream) = 0;

  // Only where Hopper's kernels run. It touches no memory of the device.
  virtual DriverResult Encode(const BoxedTensor& tensor, TensorMap* map) = 0;

  // Memory is aligned to 256 bytes. Free waits for the whole device.
  virtual DriverResult Allocate(int64_t bytes, void** data) = 0;
  virtual void Free(void* data) = 0;
  virtual DriverResult AllocateOn(Stream stream, int64_t bytes, void** data) = 0;
  virtual void FreeOn(Stream stream, void* data) = 0;
  virtual DriverResult AllocatePinned(int64_t bytes, void** data) = 0;
  virtual void FreePinned(void* data) = 0;
  virtual DriverResult MemoryInfo(int64_t* free_bytes, int64_t* total_bytes) = 0;
  // False only for an address that kernels surely cannot read.
  virtual bool MayReach(const void* address) = 0;

  // Addresses, and memory behind them in pieces of whole granules. Map takes `count` adjacent
  // pieces or none. It and Unmap may wait for the device. Nothing may be using a piece that is
  // unmapped, and all are unmapped before the addresses are released.
  virtual DriverResult ReserveAddresses(int64_t bytes, void** data) = 0;
  virtual void ReleaseAddresses(void* data, int64_t bytes) = 0;
  virtual DriverResult Map(void* first, int64_t piece_bytes, int64_t count) = 0;
  virtual void Unmap(void* piece, int64_t bytes) = 0;

  // In any direction. Host memory must last until the stream has finished.
  virtual DriverResult Copy(void* to, const void* from, int64_t bytes, Stream stream) = 0;

  // A new stream does not wait for the default one.
  virtual DriverResult CreateStream(Stream* stream) = 0;
  virtual void DestroyStream(Stream stream) = 0;
  virtual DriverResult Synchronize(Stream stream) = 0;

  // Events keep no time. HIP's point to the stream that they were last recorded on. To wait for or
  // query one, that stream must exist, must not be in a capture, and must not be the legacy handle.
  virtual DriverResult CreateEvent(Event* event) = 0;
  virtual void DestroyEvent(Event event) = 0;
  virtual DriverResult Record(Event event, Stream stream) = 0;
  virtual DriverResult MakeWait(Stream stream, Event event) = 0;
  virtual DriverResult AwaitEvent(Event event) = 0;
  virtual bool HasPassed(Event event) = 0;

  virtual bool IsCapturing(Stream stream) = 0;
  virtual DriverResult BeginCapture(Stream stream) = 0;
  // The graph is ready to launch. If the capture was broken, HIP may leave the stream in it until
  // another has begun and ended.
  virtual DriverResult EndCapture(Stream stream, Graph* graph) = 0;
  virtual DriverResult LaunchGraph(Graph graph, Stream stream) = 0;
  virtual void DestroyGraph(Graph graph) = 0;
  // Differs for each capture of the process. It is 0 outside one, or in one that is broken.
  virtual uint64_t CaptureId(Stream stream) = 0;
};

// The one export of a backend library. It refuses another kDriverVersion. The driver lives as long
// as the process, and opening a device again gives the same one.
using OpenDriver = void(int version, int device, Driver** driver, DriverResult* result);
inline constexpr char kOpenDriverSymbol[] = "kvs_open_driver";

}  // namespace kvs::gpu
