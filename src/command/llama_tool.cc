#include "command/llama_tool.h"

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "command/gguf.h"
#include "core/os/os.h"
#include "core/os/paths.h"

namespace kvs::command {
namespace {

using Words = std::vector<std::string>;

constexpr const char* kDeviceName = "KVSIFT";
// By custom, -ngl 99 means every layer.
constexpr int64_t kCustomaryAllLayers = 99;

// One of llama.cpp's settings. Its tools share one parser, which reads `variable` too; llama-bench
// has its own, which reads only flags, and runs once for each of a flag's values.
struct Setting {
  const char* flags;  // Its spellings, between spaces.
  const char* variable = nullptr;
};

constexpr Setting kModel{"-m --model", "LLAMA_ARG_MODEL"};
constexpr Setting kDevice{"-dev --device", "LLAMA_ARG_DEVICE"};
constexpr Setting kLayers{"-ngl --gpu-layers --n-gpu-layers", "LLAMA_ARG_N_GPU_LAYERS"};
constexpr Setting kSplitMode{"-sm --split-mode", "LLAMA_ARG_SPLIT_MODE"};
constexpr Setting kMainDevice{"-mg --main-gpu", "LLAMA_ARG_MAIN_GPU"};
constexpr Setting kFlashAttention{"-fa --flash-attn", "LLAMA_ARG_FLASH_ATTN"};
constexpr Setting kKeyType{"-ctk --cache-type-k", "LLAMA_ARG_CACHE_TYPE_K"};
constexpr Setting kValueType{"-ctv --cache-type-v", "LLAMA_ARG_CACHE_TYPE_V"};
constexpr Setting kOffload{"-kvo --kv-offload -nkvo --no-kv-offload", "LLAMA_ARG_KV_OFFLOAD"};
constexpr Setting kPoll{"--poll"};
constexpr Setting kBatchPoll{"--poll-batch"};
constexpr Setting kDraftDevice{"-devd --device-draft --spec-draft-device"};
constexpr Setting kDraftLayers{"-ngld --gpu-layers-draft --n-gpu-layers-draft --spec-draft-ngl",
                               "LLAMA_ARG_N_GPU_LAYERS_DRAFT"};
constexpr Setting kProjectorOffload{"--mmproj-offload --no-mmproj-offload",
                                    "LLAMA_ARG_MMPROJ_OFFLOAD"};
constexpr Setting kSaveIdleSlots{"--cache-idle-slots --no-cache-idle-slots",
                                 "LLAMA_ARG_CACHE_IDLE_SLOTS"};

// Tools that are known to take --poll, which has no variable. Any other gets only variables.
constexpr const char* kPollingTools[] = {
    "llama-batched", "llama-batched-bench", "llama-bench",
    "llama-cli",     "llama-completion",    "llama-embedding",
    "llama-lookup",  "llama-mtmd-cli",      "llama-parallel",
    "llama-passkey", "llama-perplexity",    "llama-retrieval",
    "llama-server",  "llama-speculative",   "llama-speculative-simple"};

// A flag or a variable that the user gave.
struct Choice {
  std::string name;
  std::string value;  // For a flag that takes none, the word after it.

  std::string text() const { return absl::StrCat(name, name[0] == '-' ? " " : "=", value); }
};

bool IsOff(const std::string& value) {
  return value == "0" || value == "off" || value == "false" || value == "disabled";
}

// On Windows and macOS, a program's name may be typed in any case.
std::string ToolName(const std::string& program) {
  const std::string file = absl::AsciiStrToLower(os::TextOf(os::PathOf(program).filename()));
  return std::string(absl::StripSuffix(file, ".exe"));
}

class Planner {
 public:
  explicit Planner(const Words& words) : words_(words), tool_(ToolName(words[0])) {
    plan_.words = words;
  }

  ToolPlan Plan(bool has_profile) && {
    FindIdleSettings();
    if (!idle_.empty()) {
      plan_.notice = absl::StrFormat("idle, because of %s; %s runs as in stock",
                                     absl::StrJoin(idle_, " and "), tool_);
      plan_.loads_plugin = absl::c_any_of(Given(kDevice), NamesKvsift);
      return std::move(plan_);
    }
    plan_.notice = absl::StrJoin(partly_idle_, "; ");
    AddDefaults(has_profile);
    return std::move(plan_);
  }

 private:
  bool is_bench() const { return tool_ == "llama-bench"; }

  static bool NamesKvsift(const Choice& device) {
    return absl::StrContains(absl::AsciiStrToUpper(device.value), kDeviceName);
  }

  // The choices that take effect: all of llama-bench's, and another tool's last.
  std::vector<Choice> Given(const Setting& setting) const {
    const Words flags = absl::StrSplit(setting.flags, ' ');
    std::vector<Choice> given;
    if (setting.variable != nullptr && !is_bench()) {
      if (const auto value = os::Environment(setting.variable))
        given = {{setting.variable, *value}};
      const std::string negated = absl::StrReplaceAll(setting.variable, {{"_ARG_", "_ARG_NO_"}});
      if (const auto value = os::Environment(negated.c_str())) given = {{negated, *value}};
    }
    for (size_t index = 1; index < words_.size(); ++index) {
      const std::string flag = absl::StrReplaceAll(words_[index], {{"_", "-"}});
      if (!absl::c_linear_search(flags, flag)) continue;
      const std::string value = index + 1 < words_.size() ? words_[index + 1] : "";
      if (is_bench()) {
        for (const absl::string_view item : absl::StrSplit(value, ','))
          given.push_back({flag, std::string(item)});
      } else {
        given = {{flag, value}};
      }
    }
    return given;
  }

