#include "command/options.h"

#include <getopt.h>

#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "codec/format.h"
#include "command/failure.h"
#include "file/text.h"

namespace kvs::command {

const char* const kHelp = R"(Usage: kvsift COMMAND [OPTION]... [FILE]...

Commands:
  info            List the devices, instruction sets and kernels.
  inspect FILE    Describe a saved sequence or index, from its header.
  verify FILE...  Check every byte of saved sequences or indexes.
  eval TRACE      Measure bytes, error and time for each format and budget, on one
                  layer's queries, keys and values in a safetensors file.

Options:
      --json      Print JSON.
  -q, --quiet     Show no progress.
  -h, --help      Print this.
      --version   Print the library's version.

Options of eval:
  --formats LIST   Formats, or KEYS/VALUES pairs (f16,fp8,fib8,fib6,fib4,fib3,fib2).
  --budgets LIST   Each is dense, a count of tokens or a share (dense,10%,5%).
  --index FORMAT   The index that a budget scans (fib1).
  --steps N        Decode the last N queries (64).
  --scale X        Multiply scores by X (one over the root of the head size).
  --threads N      Use N threads (every processor).
  --tensors Q,K,V  The tensors' names, if they are not like q, k and v.
  --layout NAME    token-major or head-major, if the shapes allow both.
  --head-dim N     The head size, if the last axis joins all heads.

The exit status is 0 on success, 1 on failure, and 2 for a wrong command line.
)";

namespace {

enum Flag : int {
  kHelpFlag = 'h',
  kQuietFlag = 'q',
  kJsonFlag = 256,
  kVersionFlag,
  kFormatsFlag,  // This and the later flags are for `eval` only.
  kBudgetsFlag,
  kIndexFlag,
  kStepsFlag,
  kScaleFlag,
  kThreadsFlag,
  kTensorsFlag,
  kLayoutFlag,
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
                             {"head-dim", required_argument, nullptr, kHeadDimFlag},
                             {}};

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

Budget ParseBudget(const std::string& text) {
  if (absl::AsciiStrToLower(text) == "dense") return {};
  if (int64_t tokens = 0; absl::SimpleAtoi(text, &tokens) && tokens > 0) return {tokens, 0};
  absl::string_view number = text;
  const double whole = absl::ConsumeSuffix(&number, "%") ? 100 : 1;
  if (double part = 0; absl::SimpleAtod(number, &part) && part / whole > 0 && part <= whole)
    return {0, part / whole};
  Fail<UsageError>(
      "one of --budgets is %s; a budget is dense, a count such as 512, or a share such as 5%%",
      Quoted(text));
}

void Apply(int flag, const std::string& value, Options& options) {
  switch (flag) {
    case kFormatsFlag:
      for (const std::string& item : SplitList(value))
        options.formats.push_back(ParseFormatPair(item));
      break;
    case kBudgetsFlag:
      options.budgets.clear();
      for (const std::string& item : SplitList(value)) options.budgets.push_back(ParseBudget(item));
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
      options.layout =
          value == NameOf(Layout::kHeadMajor) ? Layout::kHeadMajor : Layout::kTokenMajor;
      if (value != NameOf(*options.layout))
        Fail<UsageError>("--layout is %s; it must be token-major or head-major", Quoted(value));
      break;
    default:
      options.head_dim = ParseCount("--head-dim", value, 1024);
  }
}

void CheckOperands(const Options& options, const char* eval_flag) {
  const std::string& command = options.command;
  if (command.empty()) Fail<UsageError>("a command is needed: info, inspect, verify or eval");
  if (command != "info" && command != "inspect" && command != "verify" && command != "eval")
    Fail<UsageError>("%s is not a command; use info, inspect, verify or eval", Quoted(command));
  if (eval_flag != nullptr && command != "eval")
    Fail<UsageError>("--%s is an option of eval, not of %s", eval_flag, command);
  const size_t files = options.files.size();
  if (command == "info" && files > 0) Fail<UsageError>("info takes no file");
  if (command != "info" && files == 0) Fail<UsageError>("%s needs a file", command);
  if (command != "verify" && files > 1)
    Fail<UsageError>("%s takes one file, and was given %d", command, files);
}

}  // namespace

const char* NameOf(Layout layout) {
  return layout == Layout::kTokenMajor ? "token-major" : "head-major";
}

std::string Budget::name() const {
  if (dense()) return "dense";
  return tokens > 0 ? std::to_string(tokens) : absl::StrFormat("%g%%", 100 * share);
}

Options ParseOptions(int count, char** words) {
  Options options;
  const char* eval_flag = nullptr;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread has started.
  for (int index = 0, flag = 0; (flag = getopt_long(count, words, ":hq", kFlags, &index)) != -1;) {
    if (flag == ':') Fail<UsageError>("%s needs a value", Quoted(words[optind - 1]));
    if (flag == '?') {
      const bool letter = optopt > 0 && optopt < kJsonFlag && optopt != 'h' && optopt != 'q';
      const std::string word =
          letter ? std::string{'-', static_cast<char>(optopt)} : words[optind - 1];
      Fail<UsageError>("%s is not an option", Quoted(word));
    }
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
