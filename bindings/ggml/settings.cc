#include "settings.h"

#include <bit>
#include <cmath>
#include <sstream>

namespace kvs_ggml {
namespace {

constexpr const char* kDefaultFormat = "fib4";
constexpr const char* kIndexFormat = "fib1";
constexpr double kMostBudget = 0x1p31;

bool Given(const char* text) { return text != nullptr && *text != '\0'; }

bool IsFloat(const std::string& format) {
  return format == "f16" || format == "bf16" || format == "f32";
}

// Whether a valid format has at most 4 bits a value.
bool HasFewBits(const std::string& format) {
  if (!format.starts_with("fib(")) return format.starts_with("fib") && format.back() <= '4';
  const size_t block_size = std::stoul(format.substr(4));
  const size_t codewords = std::stoul(format.substr(format.find(',') + 1));
  return static_cast<size_t>(std::bit_width(codewords - 1)) <= 4 * block_size;
}

std::string Describe(const LayerShape& shape) {
  return std::to_string(shape.heads) + " KV heads, with keys of " + std::to_string(shape.key_dim) +
         " channels and values of " + std::to_string(shape.value_dim);
}

void CheckBudget(double budget) {
  const bool share = budget >= 0 && budget <= 1;
  if (share || (budget > 1 && budget <= kMostBudget && budget == std::floor(budget))) return;
  std::ostringstream text;
  text << "budget is " << budget << "; it must be a share from 0 to 1, or a whole number of tokens";
  throw Failure(text.str());
}

// No model is loaded yet, so the names are tried on a common shape.
void CheckFormats(const LayerSettings& settings) {
  if (!settings.seals()) return;
  auto options = Sized<kvs_context_options>();
  options.threads = 1;
  kvs_context* context = nullptr;
  Check(kvs_context_create(&options, &context));
  settings.MakeFormat(OwnedContext(context).get(), {1, 128, 128}, {});
}

}  // namespace

bool LayerSettings::seals() const { return !IsFloat(keys) || !IsFloat(values) || budget > 0; }

kvs_precision LayerSettings::precision() const {
  return HasFewBits(keys) || HasFewBits(values) ? KVS_PRECISION_INT8 : KVS_PRECISION_DEFAULT;
}

OwnedFormat LayerSettings::MakeFormat(kvs_context* context, const LayerShape& shape,
                                      const std::vector<float>& divisors) const {
  auto layer = Sized<kvs_layer>();
  layer.kv_heads = shape.heads;
  layer.key_dim = shape.key_dim;
  layer.value_dim = shape.value_dim;
  layer.keys = keys.c_str();
  layer.values = shape.values_in_keys ? nullptr : values.c_str();
  layer.flags = shape.values_in_keys ? KVS_LAYER_VALUES_IN_KEYS : 0;
  layer.index = budget > 0 ? kIndexFormat : nullptr;
  auto options = Sized<kvs_page_format_options>();
  options.divisors = divisors.empty() ? nullptr : divisors.data();
  options.divisor_count = std::ssize(divisors);
  kvs_page_format* format = nullptr;
  Check(kvs_page_format_create(context, &layer, &options, &format));
  return OwnedFormat(format);
}

Settings::Settings(const kvsift_ggml_options& options)
    : uniform_{Given(options.keys) ? options.keys : kDefaultFormat,
               Given(options.values) ? options.values : kDefaultFormat, options.budget},
      profile_path_(Given(options.profile) ? options.profile : "") {
  CheckBudget(uniform_.budget);
  if (profile_path_.empty()) {
    CheckFormats(uniform_);
  } else if (Given(options.keys) || Given(options.values)) {
    throw Failure("a profile names each layer's formats; give it or keys and values, not both");
  } else {
    LoadProfile();
  }
}

void Settings::LoadProfile() {
  kvs_profile* loaded = nullptr;
  Check(kvs_profile_load(profile_path_.c_str(), &loaded));
  const Owned<kvs_profile, kvs_profile_destroy> profile(loaded);
  profile_.resize(kvs_profile_layer_count(loaded));
  for (int64_t index = 0; index < std::ssize(profile_); ++index) {
    auto layer = Sized<kvs_profile_layer>();
    Check(kvs_profile_get_layer(loaded, index, &layer));
    if (layer.kv_heads == 0) continue;
    const double budget = uniform_.budget > 0 ? uniform_.budget : layer.budget_share;
    profile_[index] = {{layer.kv_heads, layer.key_dim, layer.value_dim},
                       {layer.keys, layer.values, budget}};
  }
}

LayerSettings Settings::ForLayer(int layer, const LayerShape& shape) const {
  LayerSettings settings = uniform_;
  if (!profile_path_.empty()) {
    const ProfileLayer& fitted = InProfile(layer);
    if (fitted.shape != LayerShape{shape.heads, shape.key_dim, shape.value_dim})
      throw WrongModel(layer, Describe(shape) + "; the profile's has " + Describe(fitted.shape));
    settings = fitted.settings;
  }
  if (shape.values_in_keys) settings.values = settings.keys;
  return settings;
}

void Settings::CheckKeyWidth(int layer, int64_t width) const {
  if (profile_path_.empty()) return;
  const LayerShape& shape = InProfile(layer).shape;
  if (shape.Width(kKeys) == width) return;
  throw WrongModel(layer, std::to_string(width) + " key channels over all its heads; the " +
                              "profile's has " + Describe(shape));
}

void Settings::CheckLayers(const std::vector<bool>& cached) const {
  for (int layer = 0; layer < std::ssize(profile_); ++layer) {
    if (profile_[layer] && !(layer < std::ssize(cached) && cached[layer]))
      throw WrongModel(layer, "no cache in kvsift; the profile's has one");
  }
}

const Settings::ProfileLayer& Settings::InProfile(int layer) const {
  if (layer < std::ssize(profile_) && profile_[layer]) return *profile_[layer];
  throw WrongModel(layer, "a cache; the profile has none for it, among its " +
                              std::to_string(profile_.size()) + " layers");
}

Failure Settings::WrongModel(int layer, const std::string& difference) const {
  Failure failure("the profile " + profile_path_ + " is for another model: this one's layer " +
                  std::to_string(layer) + " has " + difference);
  return failure;
}

}  // namespace kvs_ggml
