#include "cache.h"

#include <charconv>
#include <cstring>
#include <utility>

#include "attention_node.h"

namespace kvs_ggml {
namespace {

constexpr size_t kMostPlanners = 4;
constexpr size_t kMostCopiedCells = 256;

// A range of bytes in a cache tensor, and the cells that it touches.
struct Extent {
  Extent(const ggml_tensor& tensor, size_t first_byte, size_t bytes) {
    const ggml_tensor& root = *RootOf(&tensor);
    const size_t begin = tensor.view_offs + first_byte;
    row_bytes = root.nb[1];
    first = static_cast<Cell>(begin / row_bytes);
    skipped = begin % row_bytes;
    count = static_cast<int64_t>((skipped + bytes + row_bytes - 1) / row_bytes);
    whole = skipped == 0 && bytes % row_bytes == 0;
  }

  // Whether those bytes can be used in place as its rows.
  bool Fits(const uint8_t* data) const {
    return whole && reinterpret_cast<uintptr_t>(data) % alignof(Half) == 0;
  }

  size_t row_bytes;
  Cell first;
  size_t skipped;
  int64_t count;
  bool whole;
};

// Calls visit(extent, offset, bytes) for the range: once if `data` fits it, and otherwise for
// pieces that end at cells' ends and are small enough to copy.
template <class Visit>
void ForEachPiece(const ggml_tensor& tensor, size_t first, std::span<const uint8_t> data,
                  const Visit& visit) {
  const Extent all(tensor, first, data.size());
  if (all.Fits(data.data())) return visit(all, 0, data.size());
  const size_t step = kMostCopiedCells * all.row_bytes;
  for (size_t done = 0, end = step - all.skipped; done < data.size(); done = end, end += step) {
    const size_t bytes = std::min(end, data.size()) - done;
    visit(Extent(tensor, first + done, bytes), done, bytes);
  }
}

bool SetsWholeCells(const ggml_tensor& node) {
  const ggml_tensor& root = *RootOf(&node);
  const ggml_tensor& rows = *node.src[0];
  const ggml_tensor& cells = *node.src[1];
  if (node.view_offs != 0 || node.ne[0] != root.ne[0] || node.nb[1] != root.nb[1]) return false;
  if (rows.type != GGML_TYPE_F32 && rows.type != GGML_TYPE_F16) return false;
  if (ggml_nrows(&rows) != rows.ne[1] || rows.nb[0] != ggml_type_size(rows.type)) return false;
  if (cells.type != GGML_TYPE_I64 || !ggml_is_contiguous(&cells)) return false;
  return RootOf(&rows)->buffer != root.buffer && RootOf(&cells)->buffer != root.buffer;
}

}  // namespace

class Cache::Access {
 public:
  Access(Cache& cache, const ggml_tensor& tensor) : cache_(cache), lock_(cache.mutex_) {
    const auto found = cache.members_.find(RootOf(&tensor));
    if (found != cache.members_.end()) member_ = found->second;
  }
  ~Access() {
    if (member_.held != nullptr) cache_.Account(*member_.held);
  }

  // Whether the tensor is in no layer. If so, the buffer's own memory is made ready for it.
  bool InOwnMemory() const {
    if (member_.held == nullptr) cache_.memory_.Commit();
    return member_.held == nullptr;
  }

  Held* held() const { return member_.held; }
  Layer& layer() const { return *member_.held->layer; }
  Side side() const { return member_.side; }

