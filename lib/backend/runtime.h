// What a device offers besides kernels: memory for the caller, copies, streams and graphs. The
// methods here are those of the host; a GPU overrides them.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "backend/arguments.h"
#include "core/status.h"

namespace kvs {

class Graph {
 public:
  virtual ~Graph() = default;

  virtual Status Launch(Stream stream) = 0;
};

struct MemoryInfo {
  int64_t free_bytes = 0;
  int64_t total_bytes = 0;
};

// Rows in device memory that are adjacent at `from`, and lie apart at `to`. All is in 4-byte words.
struct RowCopy {
  const void* from;  // Null for zeros.
  void* to;
  int64_t rows;
  int64_t row_bytes;
  int64_t to_stride;
};

class Runtime {
 public:
  virtual ~Runtime() = default;

  // False only for an address that kernels surely cannot read.
  virtual bool MayReach(const void* /*address*/) const { return true; }
  virtual StatusOr<MemoryInfo> Memory() const;
  // Its release waits for the device.
  virtual StatusOr<std::shared_ptr<void>> AllocateForCaller(int64_t bytes);

  // Takes what CopyToDevice needs for so many bytes, so that it cannot then run out of memory.
  virtual Status PrepareCopies(int64_t /*bytes*/) { return OkStatus(); }
  // The first two are done with the host's memory when they return.
  virtual Status CopyToDevice(const void* host, int64_t bytes, void* to, Stream stream);
  virtual Status CopyToHost(const void* from, int64_t bytes, void* host, Stream stream);
  virtual Status CopyOnDevice(const void* from, int64_t bytes, void* to, Stream stream);
  virtual Status Scatter(std::span<const RowCopy> copies, Stream stream);

  virtual StatusOr<Stream> CreateStream() { return nullptr; }
  virtual void DestroyStream(Stream /*stream*/) {}
  virtual Status Synchronize(Stream /*stream*/) { return OkStatus(); }
  virtual Status Wait(Stream /*earlier*/, Stream /*stream*/) { return OkStatus(); }
  // Waits, and reports the bad contents that kernels have skipped.
  virtual Status Check(Stream /*stream*/) { return OkStatus(); }

  // Orders work on a cache that the backend does not see, such as a graph: the stream waits for
  // earlier changes to pages and tables, and later changes wait for the stream. With
  // `after_others`, it also waits for the other streams' work on caches.
  virtual Status Join(Stream /*stream*/, bool /*after_others*/) { return OkStatus(); }

  virtual bool IsCapturing(Stream /*stream*/) const { return false; }
  virtual Status BeginCapture(Stream stream);
  virtual StatusOr<std::unique_ptr<Graph>> EndCapture(Stream stream);
};

}  // namespace kvs
