#include "barrier.h"
#include "handles.h"

using kvs::Status;
using kvs::StatusOr;

// The backend is declared first, so that it goes last.
struct kvs_buffer {
  std::shared_ptr<kvs::Backend> backend;
  std::shared_ptr<void> memory;
};

struct kvs_graph {
  std::shared_ptr<kvs::Backend> backend;
  std::unique_ptr<kvs::Graph> graph;
};

namespace {

constexpr int64_t kMostBufferBytes = int64_t{1} << 44;

kvs_error* WithRuntime(const kvs_context* context, absl::FunctionRef<Status(kvs::Runtime&)> body) {
  return kvs::Guard([&]() -> Status {
    KVS_TRY(kvs::NotNull(context, "context"));
    return body(context->backend->runtime());
  });
}

struct CopyEnd {
  const void* address;
  bool on_device;
};

kvs_error* CheckedCopy(const kvs_context* context, CopyEnd from, CopyEnd to, int64_t bytes,
                       absl::FunctionRef<Status(kvs::Runtime&)> copy) {
  return WithRuntime(context, [&](kvs::Runtime& runtime) -> Status {
    KVS_TRY(kvs::CheckRange("bytes", bytes, 0, kMostBufferBytes));
    if (bytes == 0) return kvs::OkStatus();
    for (const auto& [end, name] : {std::pair(from, "from"), std::pair(to, "to")}) {
      KVS_TRY(kvs::NotNull(end.address, name));
      const auto* first = static_cast<const uint8_t*>(end.address);
      if (end.on_device && !(runtime.MayReach(first) && runtime.MayReach(first + bytes - 1)))
        return kvs::Invalid("%s is not %d bytes of device memory; is it a host pointer?", name,
                            bytes);
    }
    return copy(runtime);
  });
}

}  // namespace

kvs_error* kvs_context_check(kvs_context* context, void* stream) {
  return WithRuntime(context, [&](kvs::Runtime& runtime) { return runtime.Check(stream); });
}

kvs_error* kvs_context_get_memory(const kvs_context* context, int64_t* bytes_free,
                                  int64_t* bytes_total) {
  return WithRuntime(context, [&](kvs::Runtime& runtime) -> Status {
    KVS_ASSIGN(const kvs::MemoryInfo memory, runtime.Memory());
    if (bytes_free != nullptr) *bytes_free = memory.free_bytes;
    if (bytes_total != nullptr) *bytes_total = memory.total_bytes;
    return kvs::OkStatus();
  });
}

kvs_error* kvs_buffer_create(kvs_context* context, int64_t bytes, kvs_buffer** buffer) {
  return kvs::Create(buffer, "buffer", [&]() -> StatusOr<std::unique_ptr<kvs_buffer>> {
    KVS_TRY(kvs::NotNull(context, "context"));
    KVS_TRY(kvs::CheckRange("bytes", bytes, 0, kMostBufferBytes));
    auto made = std::make_unique<kvs_buffer>();
    made->backend = context->backend;
    KVS_ASSIGN(made->memory, context->backend->runtime().AllocateForCaller(bytes));
    return made;
  });
}

void kvs_buffer_destroy(kvs_buffer* buffer) { delete buffer; }

void* kvs_buffer_data(const kvs_buffer* buffer) {
  return buffer == nullptr ? nullptr : buffer->memory.get();
}

kvs_error* kvs_copy_to_device(kvs_context* context, const void* from, int64_t bytes, void* to,
                              void* stream) {
  return CheckedCopy(context, {from, false}, {to, true}, bytes, [&](kvs::Runtime& runtime) {
    return runtime.CopyToDevice(from, bytes, to, stream);
  });
}

kvs_error* kvs_copy_to_host(kvs_context* context, const void* from, int64_t bytes, void* to,
                            void* stream) {
  return CheckedCopy(context, {from, true}, {to, false}, bytes, [&](kvs::Runtime& runtime) {
    return runtime.CopyToHost(from, bytes, to, stream);
  });
}

kvs_error* kvs_copy_on_device(kvs_context* context, const void* from, int64_t bytes, void* to,
                              void* stream) {
  return CheckedCopy(context, {from, true}, {to, true}, bytes, [&](kvs::Runtime& runtime) {
    const auto [low, high] =
        std::minmax({reinterpret_cast<uintptr_t>(from), reinterpret_cast<uintptr_t>(to)});
    if (high - low < static_cast<uintptr_t>(bytes)) return kvs::Invalid("to overlaps from");
    return runtime.CopyOnDevice(from, bytes, to, stream);
  });
}

kvs_error* kvs_stream_create(kvs_context* context, void** stream) {
  if (stream != nullptr) *stream = nullptr;
  return WithRuntime(context, [&](kvs::Runtime& runtime) -> Status {
    KVS_TRY(kvs::NotNull(stream, "stream"));
    KVS_ASSIGN(*stream, runtime.CreateStream());
    return kvs::OkStatus();
  });
}

void kvs_stream_destroy(kvs_context* context, void* stream) {
  if (context != nullptr && stream != nullptr) context->backend->runtime().DestroyStream(stream);
}

kvs_error* kvs_stream_synchronize(kvs_context* context, void* stream) {
  return WithRuntime(context, [&](kvs::Runtime& runtime) { return runtime.Synchronize(stream); });
}

kvs_error* kvs_stream_wait(kvs_context* context, void* earlier, void* stream) {
  return WithRuntime(context, [&](kvs::Runtime& runtime) { return runtime.Wait(earlier, stream); });
}

kvs_error* kvs_graph_begin(kvs_context* context, void* stream) {
  return WithRuntime(context, [&](kvs::Runtime& runtime) { return runtime.BeginCapture(stream); });
}

kvs_error* kvs_graph_end(kvs_context* context, void* stream, kvs_graph** graph) {
  if (graph != nullptr) *graph = nullptr;
  return WithRuntime(context, [&](kvs::Runtime& runtime) -> Status {
    KVS_ASSIGN(std::unique_ptr<kvs::Graph> recorded, runtime.EndCapture(stream));
    KVS_TRY(kvs::NotNull(graph, "graph"));
    *graph =
        std::make_unique<kvs_graph>(kvs_graph{context->backend, std::move(recorded)}).release();
    return kvs::OkStatus();
  });
}

kvs_error* kvs_graph_launch(kvs_graph* graph, void* stream) {
  return kvs::Guard([&]() -> Status {
    KVS_TRY(kvs::NotNull(graph, "graph"));
    return graph->graph->Launch(stream);
  });
}

void kvs_graph_destroy(kvs_graph* graph) { delete graph; }
