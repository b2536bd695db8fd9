#include "backend.h"

#include "attention_node.h"
#include "buffer.h"

namespace kvs_ggml {
namespace {

// llama.cpp replaces each of these with slower nodes unless its layer's device computes it. They
// are claimed only to be passed to the CPU. Not every version has them all, hence the names.
constexpr std::string_view kFusedOperations[] = {"FLASH_ATTN_EXT", "GATED_DELTA_NET",
                                                 "LIGHTNING_INDEXER", "TOP_K_MASK", "DSV4_HC_"};

bool IsFused(const ggml_tensor& node) {
  if (node.op < GGML_OP_FLASH_ATTN_EXT) return false;
  const std::string_view name = ggml_op_name(node.op);
  return std::ranges::any_of(kFusedOperations, [&](auto fused) { return name.starts_with(fused); });
}

bool ComputesNothing(const ggml_tensor& node) {
  return node.op == GGML_OP_NONE || node.op == GGML_OP_VIEW || node.op == GGML_OP_RESHAPE ||
         node.op == GGML_OP_PERMUTE || node.op == GGML_OP_TRANSPOSE;
}

// Whether the layer was left on another device, with its cache.
bool AttendsElsewhere(Device& device, const ggml_tensor& node) {
  if (node.op != GGML_OP_FLASH_ATTN_EXT) return false;
  const ggml_tensor& keys = *RootOf(node.src[kKeySource]);
  return keys.buffer != nullptr && keys.buffer->buft->device != device.handle() &&
         Cache::LayerOf(keys) >= 0;
}

class Backend {
 public:
  explicit Backend(Device& device) : device_(device) {}

  static Backend& Of(ggml_backend_t backend) { return *static_cast<Backend*>(backend->context); }

  void BeginGraph(int threads) {
    planners_.clear();
    team_.SetThreads(threads);
    if (++graphs_ != 2) return;
    device_.log().Guard([&] { device_.NoticeIfIdle(); });
  }

  ggml_status Compute(ggml_cgraph* graph) {
    return device_.log().Guard([&] {
      for (int index = 0; index < ggml_graph_n_nodes(graph); ++index) {
        ggml_tensor& node = *ggml_graph_node(graph, index);
        const bool wanted = (node.flags & GGML_TENSOR_FLAG_COMPUTE) != 0;
        if (wanted && !ComputesNothing(node) && !ggml_is_empty(&node)) ComputeNode(node);
      }
    });
  }

 private:
  void ComputeNode(ggml_tensor& node) {
    const bool attends = node.op == GGML_OP_FLASH_ATTN_EXT;
    Cache* cache = CacheOf(device_, attends ? node.src[kKeySource] : &node);
    if (cache != nullptr && cache->Compute(node, planners_, team_.threads())) return;
    try {
      Yield(&node, node);
      for (const ggml_tensor* source : node.src) Yield(source, node);
      team_.Run(&node);
    } catch (...) {
      // llama.cpp would decode as if a shift were done, and later repeat it in every layer. Some
      // shifts copy the keys out and back.
      if (node.op == GGML_OP_ROPE || node.op == GGML_OP_CPY) {
        for (const ggml_tensor* keys : {&node, node.src[0]}) {
          if (Cache* shifted = CacheOf(device_, keys)) shifted->AbandonShift();
        }
      }
      throw;
    }
  }

  void Yield(const ggml_tensor* tensor, const ggml_tensor& user) {
    if (Cache* cache = CacheOf(device_, tensor)) cache->Yield(*tensor, user);
  }

  Device& device_;
  Team team_;
  Planners planners_;
  int64_t graphs_ = 0;
};

ggml_backend_i BackendFunctions() {
  ggml_backend_i functions{};
  functions.get_name = [](ggml_backend_t) { return kDeviceName; };
  functions.free = [](ggml_backend_t backend) {
    delete &Backend::Of(backend);
    delete backend;
  };
  functions.graph_compute = [](ggml_backend_t backend, ggml_cgraph* graph) {
    return Backend::Of(backend).Compute(graph);
  };
  return functions;
}

}  // namespace

// The scheduler aborts on a node in a buffer whose backend refuses it, and copies a whole tensor
// for a node on another backend that reads one. So every node that touches a cache is claimed.
bool Claims(Device& device, const ggml_tensor& node) noexcept {
  if (node.op == GGML_OP_FLASH_ATTN_EXT) {
    if (Cache* cache = CacheOf(device, node.src[kKeySource]))
      device.log().Guard([&] { cache->Learn(node); });
  }
  const auto in_cache = [&](const ggml_tensor* tensor) {
    return CacheOf(device, tensor) != nullptr;
  };
  if (in_cache(&node) || std::ranges::any_of(node.src, in_cache)) return true;
  return IsFused(node) && !AttendsElsewhere(device, node) &&
         ggml_backend_dev_supports_op(CpuDevice(), &node);
}

ggml_backend_t NewBackend(Device& device) {
  static ggml_guid guid = {'k', 'v', 's', 'i', 'f', 't'};
  ggml_backend_t handle = nullptr;
  device.log().Guard([&] {
    auto backend = std::make_unique<Backend>(device);
    handle = new ggml_backend{&guid, BackendFunctions(), device.handle(), nullptr};
    handle->context = backend.release();
  });
  return handle;
}

void BeginGraph(ggml_backend_t backend, int threads) { Backend::Of(backend).BeginGraph(threads); }

}  // namespace kvs_ggml