 private:
  Cache& cache_;
  std::scoped_lock<std::mutex> lock_;
  Member member_;
};

// A state may be restored before any graph has told the number of threads.
Cache::Cache(Device& device, Mapping& memory)
    : device_(device), memory_(memory), context_(team_.MakeContext()) {
  team_.SetThreads(static_cast<int>(
      std::min<int64_t>(kvs_context_threads(context_.get()), GGML_DEFAULT_N_THREADS)));
}

Cache::~Cache() {
  for (Held& held : layers_) {
    held.layer.reset();
    Account(held);
  }
}

int Cache::LayerOf(const ggml_tensor& tensor) {
  const std::string_view name = tensor.name;
  const size_t mark = name.rfind("_l");
  if (!name.starts_with("cache_") || mark == std::string_view::npos) return -1;
  if (name[mark - 1] != 'k' && name[mark - 1] != 'v') return -1;
  int layer = -1;
  const char* end = name.data() + name.size();
  return std::from_chars(name.data() + mark + 2, end, layer).ptr == end ? layer : -1;
}

void Cache::Learn(const ggml_tensor& attention) {
  const std::scoped_lock lock(mutex_);
  const ggml_tensor* keys = RootOf(attention.src[kKeySource]);
  const ggml_tensor* values = RootOf(attention.src[kValueSource]);
  const int index = LayerOf(*keys);
  if (index < 0 || members_.contains(keys) || members_.contains(values)) return;
  const std::optional<LayerShape> shape = ShapeOf(attention);
  if (!shape) {
    // Buffers have already reported any other type.
    const bool f16 = keys->type == GGML_TYPE_F16 && values->type == GGML_TYPE_F16;
    return Refuse(attention, f16 ? "their attention is of a kind that kvsift does not take" : "");
  }
  if (ComputesItsMask(attention)) return Refuse(attention, "the model chooses each query's keys");
  LayerSettings settings;
  try {
    settings = device_.settings().ForLayer(index, *shape);
  } catch (const Failure& failure) {
    wrong_profile_ = failure.what();
    return;
  }
  std::unique_ptr<Layer> layer;
  try {
    layer = std::make_unique<Layer>(context_.get(), team_, index, *shape,
                                    static_cast<Cell>(keys->ne[1]), settings);
  } catch (const Failure& failure) {
    return Refuse(attention, failure.what());
  }
  Member& value_member = members_[values];
  Member& key_member = members_[keys];
  Held& held = layers_.emplace_back(Held{std::move(layer), {keys, values}, {}});
  value_member = {&held, kValues};
  key_member = {&held, kKeys};
  Account(held);
}

void Cache::Refuse(const ggml_tensor& attention, const std::string& reason) {
  for (const int source : {kKeySource, kValueSource})
    members_.try_emplace(RootOf(attention.src[source]));
  if (!reason.empty())
    device_.NoticeStock("some layers stay uncompressed, and run as in stock llama.cpp: " + reason);
}

bool Cache::Compute(const ggml_tensor& node, Planners& planners, int threads) {
  const bool attends = node.op == GGML_OP_FLASH_ATTN_EXT;
  const Access access(*this, attends ? *node.src[kKeySource] : node);
  if (!wrong_profile_.empty()) throw Failure(wrong_profile_);
  if (attends && half_shifted_) {
    throw Failure(
        "a shift failed when memory ran out, and left the keys at wrong positions; "
        "clear the context's memory with llama_memory_clear, or make a new context",
        KVS_DATA_LOSS);
  }
  if (!profile_checked_) device_.CheckProfileLayers();
  profile_checked_ = true;
  if (access.held() == nullptr) return false;
  team_.SetThreads(threads);
  if (attends) return Attend(*access.held(), node, planners);
  if (node.op == GGML_OP_ROPE) return access.side() == kKeys && access.layer().Shift(node);
  if (node.op != GGML_OP_SET_ROWS || !SetsWholeCells(node)) return false;
  access.layer().Stage(access.side(), *node.src[0], *node.src[1]);
  return true;
}

bool Cache::Attend(Held& held, const ggml_tensor& node, Planners& planners) {
  const ggml_tensor& keys = *node.src[kKeySource];
  if (ShapeOf(node) != held.layer->shape() || RootOf(&keys) != held.roots[kKeys] ||
      RootOf(node.src[kValueSource]) != held.roots[kValues])
    return false;
  const auto first_cell = static_cast<Cell>(keys.view_offs / keys.nb[1]);
  const Cell stream_cells = held.layer->stream_cells();
  auto planner = std::ranges::find_if(planners, [&](const Planner& known) {
    return known.mask().Describes(node, first_cell, stream_cells);
  });
  if (planner == planners.end()) {
    if (planners.size() == kMostPlanners) planners.pop_back();
    planner = planners.emplace(planners.begin(), Mask(node, first_cell, stream_cells));
  }
  held.layer->Attend(node, *planner);
  device_.Account({}, {.attentions = 1});
  return true;
}

void Cache::Yield(const ggml_tensor& tensor, const ggml_tensor& user) {
  const Access access(*this, tensor);
  memory_.Commit();
  if (access.held() != nullptr) Release(*access.held());
  members_.try_emplace(RootOf(&tensor));
  if (access.held() != nullptr) {
    device_.NoticeStock(
        std::string("some layers are no longer compressed, and run as in stock llama.cpp: it "
                    "applied ") +
        ggml_op_name(user.op) + " to their cache");
  } else if (std::string_view(user.name).starts_with("kq-")) {  // Scores, without flash attention.
    device_.NoticeStock("idle: flash attention is off, or this model cannot use it");
  }
}

void Cache::AbandonShift() {
  const std::scoped_lock lock(mutex_);
  half_shifted_ = true;
}

void Cache::Release(Held& held) {
  for (int side = 0; side < held.layer->shape().sides(); ++side)
    held.layer->ReadAll(static_cast<Side>(side), static_cast<Half*>(held.roots[side]->data));
  for (const ggml_tensor* root : held.roots) members_[root] = {};
  held.layer.reset();
}

bool Cache::Read(const ggml_tensor& tensor, size_t first, std::span<uint8_t> bytes) {
  const Access access(*this, tensor);
  if (access.InOwnMemory()) return false;
  ForEachPiece(tensor, first, bytes, [&](const Extent& extent, size_t offset, size_t size) {
    uint8_t* piece = &bytes[offset];
    if (extent.Fits(piece))
      return access.layer().Read(access.side(), extent.first, extent.count,
                                 reinterpret_cast<Half*>(piece));
    std::vector<Half> rows(extent.count * extent.row_bytes / sizeof(Half));
    access.layer().Read(access.side(), extent.first, extent.count, rows.data());
    std::memcpy(piece, reinterpret_cast<uint8_t*>(rows.data()) + extent.skipped, size);
  });
  return true;
}

bool Cache::Write(const ggml_tensor& tensor, size_t first, std::span<const uint8_t> bytes) {
  const Access access(*this, tensor);
  if (access.InOwnMemory()) {
    members_.try_emplace(RootOf(&tensor));
    return false;
  }
  Layer& layer = access.layer();
  try {
    ForEachPiece(tensor, first, bytes, [&](const Extent& extent, size_t offset, size_t size) {
      const uint8_t* piece = &bytes[offset];
      if (extent.Fits(piece))
        return layer.Write(access.side(), extent.first, extent.count,
                           reinterpret_cast<const Half*>(piece));
      std::vector<Half> rows(extent.count * extent.row_bytes / sizeof(Half));
      if (!extent.whole) layer.Read(access.side(), extent.first, extent.count, rows.data());
      std::memcpy(reinterpret_cast<uint8_t*>(rows.data()) + extent.skipped, piece, size);
      layer.Write(access.side(), extent.first, extent.count, rows.data());
    });
  } catch (...) {
    const Extent extent(tensor, first, bytes.size());
    layer.Lose(extent.first, extent.count);
    throw;
  }
  return true;
}

bool Cache::Copy(const ggml_tensor& from, const ggml_tensor& to) {
  const Access access(*this, to);
  const ggml_tensor& root = *RootOf(&to);
  const auto is_stream = [&](const ggml_tensor& view) {
    return RootOf(&view) == &root && ggml_is_contiguous(&view) &&
           ggml_nbytes(&view) == root.nb[2] && view.view_offs % root.nb[2] == 0;
  };
  if (access.held() == nullptr || !is_stream(from) || !is_stream(to)) return false;
  return from.view_offs == to.view_offs ||
         access.layer().CopyStream(access.side(), static_cast<Cell>(from.view_offs / root.nb[1]),
                                   static_cast<Cell>(to.view_offs / root.nb[1]));
}

void Cache::Clear() {
  const std::scoped_lock lock(mutex_);
  for (Held& held : layers_) {
    if (held.layer) held.layer->Clear();
    Account(held);
  }
  memory_.Decommit();
  half_shifted_ = false;
}

void Cache::Account(Held& held) noexcept {
  Usage now{.pages_sealed = held.usage.pages_sealed};
  if (const Layer* layer = held.layer.get())
    now = {1, 0, layer->store().pages_sealed(), layer->store().bytes_used(), layer->f16_bytes()};
  device_.Account(std::exchange(held.usage, now), now);
}

}  // namespace kvs_ggml
