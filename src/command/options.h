// The command line.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace kvs::command {

enum class Layout : uint8_t { kTokenMajor, kHeadMajor, kTokensFirst };

// The value that marks padding in a mask; or that a trace has none.
enum class Padding : uint8_t { kZero, kOne, kNone, kFind };

const char* NameOf(Layout layout);

struct FormatPair {
  std::string keys;
  std::string values;
};

// Dense if both are 0.
struct Budget {
  bool dense() const { return tokens == 0 && share == 0; }
  std::string name() const;

  int64_t tokens = 0;
  double share = 0;
};

// What `run` takes from its flags, or else from the environment. Empty means the default.
struct RunOptions {
  FormatPair formats;
  Budget budget;
  std::string profile;
  std::string plugin;
  std::vector<std::string> tool;  // With its arguments.
};

struct Options {
  std::string command;
  std::vector<std::string> files;
  bool help = false;
  bool version = false;
  bool json = false;
  bool quiet = false;

  std::vector<FormatPair> formats;  // Empty for the default.
  std::vector<Budget> budgets{{}, {0, 0.1}, {0, 0.05}};
  std::string index = "fib1";
  std::vector<std::string> tensors;  // The names of Q, K and V, or none.
  std::optional<Layout> layout;
  Padding padding = Padding::kFind;
  int64_t head_dim = 0;
  int64_t steps = 64;
  int64_t threads = 0;
  float scale = 0;

  RunOptions run;
};

extern const char* const kHelp;

// Throws UsageError.
Options ParseOptions(int count, char** words);

}  // namespace kvs::command
