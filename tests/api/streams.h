// Owning streams and graphs.
#ifndef KVSIFT_TESTS_API_STREAMS_H_
#define KVSIFT_TESTS_API_STREAMS_H_

#include <functional>
#include <memory>

#include "kvsift/device.h"
#include "support/context.h"
#include "support/errors.h"

namespace kvsift::test {

using OwnGraph = std::unique_ptr<kvs_graph, Destroyer<kvs_graph_destroy>>;

class OwnStream {
 public:
  explicit OwnStream(kvs_context* context) : context_(context) {
    Must(kvs_stream_create(context, &stream_));
  }
  OwnStream(const OwnStream&) = delete;
  OwnStream& operator=(const OwnStream&) = delete;
  ~OwnStream() { kvs_stream_destroy(context_, stream_); }

  void* get() const { return stream_; }

  OwnGraph Capture(const std::function<void()>& calls) const {
    Must(kvs_graph_begin(context_, stream_));
    calls();
    kvs_graph* graph = nullptr;
    Must(kvs_graph_end(context_, stream_, &graph));
    return OwnGraph(graph);
  }

 private:
  kvs_context* context_;
  void* stream_ = nullptr;
};

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_API_STREAMS_H_
