#include "command/options.h"

#include <getopt.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "codec/format.h"
#include "command/failure.h"
#include "core/os/os.h"
#include "file/text.h"

namespace kvs::command {

const char* const kHelp = R"(Usage: kvsift COMMAND [OPTION]... [FILE]...
       kvsift run [OPTION]... TOOL [ARGUMENT]...

Commands:
  info            List the devices, instruction sets and kernels.
  inspect FILE    Describe a saved sequence or index, from its header.
  verify FILE...  Check every byte of saved sequences or indexes.
  eval TRACE      Measure bytes, error and time for each format and read budget, on
                  each layer's queries, keys and values in a safetensors file.
  run TOOL ...    Run one of llama.cpp's tools with its KV cache in kvsift.

Options:
      --json      Print JSON.
  -q, --quiet     Show no progress.
  -h, --help      Print this.
      --version   Print the library's version.

Options of eval:
  --formats LIST   Formats, or KEYS/VALUES pairs (f16,fp8,fib8,fib6,fib4,fib3,fib2).
  --budgets LIST   Read budgets: dense, a count of tokens or a share (dense,10%,5%).
  --index FORMAT   The index that sparse attention scans (fib1).
  --steps N        Decode the last N queries (64).
  --scale X        Multiply scores by X (one over the root of the head size).
  --threads N      Use N threads (every processor).
  --tensors Q,K,V  The tensors' names, if they are not like q, k and v. A * stands for
                   a layer's number.
  --layout NAME    token-major, head-major or tokens-first, if the shapes allow several.
  --padding VALUE  0 or 1, whichever marks padding in the trace's mask; or none.
  --head-dim N     The head size, if the last axis joins all heads.

How eval reads a trace:
  Names    Any with q, query or queries as a word, such as query_states; likewise for
           keys and values. Weights and other tensors are ignored.
  Layers   Numbers in the names, as in layers.3.q; or the first of five axes.
  Types    f32, f16, bf16, f64 or fp8. A k_scale or v_scale multiplies fp8: whole, by
           head, or by token and head. Beyond f16's range, unsealed pages are bf16.
  Axes     [tokens, heads, dim] or [heads, tokens, dim]; if both fit, the one with at
           most 256 heads. A last axis of at most 256 is one head.
  Batch    An optional first axis, or the second after more than 256 tokens. The
           results cover all its sequences.
  Padding  Tokens are left out if their keys and values are all 0, if an attention_mask
           or an additive mask hides them, or if they lie past seq_lens.

Options of run, which come before the tool:
  --keys FORMAT    The keys' format (fib4).
  --values FORMAT  The values' format (fib4).
  --budget BUDGET  The read budget: dense, a count of tokens or a share (dense).
  --profile FILE   Each layer's formats, in place of --keys and --values.
  --plugin FILE    The plug-in that was built for the tool (the one beside libkvsift).
KVSIFT_KEYS, KVSIFT_VALUES, KVSIFT_BUDGET, KVSIFT_PROFILE and KVSIFT_GGML_PLUGIN stand in
for those.

The exit status is 0 on success, 1 on failure, and 2 for a wrong command line. Once a tool
has started, it is the tool's. Text from a file is printed in ASCII, with JSON's escapes.
)";

