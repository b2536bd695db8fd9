// Profile files, as the library writes them and as people edit them.
#include "kvsift/profile.h"

#include <gtest/gtest.h>

#include <cmath>

#include "support/errors.h"
#include "support/store.h"

namespace kvsift::test {
namespace {

using Profile = std::unique_ptr<kvs_profile, Destroyer<kvs_profile_destroy>>;

constexpr const char* kProfileText = R"json({
  "kvsift_profile": 1,
  "model": "Tiny \"é\"",
  "layers": [
    {"kv_heads": 3, "key_dim": 64, "value_dim": 64, "keys": "fib4", "values": "fib4"},
    null,
    {"kv_heads": 1, "key_dim": 576, "value_dim": 512, "keys": "fib(4,32)", "values": "f16", "budget_share": 0.05}
  ]
}
)json";

class Profiles : public testing::Test {
 protected:
  static std::string Edited(const std::string& from, const std::string& to) {
    std::string text = kProfileText;
    return text.replace(text.find(from), from.size(), to);
  }

  kvs_error* TryLoad(const std::string& text) {
    WriteWholeFile(path_, text);
    kvs_profile* loaded = nullptr;
    kvs_error* error = kvs_profile_load(path_.c_str(), &loaded);
    profile_.reset(loaded);
    return error;
  }

  kvs_error* TrySave(const std::vector<kvs_profile_layer>& layers, const char* model = nullptr) {
    std::vector<const kvs_profile_layer*> pointers;
    pointers.reserve(layers.size());
    for (const kvs_profile_layer& layer : layers) pointers.push_back(&layer);
    return kvs_profile_save(path_.c_str(), pointers.data(), std::ssize(pointers), model);
  }

  std::vector<kvs_profile_layer> Layers() const {
    std::vector layers(kvs_profile_layer_count(profile_.get()), Sized<kvs_profile_layer>());
    for (int64_t index = 0; index < std::ssize(layers); ++index)
      Must(kvs_profile_get_layer(profile_.get(), index, &layers[index]));
    return layers;
  }

  std::string SavedAgain(const std::string& text) {
    Must(TryLoad(text));
    Must(TrySave(Layers(), kvs_profile_model(profile_.get())));
    return ReadWholeFile(path_);
  }

  Folder folder_;
  std::string path_ = folder_ / "tiny.json";
  Profile profile_;
};

TEST_F(Profiles, GiveEachLayer) {
  Must(TryLoad(kProfileText));
  EXPECT_STREQ(kvs_profile_model(profile_.get()), "Tiny \"é\"");
  std::vector<kvs_profile_layer> layers = Layers();
  ASSERT_EQ(layers.size(), 3);
  EXPECT_EQ(layers[0].kv_heads, 3);
  EXPECT_EQ(layers[0].budget_share, 0);
  EXPECT_EQ(layers[1].kv_heads, 0);
  EXPECT_EQ(layers[1].keys, nullptr);
  EXPECT_EQ(layers[2].key_dim, 576);
  EXPECT_EQ(layers[2].value_dim, 512);
  EXPECT_STREQ(layers[2].keys, "fib(4,32)");
  EXPECT_STREQ(layers[2].values, "f16");
  EXPECT_EQ(layers[2].budget_share, 0.05);
  for (const int64_t layer : {-1, 3}) {
    EXPECT_TRUE(Fails(kvs_profile_get_layer(profile_.get(), layer, layers.data()), KVS_OUT_OF_RANGE,
                      {"layer", "has 3"}));
  }
  EXPECT_TRUE(Invalid(kvs_profile_get_layer(profile_.get(), 0, nullptr), {"info"}));
  EXPECT_TRUE(Invalid(kvs_profile_get_layer(nullptr, 0, layers.data()), {"profile"}));
  EXPECT_EQ(kvs_profile_layer_count(nullptr), 0);
  EXPECT_STREQ(kvs_profile_model(nullptr), "");
}

TEST_F(Profiles, LoadAsEditorsSaveThem) {
  std::string windows = "\xEF\xBB\xBF";
  for (const char c : std::string(kProfileText))
    windows += c == '\n' ? "\r\n\t" : std::string(1, c);
  const std::string sorted =
      R"json({"layers":[{"budget_share":null,"key_dim":64.0,"keys":"fib4","kv_heads":3,
"value_dim":64,"values":"fib4"},null,{"budget_share":5E-2,"key_dim":576,"keys":"fib(4,32)",
"kv_heads":1,"value_dim":512,"values":"f16"}],"model":"Tiny \"\u00e9\"","kvsift_profile":1})json";
  for (const std::string& text : {std::string(kProfileText), windows, sorted})
    EXPECT_EQ(SavedAgain(text), kProfileText);
}

