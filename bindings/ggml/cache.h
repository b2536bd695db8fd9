// The K and V tensors in one buffer. Those that kvsift attends to become layers. The others, and a
// layer that llama.cpp uses in some other way, lie in the buffer's own memory and run as in stock.
#pragma once

#include <list>
#include <map>

#include "device.h"
#include "layer.h"

namespace kvs_ggml {

// The masks of the graph that is running.
using Planners = std::list<Planner>;

// Any threads may use it at once. Its methods throw.
class Cache {
 public:
  // `memory` is the buffer's own. Clear() decommits it, and it is committed again only for a tensor
  // that lies there, so that Windows does not charge the process for the f16 cache as well.
  Cache(Device& device, Mapping& memory);
  ~Cache();

  // The number in a name such as cache_k_l7, or -1 for any other tensor.
  static int LayerOf(const ggml_tensor& tensor);

  // Only an attention node tells the head size, and which values go with which keys. llama.cpp
  // schedules one before it writes any cell.
  void Learn(const ggml_tensor& attention);

  // Computes a node, or returns false if kvsift cannot.
  bool Compute(const ggml_tensor& node, Planners& planners, int threads);
  // Moves a tensor's layer, if it has one, to the buffer's own memory for good.
  void Yield(const ggml_tensor& tensor, const ggml_tensor& user);
  // For a K-shift that failed outside a layer. Attention then fails until Clear().
  void AbandonShift();

  // `first` counts bytes from the tensor's data. They return false if it is not in a layer.
  bool Read(const ggml_tensor& tensor, size_t first, std::span<uint8_t> bytes);
  bool Write(const ggml_tensor& tensor, size_t first, std::span<const uint8_t> bytes);
  // Returns false unless both are whole streams of one layer.
  bool Copy(const ggml_tensor& from, const ggml_tensor& to);
  void Clear();

 private:
  struct Held {
    std::unique_ptr<Layer> layer;
    const ggml_tensor* roots[kSides];
    Usage usage;  // As the device last heard.
  };

  // A root tensor. One that is known, and has no layer, is in the buffer's own memory.
  struct Member {
    Held* held = nullptr;
    Side side = kKeys;
  };

  // Locks the cache, and when it ends tells the device what the layer then holds.
  class Access;

  void Account(Held& held) noexcept;
  void Refuse(const ggml_tensor& attention, const std::string& reason);
  void Release(Held& held);
  bool Attend(Held& held, const ggml_tensor& node, Planners& planners);

  Device& device_;
  Mapping& memory_;
  std::mutex mutex_;
  Team team_;
  OwnedContext context_;
  std::list<Held> layers_;
  std::map<const ggml_tensor*, Member> members_;
  std::string wrong_profile_;  // Found while scheduling, when no failure can be reported.
  bool profile_checked_ = false;
  bool half_shifted_ = false;
};

}  // namespace kvs_ggml