namespace {

enum Flag : int {
  kHelpFlag = 'h',
  kQuietFlag = 'q',
  kJsonFlag = 256,
  kVersionFlag,
  kRunFlag,
  kFormatsFlag,  // This and the later flags are for `eval` only.
  kBudgetsFlag,
  kIndexFlag,
  kStepsFlag,
  kScaleFlag,
  kThreadsFlag,
  kTensorsFlag,
  kLayoutFlag,
  kPaddingFlag,
  kHeadDimFlag
};

constexpr option kFlags[] = {{"help", no_argument, nullptr, kHelpFlag},
                             {"quiet", no_argument, nullptr, kQuietFlag},
                             {"json", no_argument, nullptr, kJsonFlag},
                             {"version", no_argument, nullptr, kVersionFlag},
                             {"formats", required_argument, nullptr, kFormatsFlag},
                             {"budgets", required_argument, nullptr, kBudgetsFlag},
                             {"index", required_argument, nullptr, kIndexFlag},
                             {"steps", required_argument, nullptr, kStepsFlag},
                             {"scale", required_argument, nullptr, kScaleFlag},
                             {"threads", required_argument, nullptr, kThreadsFlag},
                             {"tensors", required_argument, nullptr, kTensorsFlag},
                             {"layout", required_argument, nullptr, kLayoutFlag},
                             {"padding", required_argument, nullptr, kPaddingFlag},
                             {"head-dim", required_argument, nullptr, kHeadDimFlag},
                             {}};

constexpr option kRunFlags[] = {{"keys", required_argument, nullptr, kRunFlag},
                                {"values", required_argument, nullptr, kRunFlag},
                                {"budget", required_argument, nullptr, kRunFlag},
                                {"profile", required_argument, nullptr, kRunFlag},
                                {"plugin", required_argument, nullptr, kRunFlag},
                                {"help", no_argument, nullptr, kHelpFlag},
                                {}};
// What stands in for each of those flags, in their order.
constexpr const char* kRunVariables[] = {"KVSIFT_KEYS", "KVSIFT_VALUES", "KVSIFT_BUDGET",
                                         "KVSIFT_PROFILE", "KVSIFT_GGML_PLUGIN"};

// In the order of their enums.
constexpr const char* kLayoutNames[] = {"token-major", "head-major", "tokens-first"};
constexpr const char* kPaddingNames[] = {"0", "1", "none"};

// A comma within fib(k,N) does not separate.
std::vector<std::string> SplitList(const std::string& text) {
  std::vector<std::string> items(1);
  bool within = false;
  for (const char letter : text) {
    within = letter == '(' || (within && letter != ')');
    if (letter == ',' && !within) {
      items.emplace_back();
    } else {
      items.back() += letter;
    }
  }
  for (std::string& item : items) absl::StripAsciiWhitespace(&item);
  return items;
}

int64_t ParseCount(const char* flag, const std::string& text, int64_t most) {
  int64_t count = 0;
  if (absl::SimpleAtoi(text, &count) && count >= 1 && count <= most) return count;
  Fail<UsageError>("%s is %s; it must be a whole number from 1 to %d", flag, Quoted(text), most);
}

template <class Enum>
Enum ParseChoice(const char* flag, const std::string& text, std::span<const char* const> names) {
  const auto found = std::ranges::find(names, text);
  if (found != names.end()) return static_cast<Enum>(found - names.begin());
  Fail<UsageError>("%s is %s; it must be %s", flag, Quoted(text), absl::StrJoin(names, " or "));
}

Format ParseFormat(const char* subject, const std::string& text) {
  const StatusOr<Format> format = Format::Parse(absl::AsciiStrToLower(text), subject);
  if (!format.ok()) Fail<UsageError>("%s", format.status().message());
  return *format;
}

FormatPair ParseFormatPair(const std::string& text) {
  const std::vector<std::string> sides = absl::StrSplit(text, absl::MaxSplits('/', 1));
  return {ParseFormat("one of --formats", sides.front()).name(),
          ParseFormat("one of --formats", sides.back()).name()};
}

Budget ParseBudget(const char* subject, const std::string& text) {
  if (absl::AsciiStrToLower(text) == "dense") return {};
  if (int64_t tokens = 0; absl::SimpleAtoi(text, &tokens) && tokens > 0) return {tokens, 0};
  absl::string_view number = text;
  const double whole = absl::ConsumeSuffix(&number, "%") ? 100 : 1;
  if (double part = 0; absl::SimpleAtod(number, &part) && part / whole > 0 && part <= whole)
    return {0, part / whole};
  Fail<UsageError>("%s is %s; a budget is dense, a count such as 512, or a share such as 5%%",
                   subject, Quoted(text));
}

void Apply(int flag, const std::string& value, Options& options) {
  switch (flag) {
    case kFormatsFlag:
      for (const std::string& item : SplitList(value))
        options.formats.push_back(ParseFormatPair(item));
      break;
    case kBudgetsFlag:
      options.budgets.clear();
      for (const std::string& item : SplitList(value))
        options.budgets.push_back(ParseBudget("one of --budgets", item));
      break;
    case kIndexFlag:
      options.index = ParseFormat("--index", value).name();
      break;
    case kStepsFlag:
      options.steps = ParseCount("--steps", value, INT32_MAX);
      break;
    case kScaleFlag:
      if (!absl::SimpleAtof(value, &options.scale) || !std::isnormal(options.scale))
        Fail<UsageError>("--scale is %s; it must be finite and not 0", Quoted(value));
      break;
    case kThreadsFlag:
      options.threads = ParseCount("--threads", value, 1024);
      break;
    case kTensorsFlag:
      options.tensors = SplitList(value);
      if (options.tensors.size() != 3)
        Fail<UsageError>("--tensors is %s; it must be three names, as Q,K,V", Quoted(value));
      break;
    case kLayoutFlag:
      options.layout = ParseChoice<Layout>("--layout", value, kLayoutNames);
      break;
    case kPaddingFlag:
      options.padding = ParseChoice<Padding>("--padding", value, kPaddingNames);
      break;
    default:
      options.head_dim = ParseCount("--head-dim", value, 1024);
  }
}

void CheckOperands(const Options& options, const char* eval_flag) {
  const std::string& command = options.command;
  if (command.empty()) Fail<UsageError>("a command is needed: info, inspect, verify, eval or run");
  if (command == "run") Fail<UsageError>("run must come first, before its options");
  if (command != "info" && command != "inspect" && command != "verify" && command != "eval")
    Fail<UsageError>("%s is not a command; use info, inspect, verify, eval or run",
                     Quoted(command));
  if (eval_flag != nullptr && command != "eval")
    Fail<UsageError>("--%s is an option of eval, not of %s", eval_flag, command);
  const size_t files = options.files.size();
  if (command == "info" && files > 0) Fail<UsageError>("info takes no file");
  if (command != "info" && files == 0) Fail<UsageError>("%s needs a file", command);
  if (command != "verify" && files > 1)
    Fail<UsageError>("%s takes one file, and was given %d", command, files);
}

// getopt_long(), which throws for a flag that is unknown or lacks its value.
int NextFlag(int count, char** words, const char* letters, const option* flags, int& index) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread has started.
  const int flag = getopt_long(count, words, letters, flags, &index);
  if (flag == ':') Fail<UsageError>("%s needs a value", Quoted(words[optind - 1]));
  if (flag != '?') return flag;
  const bool letter = optopt > 0 && optopt < kJsonFlag && optopt != 'h' && optopt != 'q';
  const std::string word = letter ? std::string{'-', static_cast<char>(optopt)} : words[optind - 1];
  Fail<UsageError>("%s is not an option", Quoted(word));
}

