#include "command/trace.h"

#include <algorithm>
#include <cmath>

#include "command/failure.h"

namespace kvs::command {
namespace {

// Whether scales are flat, or have the tensor's axes in its order. Axes of size 1 do not count.
bool AxesAgree(std::vector<int64_t> scales, std::vector<int64_t> tensor) {
  tensor.pop_back();
  std::erase(scales, 1);
  std::erase(tensor, 1);
  return scales.size() < 2 || std::ranges::mismatch(tensor, scales).in1 == tensor.end();
}

// A layer's Q, K or V, in the file's order.
class StoredTensor {
 public:
  StoredTensor(const TraceFile& file, const TraceLayer& layer, int role)
      : name_(layer.tensors.qkv[role].name),
        layout_(layer.axes.layout),
        shape_(layer.axes.shapes[role]),
        values_(file.Read(layer.tensors.qkv[role])) {
    const std::optional<TensorEntry>& scale = layer.tensors.scales[role];
    if (!scale) return;
    scales_ = file.Read(*scale);
    const int64_t count = std::ssize(scales_);
    const bool by_token = count == std::ssize(values_) / shape_.dim &&
                          AxesAgree(scale->shape, layer.tensors.qkv[role].shape);
    if (count != 1 && count != shape_.heads && !by_token) {
      Fail(
          "%s, but must have one scale for %s, one for each head, or one for each token's head, "
          "with the axes in the same order",
          Described(*scale), Quoted(name_, 80));
    }
  }

  // Unmarks the tokens that hold anything but zeros. An empty `blank` has every token marked.
  std::vector<bool> BlankTokens(int64_t sequence, std::vector<bool> blank = {}) const {
    blank.resize(shape_.tokens, true);
    for (int64_t token = 0; token < shape_.tokens; ++token) {
      for (int64_t head = 0; head < shape_.heads && blank[token]; ++head) {
        blank[token] = std::ranges::all_of(Vector(shape_.VectorAt(layout_, sequence, token, head)),
                                           [](float value) { return value == 0; });
      }
    }
    return blank;
  }

  TraceRows Gather(int64_t sequence, std::span<const int64_t> tokens) const {
    TraceRows rows{std::ssize(tokens), shape_.heads, shape_.dim, {}};
    rows.values.reserve(rows.tokens * rows.heads * rows.dim);
    for (const int64_t token : tokens) {
      for (int64_t head = 0; head < shape_.heads; ++head) {
        const int64_t at = shape_.VectorAt(layout_, sequence, token, head);
        const float scale =
            scales_[std::ssize(scales_) == shape_.heads ? head : at % scales_.size()];
        for (const float stored : Vector(at)) {
          const float value = rows.values.emplace_back(stored * scale);
          if (!std::isfinite(value)) {
            Fail("%s is %g at token %d, head %d; values must be finite", Quoted(name_, 80), value,
                 token, head);
          }
          rows.largest = std::max(rows.largest, std::fabs(value));
        }
      }
    }
    return rows;
  }

 private:
  std::span<const float> Vector(int64_t at) const {
    return std::span(values_).subspan(at * shape_.dim, shape_.dim);
  }

  std::string name_;
  Layout layout_;
  TraceShape shape_;
  std::vector<float> values_;
  std::vector<float> scales_{1};
};

}  // namespace

Trace::Trace(const ByteSource& source, const Options& options) : options_(options), file_(source) {
  FoundLayers found = FindLayers(file_.tensors(), options);
  note_ = found.note;
  for (LayerTensors& tensors : found.layers) {
    const TraceReading axes =
        ReadAxes(tensors.qkv, file_.layout() ? file_.layout() : options.layout, options.head_dim);
    PaddingHints padding(file_, tensors, axes.shapes, options.padding);
    layers_.push_back({std::move(tensors), axes, std::move(padding)});
  }
}

std::vector<TraceSequence> Trace::Read(const TraceLayer& layer) const {
  const StoredTensor q(file_, layer, 0);
  const StoredTensor k(file_, layer, 1);
  const StoredTensor v(file_, layer, 2);
  std::vector<TraceSequence> sequences;
  for (int64_t sequence = 0; sequence < layer.axes.shapes[0].batch; ++sequence) {
    const RealTokens real = layer.padding.Find(sequence, q.BlankTokens(sequence),
                                               v.BlankTokens(sequence, k.BlankTokens(sequence)));
    if (real.queries.empty()) continue;
    const int64_t steps = std::min<int64_t>(options_.steps, std::ssize(real.queries));
    sequences.push_back({q.Gather(sequence, std::span(real.queries).last(steps)),
                         k.Gather(sequence, real.keys), v.Gather(sequence, real.keys)});
  }
  if (sequences.empty()) {
    Fail(
        "every query in %s is of padding, or of keys and values that are all 0; give --padding "
        "none if those are real tokens",
        Quoted(layer.tensors.qkv[0].name, 80));
  }
  return sequences;
}

}  // namespace kvs::command