  // `plugin_says_so` if the plug-in reports the runs of llama-bench that this setting takes away.
  template <class LeavesIdle>
  void NoteIdle(const Setting& setting, bool plugin_says_so, LeavesIdle leaves_idle) {
    const std::vector<Choice> given = Given(setting);
    const auto first = absl::c_find_if(given, leaves_idle);
    if (first == given.end()) return;
    if (absl::c_all_of(given, leaves_idle)) {
      idle_.push_back(first->text());
    } else if (!plugin_says_so) {
      partly_idle_.push_back("idle in the runs with " + first->text());
    }
  }

  void FindIdleSettings() {
    NoteIdle(kDevice, false, [](const Choice& device) { return !NamesKvsift(device); });
    // llama.cpp counts the output as a layer, and gives a device the last ones.
    NoteIdle(kLayers, false, [](const Choice& n) { return n.value == "0" || n.value == "1"; });
    NoteIdle(kSplitMode, false,
             [](const Choice& by) { return by.value == "row" || by.value == "tensor"; });
    if (absl::c_any_of(Given(kSplitMode), [](const Choice& by) { return by.value == "none"; }))
      NoteIdle(kMainDevice, false, [](const Choice& index) { return index.value != "0"; });
    NoteIdle(kFlashAttention, true, [](const Choice& choice) { return IsOff(choice.value); });
    for (const Setting& type : {kKeyType, kValueType})
      NoteIdle(type, true, [](const Choice& choice) { return choice.value != "f16"; });
    NoteOffload();
    NoteSharedLayers();
  }

  void NoteOffload() {
    if (is_bench())
      return NoteIdle(kOffload, false, [](const Choice& no) { return no.value == "1"; });
    for (const Choice& choice : Given(kOffload)) {
      if (choice.name == kOffload.variable) {
        if (IsOff(choice.value)) idle_.push_back(choice.text());
      } else if (choice.name != "-kvo" && choice.name != "--kv-offload") {
        idle_.push_back(choice.name);
      }
    }
  }

  // Settings that give kvsift some of the layers.
  void NoteSharedLayers() {
    for (const Choice& device : Given(kDevice)) {
      if (NamesKvsift(device) && device.value.find_first_of(",/") != std::string::npos)
        partly_idle_.push_back(device.text() + " gives some of the layers to other devices");
    }
    const std::vector<Choice> models = Given(kModel);
    for (const Choice& choice : Given(kLayers)) {
      int64_t given = 0;
      if (!absl::SimpleAtoi(choice.value, &given) || given <= 1) continue;
      const auto layers = models.size() == 1 ? ReadLayerCount(models[0].value) : std::nullopt;
      if (layers ? given > *layers : given >= kCustomaryAllLayers) continue;
      partly_idle_.push_back(
          absl::StrFormat("%s gives kvsift %s; leave it out to give it all", choice.text(),
                          layers ? absl::StrFormat("only %d of the %d layers", given - 1, *layers)
                                 : absl::StrFormat("at most %d layers", given - 1)));
    }
  }

  void SetDefault(const Setting& setting, const char* value) {
    if (!Given(setting).empty()) return;
    if (setting.variable != nullptr && !is_bench()) {
      plan_.variables[setting.variable] = value;
    } else {
      const Words flags = absl::StrSplit(setting.flags, ' ');
      plan_.words.insert(plan_.words.begin() + 1, {flags[0], value});
    }
  }

  void AddDefaults(bool has_profile) {
    // Most tools load GGML_BACKEND_PATH only when they look up a device by name.
    SetDefault(kDevice, kDeviceName);
    SetDefault(kLayers, "999");
    SetDefault(kFlashAttention, "1");
    // Without OpenMP, ggml's idle threads would spin on the cores that kvsift needs. With it, this
    // has no effect.
    if (absl::c_linear_search(kPollingTools, tool_) && Given(kPoll).empty()) {
      SetDefault(kPoll, "0");
      if (!is_bench()) SetDefault(kBatchPoll, "0");
    }
    if (is_bench()) return;
    // A multimodal projector would put its weights on the first device, which is kvsift's.
    SetDefault(kProjectorOffload, "0");
    // The server would copy each idle slot out in f16, which is 3.5 times its size in the cache.
    SetDefault(kSaveIdleSlots, "0");
    // A profile describes the main model.
    if (has_profile && Given(kDraftDevice).empty()) SetDefault(kDraftLayers, "0");
  }

  const Words& words_;
  const std::string tool_;
  Words idle_;         // Settings that keep every cache from kvsift.
  Words partly_idle_;  // Sentences about those that keep some.
  ToolPlan plan_;
};

}  // namespace

ToolPlan PlanTool(const std::vector<std::string>& words, bool has_profile) {
  return Planner(words).Plan(has_profile);
}

}  // namespace kvs::command
