// The formats and the read budget of each layer.
#pragma once

#include <optional>
#include <vector>

#include "kvsift_ggml.h"
#include "library.h"
#include "slots.h"

namespace kvs_ggml {

struct LayerSettings {
  // llama.cpp's keys and values are f16, so other floats would gain nothing, and stay f16 too.
  bool seals() const;
  // Int8 if keys or values have 4 bits or fewer, since its error is then small beside theirs.
  kvs_precision precision() const;
  // `divisors` is [heads, key_dim], or empty.
  OwnedFormat MakeFormat(kvs_context* context, const LayerShape& shape,
                         const std::vector<float>& divisors) const;

  std::string keys;
  std::string values;
  double budget = 0;  // As in kvsift_ggml_options.
};

// Every method throws a Failure that names what is wrong.
class Settings {
 public:
  explicit Settings(const kvsift_ggml_options& options);

  LayerSettings ForLayer(int layer, const LayerShape& shape) const;

  // A profile must be the model's own. These check it against what is known before any graph: the
  // elements in a cell of one layer's keys, and whether each layer has a cache.
  void CheckKeyWidth(int layer, int64_t width) const;
  void CheckLayers(const std::vector<bool>& cached) const;

 private:
  struct ProfileLayer {
    LayerShape shape;
    LayerSettings settings;
  };

  void LoadProfile();
  const ProfileLayer& InProfile(int layer) const;
  Failure WrongModel(int layer, const std::string& difference) const;

  LayerSettings uniform_;
  std::string profile_path_;
  std::vector<std::optional<ProfileLayer>> profile_;
};

}  // namespace kvs_ggml