// An option of `run`, and the flag or variable that gave it. Both are empty if neither did.
struct RunOption {
  std::string source;
  std::string text;
};

RunOptions ParseRunOptions(const std::array<RunOption, std::size(kRunVariables)>& given) {
  const auto& [keys, values, budget, profile, plugin] = given;
  RunOptions run;
  const auto format = [](const RunOption& side) {
    return side.text.empty() ? "" : ParseFormat(side.source.c_str(), side.text).name();
  };
  run.formats = {format(keys), format(values)};
  if (!budget.text.empty()) run.budget = ParseBudget(budget.source.c_str(), budget.text);
  if (run.budget.tokens == 1)
    Fail<UsageError>("%s is 1, but a count must be at least 2; the whole is 100%%", budget.source);
  for (const RunOption& side : {keys, values}) {
    if (!side.text.empty() && !profile.text.empty())
      Fail<UsageError>("%s gives the formats, so %s cannot", profile.source, side.source);
  }
  run.profile = profile.text;
  run.plugin = plugin.text;
  return run;
}

// `words` begin with "run". The first that is no option is the tool, and the rest are its own.
Options ParseRun(int count, char** words) {
  Options options;
  options.command = "run";
  std::array<RunOption, std::size(kRunVariables)> given;
  for (size_t index = 0; index < given.size(); ++index) {
    if (const auto value = os::Environment(kRunVariables[index]))
      given[index] = {kRunVariables[index], *value};
  }
  for (int index = 0, flag = 0; (flag = NextFlag(count, words, "+:h", kRunFlags, index)) != -1;) {
    options.help = flag == kHelpFlag;
    if (options.help) return options;
    given[index] = {std::string("--") + kRunFlags[index].name, optarg};
    if (*optarg == '\0') Fail<UsageError>("%s needs a value", given[index].source);
  }
  if (optind == count) Fail<UsageError>("run needs a tool, such as llama-server");
  options.run = ParseRunOptions(given);
  options.run.tool.assign(words + optind, words + count);
  return options;
}

}  // namespace

const char* NameOf(Layout layout) { return kLayoutNames[static_cast<int>(layout)]; }

std::string Budget::name() const {
  if (dense()) return "dense";
  return tokens > 0 ? std::to_string(tokens) : absl::StrFormat("%g%%", 100 * share);
}

Options ParseOptions(int count, char** words) {
  if (count > 1 && words[1] == absl::string_view("run")) return ParseRun(count - 1, words + 1);
  Options options;
  const char* eval_flag = nullptr;
  for (int index = 0, flag = 0; (flag = NextFlag(count, words, ":hq", kFlags, index)) != -1;) {
    options.help |= flag == kHelpFlag;
    options.quiet |= flag == kQuietFlag;
    options.json |= flag == kJsonFlag;
    options.version |= flag == kVersionFlag;
    if (flag < kFormatsFlag) continue;
    eval_flag = kFlags[index].name;
    Apply(flag, optarg, options);
  }
  if (optind < count) options.command = words[optind++];
  options.files.assign(words + optind, words + count);
  options.help |= options.command == "help";
  if (!options.help && !options.version) CheckOperands(options, eval_flag);
  return options;
}

}  // namespace kvs::command
