// Drives a kvs_step with tensors at fixed addresses, and judges it by plain appends.
#ifndef KVSIFT_TESTS_API_STEPPER_H_
#define KVSIFT_TESTS_API_STEPPER_H_

#include <algorithm>
#include <cmath>
#include <deque>
#include <vector>

#include "kvsift/kvsift.h"
#include "support/cache.h"
#include "support/errors.h"
#include "support/outliers.h"
#include "support/reference.h"
#include "support/tensor.h"

namespace kvsift::test {

// A sequence that steps, and one that is given the same tokens by kvs_batch_append().
struct Twins {
  Twins Fork() const { return {stepped.Fork(), appended.Fork()}; }

  Sequence stepped;
  Sequence appended;
};

class Stepper {
 public:
  static constexpr int64_t kGroup = 2;

  // The layers have one shape.
  Stepper(kvs_context* context, const std::vector<kvs_layer>& layers, kvs_step_options limits)
      : cache(context, layers), context_(context), twin_cache_(context, layers), layers_(layers) {
    limits.struct_size = sizeof(limits);
    limits.workspace_bytes = 1 << 20;
    kvs_step* made = nullptr;
    Must(kvs_step_create(cache.get(), &limits, &made));
    step.reset(made);
    rows_ = limits.max_rows > 0 ? limits.max_rows
                                : limits.max_batch * std::max<int64_t>(limits.max_queries, 1);
    const int64_t heads = layers[0].kv_heads;
    for (size_t layer = 0; layer < layers.size(); ++layer) {
      for (auto* tensors : {&keys, &values})
        tensors->emplace_back(Shape{rows_, heads, layers[0].key_dim});
      for (auto* tensors : {&queries, &outputs})
        tensors->emplace_back(Shape{rows_, heads * kGroup, layers[0].key_dim});
    }
  }

  Twins NewTwins(int64_t length) {
    Twins twins{cache.NewSequence(), twin_cache_.NewSequence()};
    for (int64_t layer = 0; layer < std::ssize(layers_); ++layer) {
      if (IsShared(layer)) continue;
      const Tokens tokens = StretchedTokens(layers_[0], length, key_gain, random_);
      twins.stepped.Append(tokens, layer);
      twins.appended.Append(tokens, layer);
    }
    return twins;
  }

  // Fills the batch's rows of the inputs, and leaves NaN in the others and in the outputs.
  kvs_error* Begin(const std::vector<Twins*>& batch, const std::vector<int64_t>& counts,
                   void* stream = nullptr) {
    batch_ = batch;
    withdrawn_ = batch.size();
    offsets_ = {0};
    std::vector<kvs_sequence*> handles;
    for (size_t index = 0; index < batch.size(); ++index) {
      handles.push_back(batch[index]->stepped.get());
      offsets_.push_back(offsets_.back() + (counts.empty() ? 1 : counts[index]));
    }
    Must(kvs_context_check(context_, stream));
    for (auto* tensors : {&keys, &values, &queries, &outputs}) {
      const float gain = tensors == &keys ? key_gain : tensors == &queries ? 1 / key_gain : 1;
      for (Tensor& tensor : *tensors)
        Refill(tensor, tensors == &outputs ? 0 : offsets_.back(), gain);
    }
    return kvs_step_begin(step.get(), handles.data(), std::ssize(handles),
                          counts.empty() ? nullptr : offsets_.data(), stream);
  }

  kvs_error* TryAppend(int64_t layer, void* stream = nullptr) {
    return kvs_step_append(step.get(), layer, keys[layer].get(), values[layer].get(), stream);
  }

  kvs_error* TryAttend(int64_t layer, void* stream = nullptr) {
    return kvs_step_attend(step.get(), layer, queries[layer].get(), options, sparse,
                           outputs[layer].get(), stream);
  }

  void RunLayers(void* stream = nullptr) {
    for (int64_t layer = 0; layer < std::ssize(layers_); ++layer) {
      if (!IsShared(layer)) Must(TryAppend(layer, stream));
      Must(TryAttend(layer, stream));
    }
  }

  // Call it before any layer's attention.
  void Withdraw(int64_t index) {
    Must(kvs_step_undo(step.get(), index));
    withdrawn_ = index;
  }

