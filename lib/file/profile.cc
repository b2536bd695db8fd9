#include "file/profile.h"

#include <algorithm>

#include "cache/layer.h"
#include "file/json.h"
#include "file/storage.h"

namespace kvs {
namespace {

constexpr int64_t kMaxProfileBytes = 4 << 20;
constexpr size_t kDeepestProfile = 32;  // Room for later versions, which must be told from damage.
constexpr const char* kProfileVersionKey = "kvsift_profile";

using JsonPath = std::span<const JsonStep>;

Status CheckProfileLayer(const ProfileLayer& layer) {
  KVS_TRY(CheckRange("kv_heads", layer.kv_heads, 1, kMaxHeads));
  KVS_ASSIGN(const Format keys, Format::Parse(layer.keys, "keys"));
  KVS_ASSIGN(const Format values, Format::Parse(layer.values, "values"));
  KVS_TRY(CheckSide("key_dim", layer.key_dim, "keys", keys));
  KVS_TRY(CheckSide("value_dim", layer.value_dim, "values", values));
  if (layer.budget_share >= 0 && layer.budget_share <= 1) return OkStatus();
  return Invalid("budget_share is %g; it must be 0 to 1, such as 0.05", layer.budget_share);
}

Status AboutProfileLayer(int64_t layer, const Status& status) {
  return status.ok() ? status : About(Formatted("layer %d", layer), status);
}

Status CheckProfile(const Profile& profile) {
  KVS_TRY(CheckRange("the number of layers", std::ssize(profile.layers), 1, kMaxLayers));
  if (profile.model.size() > kMaxProfileModelBytes || profile.model.find('\0') != std::string::npos)
    return Invalid("model must have at most %d bytes, and no NUL", kMaxProfileModelBytes);
  for (int64_t index = 0; index < std::ssize(profile.layers); ++index) {
    const std::optional<ProfileLayer>& layer = profile.layers[index];
    if (layer) KVS_TRY(AboutProfileLayer(index, CheckProfileLayer(*layer)));
  }
  return OkStatus();
}

Status IsNot(const char* expected, const std::string& name, const JsonValue& value) {
  return Damaged("%s is %s; it must be %s", name, DescribeJson(value), expected);
}

Status ReadJsonField(const std::string& name, const JsonValue& value, int64_t& field) {
  const int64_t* number = std::get_if<int64_t>(&value);
  if (number == nullptr) return IsNot("a whole number", name, value);
  field = *number;
  return OkStatus();
}

Status ReadJsonField(const std::string& name, const JsonValue& value, double& field) {
  if (const int64_t* whole = std::get_if<int64_t>(&value)) {
    field = static_cast<double>(*whole);
  } else if (const double* fraction = std::get_if<double>(&value)) {
    field = *fraction;
  } else {
    return IsNot("a number", name, value);
  }
  return OkStatus();
}

Status ReadJsonField(const std::string& name, const JsonValue& value, std::string& field) {
  const std::string* text = std::get_if<std::string>(&value);
  if (text == nullptr) return IsNot("text in quotes", name, value);
  field = *text;
  return OkStatus();
}

// The fields that one object has named so far.
class NamedFields {
 public:
  bool Has(std::string_view name) const { return std::ranges::count(names_, name) > 0; }

  Status Add(const std::string& name) {
    if (Has(name)) return Damaged("it has %s twice", Quoted(name));
    names_.push_back(name);
    return OkStatus();
  }

  Status Require(std::initializer_list<const char*> names) const {
    for (const char* name : names) {
      if (!Has(name)) return Damaged("it has no %s", Quoted(name));
    }
    return OkStatus();
  }

 private:
  std::vector<std::string> names_;
};

// Builds a profile from its JSON values. A field that it does not know is refused, since a
// misspelt one would silently take its default.
class ProfileReader {
 public:
  Status Visit(JsonPath path, const JsonValue& value) {
    if (path.empty()) return OkStatus();
    if (path.size() == 1) return ReadTopField(path[0].key, value);
    if (path.size() == 2) return BeginLayer(value);
    return AboutProfileLayer(path[1].index, ReadLayerField(path[2].key, value, *layer_));
  }

  StatusOr<Profile> Finish() {
    KVS_TRY(top_fields_.Require({"layers"}));
    KVS_TRY(EndLayer());
    KVS_TRY(CheckProfile(profile_));
    return std::move(profile_);
  }

 private:
  static bool IsNull(const JsonValue& value) { return value == JsonValue(JsonMark::kNull); }

  Status ReadTopField(const std::string& name, const JsonValue& value) {
    KVS_TRY(top_fields_.Add(name));
    if (name == kProfileVersionKey) return OkStatus();
    if (name == "model")
      return IsNull(value) ? OkStatus() : ReadJsonField(name, value, profile_.model);
    if (name == "layers")
      return value == JsonValue(JsonMark::kArray) ? OkStatus() : IsNot("an array", name, value);
    return Damaged("it has the field %s; a profile's are %s, model and layers", Quoted(name),
                   kProfileVersionKey);
  }

  Status BeginLayer(const JsonValue& value) {
    KVS_TRY(EndLayer());
    const int64_t index = std::ssize(profile_.layers);
    if (index == kMaxLayers) return Damaged("it has more than %d layers", kMaxLayers);
    profile_.layers.emplace_back();
    if (IsNull(value)) return OkStatus();
    if (value != JsonValue(JsonMark::kObject))
      return IsNot("an object, or null", Formatted("layer %d", index), value);
    layer_ = &profile_.layers.back().emplace();
    layer_fields_ = {};
    return OkStatus();
  }