TEST_F(Profiles, AnErrorNamesTheFileTheLayerAndTheCause) {
  struct Damage {
    const char* from;
    const char* to;
    const char* message;
  };
  for (const Damage damage : {
           Damage{"\"f16\"", "\"q4_0\"", "layer 2: values is \"q4_0\"; a format is one of"},
           {"\"fib4\"", "\"fp4\"", "layer 0: keys is \"fp4\""},
           {"\"fib4\"", "4", "layer 0: keys is 4; it must be text"},
           {"fib(4,32)", "fib(5,32)", "layer 2: keys is fib(5,32); its block size"},
           {"576", "575", "layer 2: key_dim is 575"},
           {"576", "57.5", "layer 2: key_dim is 57.5; it must be a whole number"},
           {"576", "\"576\"", "layer 2: key_dim is \"576\""},
           {"576", "[576]", "layer 2: key_dim is an array"},
           {"576", "18446744073709551615", "layer 2: key_dim is"},
           {": 3", ": true", "layer 0: kv_heads is true"},
           {": 3", ": 0", "layer 0: kv_heads is 0"},
           {"0.05", "5", "layer 2: budget_share is 5; it must be 0 to 1"},
           {"0.05", "\"5%\"", "layer 2: budget_share is \"5%\"; it must be a number"},
           {"budget_share", "budget", "layer 2: it has the field \"budget\""},
           {"\"values\"", "\"keys\"", "layer 0: it has \"keys\" twice"},
           {"\"value_dim\": 64,", "", "layer 0: it has no \"value_dim\""},
           {"\"value_dim\": 512,", "", "layer 2: it has no \"value_dim\""},
           {"null", "[]", "layer 1 is an array; it must be an object, or null"},
           {"null,", "null", "line 7"},
           {"0.05", "0,05", "line 7"},
           {"\"model\"", "\"name\"", "it has the field \"name\""},
           {"Tiny", "\\u0000", "model"},
           {"Tiny", "\xE9", "UTF-8"},
           {"kvsift_profile", "version", "it is not a profile"},
           {": 1,", ": \"1\",", "kvsift_profile is \"1\""},
       }) {
    EXPECT_TRUE(Fails(TryLoad(Edited(damage.from, damage.to)), KVS_DATA_LOSS,
                      {"tiny.json", damage.message}));
    EXPECT_EQ(profile_, nullptr);
  }
}

TEST_F(Profiles, OtherFilesAreRefused) {
  const std::string whole = kProfileText;
  for (size_t size = 0; size + 1 < whole.size(); ++size)
    ASSERT_TRUE(Fails(TryLoad(whole.substr(0, size)), KVS_DATA_LOSS, {"ends early"})) << size;
  std::string nulls = "null";
  for (int layer = 0; layer < 4096; ++layer) nulls += ",null";
  for (const auto& [text, message] : std::vector<std::pair<std::string, const char*>>{
           {"[1]", "not a profile"},
           {R"({"kvsift_profile": 1})", "no \"layers\""},
           {R"({"kvsift_profile": 1, "layers": []})", "number of layers is 0"},
           {R"({"kvsift_profile": 1, "layers": {"0": null}})", "layers is an object"},
           {Edited("null", nulls), "more than 4096 layers"},
           {std::string(100000, '['), "nests"},
           {whole + std::string(4 << 20, ' '), "at most 4194304"}}) {
    EXPECT_TRUE(Fails(TryLoad(text), KVS_DATA_LOSS, {"tiny.json", message}));
  }
  EXPECT_TRUE(Fails(TryLoad(R"({"groups": [[[[1]]]], "kvsift_profile": 2})"), KVS_UNIMPLEMENTED,
                    {"tiny.json", "version 2", "newer"}));
  const auto load = [](const char* path) {
    return MakeAndDestroy(kvs_profile_destroy, kvs_profile_load, path);
  };
  EXPECT_TRUE(Fails(load((folder_ / "none.json").c_str()), KVS_NOT_FOUND, {"none.json"}));
  EXPECT_TRUE(Invalid(load((folder_ / "").c_str()), {"folder"}));
  EXPECT_TRUE(Invalid(load(nullptr), {"path"}));
}

TEST_F(Profiles, SavingFillsInDefaultsAndKeepsTheOldFileIfItFails) {
  auto layer = Sized<kvs_profile_layer>();
  layer.kv_heads = 2;
  layer.key_dim = 32;
  Must(TrySave({layer}));
  const std::string saved = ReadWholeFile(path_);
  EXPECT_NE(saved.find(R"("value_dim": 32, "keys": "fib4", "values": "fib4"})"), std::string::npos);

  kvs_profile_layer bad = layer;
  bad.values = "fib7";
  EXPECT_TRUE(Invalid(TrySave({layer, bad}), {"layer 1", "values", "fib7"}));
  bad = layer;
  bad.budget_share = NAN;
  EXPECT_TRUE(Invalid(TrySave({bad}), {"layer 0", "budget_share"}));
  bad = layer;
  bad.kv_heads = 0;
  EXPECT_TRUE(Invalid(TrySave({bad}), {"layer 0", "kv_heads"}));
  EXPECT_TRUE(Invalid(TrySave({layer}, "\xE9"), {"model", "UTF-8"}));
  EXPECT_TRUE(Invalid(TrySave({}), {"layer_count"}));
  EXPECT_EQ(ReadWholeFile(path_), saved);
  EXPECT_EQ(folder_.Names(), std::vector<std::string>{"tiny.json"});
}

}  // namespace
}  // namespace kvsift::test