  void FinishAndCheck(void* stream = nullptr) {
    Must(kvs_step_finish(step.get()));
    Must(kvs_context_check(context_, stream));
    for (int64_t layer = 0; layer < std::ssize(layers_); ++layer) {
      for (size_t index = 0; index < batch_.size(); ++index) CheckSequence(layer, index);
      const Array unused = outputs[layer].Read().Rows(offsets_.back(), rows_);
      EXPECT_TRUE(std::ranges::all_of(unused.data, [](float value) { return std::isnan(value); }));
    }
    EXPECT_EQ(cache.BytesUsed(), twin_cache_.BytesUsed());
  }

  Cache cache;
  std::unique_ptr<kvs_step, Destroyer<kvs_step_destroy>> step;
  std::deque<Tensor> keys, values, queries, outputs;  // For each layer.
  const kvs_attend_options* options = nullptr;        // Only int32 positions may change results.
  const kvs_sparse_options* sparse = nullptr;
  float key_gain = 1;  // Of the outlier channels.

 private:
  bool IsShared(int64_t layer) const { return (layers_[layer].flags & KVS_LAYER_SHARED) != 0; }

  void Refill(Tensor& tensor, int64_t rows, float gain) {
    const int64_t* shape = tensor.get()->shape;
    const Array fresh = Stretched(Gaussian({std::min(rows, rows_), shape[1], shape[2]}, random_),
                                  layers_[0].kv_heads, gain);
    std::vector<uint8_t>& bytes = tensor.bytes();
    std::ranges::fill(bytes, 0xFF);
    std::copy_n(reinterpret_cast<const uint8_t*>(fresh.data.data()), 4 * fresh.data.size(),
                bytes.begin());
    tensor.get();
  }

  Attended Expected(const Sequence& twin, int64_t layer, const Array& asked, int64_t first_row) {
    const kvs_tensor* positions = options != nullptr ? options->positions : nullptr;
    if (sparse == nullptr && positions == nullptr) {
      if (twin.Described(layer).keep_first > 0) return twin.Attend(asked, nullptr, layer);
      return ReferenceAttention(asked, twin.Read(layer), {.window = twin.Described(layer).window});
    }
    kvs_sequence* handle = twin.get();
    Tensor given(asked);
    Tensor output(asked.shape);
    if (positions != nullptr) {
      kvs_tensor own = *positions;
      std::vector<int64_t> shape{asked.rows(), own.shape[1], own.shape[2]};
      own.shape = shape.data();
      own.byte_offset += 4 * first_row * shape[1] * shape[2];
      Must(kvs_batch_attend_positions(&handle, 1, nullptr, layer, given.get(), nullptr, nullptr,
                                      nullptr, &own, nullptr, output.get(), nullptr));
      return {output.Read(), {}};
    }
    Must(kvs_batch_attend_sparse(&handle, 1, nullptr, layer, given.get(), nullptr, nullptr, nullptr,
                                 sparse, output.get(), nullptr));
    return {output.Read(), {}};
  }

  void CheckSequence(int64_t layer, size_t index) {
    SCOPED_TRACE(testing::Message() << "layer " << layer << ", sequence " << index);
    const auto own = [&](Tensor& all) {
      return all.Read().Rows(offsets_[index], offsets_[index + 1]);
    };
    const auto& [stepped, appended] = *batch_[index];
    if (index == withdrawn_) {
      EXPECT_TRUE(std::isnan(own(outputs[layer]).data[0]));
      return;
    }
    if (!IsShared(layer)) appended.Append({own(keys[layer]), own(values[layer])}, layer);
    EXPECT_TRUE(Identical(stepped.Read(layer), appended.Read(layer)));
    if (offsets_[index] == offsets_[index + 1]) return;
    EXPECT_LE(RelativeError(own(outputs[layer]),
                            Expected(appended, layer, own(queries[layer]), offsets_[index]).output),
              KernelTolerance(appended.Described(layer)));
  }

  kvs_context* context_;
  Cache twin_cache_;
  std::vector<kvs_layer> layers_;
  int64_t rows_ = 0;
  Random random_{7};
  std::vector<Twins*> batch_;
  size_t withdrawn_ = 0;
  std::vector<int64_t> offsets_;
};

// A layer that seals, one that shares it, and one with a window.
inline std::vector<kvs_layer> SteppedLayers() {
  return {Layer(1, 64), SharedLayer(0), WindowedLayer(Layer(1, 64, "f16"), 40)};
}

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_API_STEPPER_H_