  Status ReadLayerField(const std::string& name, const JsonValue& value, ProfileLayer& layer) {
    KVS_TRY(layer_fields_.Add(name));
    if (name == "kv_heads") return ReadJsonField(name, value, layer.kv_heads);
    if (name == "key_dim") return ReadJsonField(name, value, layer.key_dim);
    if (name == "value_dim") return ReadJsonField(name, value, layer.value_dim);
    if (name == "keys") return ReadJsonField(name, value, layer.keys);
    if (name == "values") return ReadJsonField(name, value, layer.values);
    if (name == "budget_share")
      return IsNull(value) ? OkStatus() : ReadJsonField(name, value, layer.budget_share);
    return Damaged(
        "it has the field %s; a layer's are kv_heads, key_dim, value_dim, keys, values and "
        "budget_share",
        Quoted(name));
  }

  Status EndLayer() {
    if (std::exchange(layer_, nullptr) == nullptr) return OkStatus();
    return AboutProfileLayer(
        std::ssize(profile_.layers) - 1,
        layer_fields_.Require({"kv_heads", "key_dim", "value_dim", "keys", "values"}));
  }

  Profile profile_;
  ProfileLayer* layer_ = nullptr;  // The one being read.
  NamedFields top_fields_;
  NamedFields layer_fields_;
};

// A pass of its own, since a newer profile may put fields that this release lacks before it.
Status CheckProfileVersion(std::string_view text) {
  std::optional<JsonValue> found;
  const auto find = [&](JsonPath path, JsonValue value) {
    if (path.size() == 1 && path[0].key == kProfileVersionKey && !found) found = std::move(value);
    return OkStatus();
  };
  KVS_TRY(VisitJson(text, kDeepestProfile, find, JsonAuthor::kPerson));
  if (!found) return Damaged("it is not a profile: it has no \"%s\"", kProfileVersionKey);
  const int64_t* version = std::get_if<int64_t>(&*found);
  if (version == nullptr || *version < 1) return IsNot("a version", kProfileVersionKey, *found);
  if (*version <= kProfileVersion) return OkStatus();
  return absl::UnimplementedError(
      Formatted("it is a profile of version %d, which is newer than this release reads (%d)",
                *version, kProfileVersion));
}

StatusOr<Profile> ReadProfile(const ByteSource& source) {
  if (source.size() > kMaxProfileBytes)
    return Damaged("it has %d bytes; a profile has at most %d", source.size(), kMaxProfileBytes);
  std::string text(source.size(), '\0');
  KVS_TRY(source.Read(0, BytesOf(std::span(text))));
  KVS_TRY(CheckProfileVersion(text));
  ProfileReader reader;
  const auto read = [&](JsonPath path, const JsonValue& value) {
    return reader.Visit(path, value);
  };
  KVS_TRY(VisitJson(text, kDeepestProfile, read, JsonAuthor::kPerson));
  StatusOr<Profile> profile = reader.Finish();
  if (!profile.ok()) return absl::DataLossError(profile.status().message());
  return profile;
}

// One layer to a line.
StatusOr<std::string> ProfileText(const Profile& profile) {
  std::string text = Formatted("{\n  \"%s\": %d,\n", kProfileVersionKey, kProfileVersion);
  if (!profile.model.empty()) {
    KVS_ASSIGN(const std::string model, JsonString(profile.model, "model"));
    text += Formatted("  \"model\": %s,\n", model);
  }
  text += "  \"layers\": [";
  for (const std::optional<ProfileLayer>& layer : profile.layers) {
    text += text.back() == '[' ? "\n    " : ",\n    ";
    if (!layer) {
      text += "null";
      continue;
    }
    KVS_ASSIGN(const std::string keys, JsonString(layer->keys, "keys"));
    KVS_ASSIGN(const std::string values, JsonString(layer->values, "values"));
    text +=
        Formatted(R"({"kv_heads": %d, "key_dim": %d, "value_dim": %d, "keys": %s, "values": %s)",
                  layer->kv_heads, layer->key_dim, layer->value_dim, keys, values);
    if (layer->budget_share > 0) text += ", \"budget_share\": " + JsonNumber(layer->budget_share);
    text += '}';
  }
  return text + "\n  ]\n}\n";
}

}  // namespace

StatusOr<Profile> LoadProfile(const char* path) {
  KVS_ASSIGN(const ByteSource source, ByteSource::Open(path));
  StatusOr<Profile> profile = ReadProfile(source);
  KVS_TRY(About(source.subject(), profile.status()));
  return profile;
}

Status SaveProfile(const Profile& profile, const char* path) {
  KVS_TRY(CheckProfile(profile));
  KVS_ASSIGN(const std::string text, ProfileText(profile));
  const auto write = [&]() -> Status {
    KVS_ASSIGN(const auto file, os::ReplacementFile::Create(path, std::ssize(text)));
    KVS_TRY(file->Write(0, BytesOf(std::span(text))));
    return file->Commit();
  };
  const std::string subject = FileSubject(path);  // Nothing may fail after the commit.
  return About(subject, write());
}

}  // namespace kvs
