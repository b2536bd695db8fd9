// Works out from their names which of a trace's tensors are each layer's Q, K and V.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "command/options.h"
#include "file/safetensors.h"

namespace kvs::command {

template <class T>
using Qkv = std::array<T, 3>;

struct LayerTensors {
  std::vector<int64_t> number;  // The numbers in its names that differ between layers; usually one.
  Qkv<TensorEntry> qkv;
  Qkv<std::optional<TensorEntry>> scales;  // Of those in fp8.
  std::vector<TensorEntry> others;         // The layer's own and the file's, such as a mask.
};

struct FoundLayers {
  std::vector<LayerTensors> layers;  // At least one, in the order of their numbers.
  std::string note;                  // About layers that lack one of the three.
};

// Throws, naming the option that would settle it, if there is not exactly one answer.
FoundLayers FindLayers(const std::vector<TensorEntry>& tensors, const Options& options);

// In lower case, without digits: "layer3.keyStates" has "layer", "key" and "states".
std::vector<std::string> WordsOf(const std::string& name);

}  // namespace kvs::command
