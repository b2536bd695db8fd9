// What a device implements. The code above it never reads or writes device memory itself.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "backend/arguments.h"
#include "backend/attention_args.h"
#include "backend/deepseek_args.h"
#include "backend/dispatch.h"
#include "backend/linear_args.h"
#include "backend/runtime.h"
#include "backend/transfer.h"
#include "core/status.h"

namespace kvs {

// Numbered as in DLPack.
struct Device {
  int32_t type;
  int32_t id;
  const Runtime* runtime = nullptr;  // If given, it can tell the host's pointers from its own.
};

inline constexpr Device kHostDevice{1, 0};

// A small allocation, such as a page table.
class DeviceBuffer {
 public:
  virtual ~DeviceBuffer() = default;

  virtual uint8_t* data() const = 0;
  // Copies whole words from the host, after the work so far on caches and ahead of any later.
  // A failure is a device fault and surfaces later.
  virtual void Upload(int64_t offset, const void* from, int64_t bytes) noexcept = 0;
  // Copies to the host after the work so far on caches, and waits. False if the device failed.
  virtual bool Download(int64_t offset, void* to, int64_t bytes) noexcept = 0;
};

// Fixed addresses that take memory only where they are committed.
class AddressRange {
 public:
  virtual ~AddressRange() = default;

  // Holds once the first byte is committed, or at once without segments.
  virtual uint8_t* data() const = 0;
  // Where the pages lie, if ReservePages made it and they are not one run.
  virtual const PageSegments* segments() const { return nullptr; }
  virtual Status Commit(int64_t offset, int64_t bytes) = 0;
  virtual void Decommit(int64_t offset, int64_t bytes) noexcept = 0;
  // A holder has let go of a page, which work that it queued may still be reading.
  virtual void NoteRelease() noexcept {}
};

// Every call is safe from several threads. A kernel that fails has written nothing.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual Device device() const = 0;
  virtual DeviceInfo Describe() const = 0;
  virtual int threads() const = 0;
  virtual const char* instruction_set() const = 0;
  virtual const char* product_name() const { return ""; }
  virtual Runtime& runtime() { return host_runtime_; }
  virtual std::string AttentionKernelName(const LayerStorage& layer) const = 0;
  virtual std::string ScanKernelName(const DeviceCodec& index) const = 0;

  virtual StatusOr<std::unique_ptr<DeviceBuffer>> Allocate(int64_t bytes) = 0;
  // For a block that is committed whole.
  virtual StatusOr<std::unique_ptr<AddressRange>> ReserveAddresses(int64_t bytes) = 0;
  // False if a range takes all its memory when it is reserved.
  virtual bool commits_on_demand() const { return true; }
  // For a pool that may never fill, and that commits and decommits whole pages.
  virtual StatusOr<std::unique_ptr<AddressRange>> ReservePages(int64_t page_bytes, int64_t pages) {
    return ReserveAddresses(page_bytes * pages);
  }
  virtual StatusOr<std::unique_ptr<DeviceCodec>> Prepare(Codec codec) = 0;

  // Whether kernels can read any host memory, so that a page table needs no copy on the device.
  virtual bool reads_host_memory() const { return false; }
  // These follow the stream's earlier work, and have finished when they return.
  virtual Status CopyToHost(const DeviceBlocks& blocks, uint8_t* host, Stream stream) = 0;
  virtual Status FillFromHost(const FillArgs& args, Stream stream) = 0;

  // Refuse contents that break a rule. A device that cannot tell without waiting accepts them, and
  // its kernels skip them.
  virtual Status CheckMagnitudes(const Tensor& floats, float limit, Stream stream) = 0;
  virtual Status CheckLogits(const Tensor& logits, Stream stream) = 0;  // Finite, or -infinity.
  virtual Status CheckRecords(const DeviceCodec& codec, const Tensor& records, Stream stream) = 0;
  virtual Status CheckLengths(const Tensor& lengths, int64_t most, Stream stream) = 0;

  // Vectors are [count, dim] floats, and records [count, record_bytes] bytes.
  virtual Status Encode(const DeviceCodec& codec, EncodeRule rule, const Tensor& vectors,
                        const Tensor& records, Stream stream) = 0;
  virtual Status Decode(const DeviceCodec& codec, const Tensor& records, const Tensor& vectors,
                        Stream stream) = 0;
  virtual Status Rotate(const DeviceCodec& codec, bool inverse, const Tensor& vectors,
                        const Tensor& rotated, Stream stream) = 0;

  virtual Status WritePages(const WriteArgs& args, Stream stream) = 0;
  virtual Status ReadPages(const ReadArgs& args, Stream stream) = 0;
  // First checks, as above, what depends on each sequence's length: offsets and page ids, the size
  // of the mask tensor, padding, listed positions, and the room in a sparse report.
  virtual Status Attend(const AttentionArgs& args, Stream stream) = 0;
  virtual Status MergeStates(const MergeArgs& args, Stream stream) = 0;

  virtual StatusOr<std::unique_ptr<DeviceQueries>> PrepareQueries(const DeviceCodec& codec,
                                                                  const Tensor& queries,
                                                                  bool quantise, Stream stream) = 0;
  // Scores are [rows, q_heads, tokens] f32.
  virtual Status ScoreIndex(const IndexView& index, const DeviceQueries& queries,
                            const Tensor& scores, Stream stream) = 0;
  virtual Status SearchIndex(const IndexView& index, const DeviceQueries& queries,
                             const SearchArgs& args, Stream stream) = 0;
  virtual Status ReadIndex(const IndexView& index, const IndexReadArgs& args, Stream stream) = 0;
  virtual Status GramTable(const DeviceCodec& codec, const Tensor& gram, Stream stream) = 0;
  virtual Status TopK(const TopKArgs& args, Stream stream) = 0;

  virtual Status Gemv(const GemvArgs& args, Stream stream) = 0;
  // Refuses an id that names no adapter, or skips its row as the checks above would.
  virtual Status Lora(const LoraArgs& args, Stream stream) = 0;

  virtual Status ScoreEntries(const IndexerArgs& args, Stream stream) = 0;
  virtual Status Compress(const CompressArgs& args, Stream stream) = 0;
  virtual Status AttendLatent(const LatentArgs& args, Stream stream) = 0;
  virtual Status TransformVectors(const TransformArgs& args, Stream stream) = 0;

 private:
  Runtime host_runtime_;
};

// Checks the input of WritePages, Encode, Rotate and the kernels over entries.
// A GPU's kernels make this check as they read, which saves a launch.
inline Status CheckBeforeCoding(Backend& backend, const Tensor& floats, float limit,
                                Stream stream) {
  if (backend.device().type != kHostDevice.type) return OkStatus();
  return backend.CheckMagnitudes(floats, limit, stream);
}

}  // namespace kvs
