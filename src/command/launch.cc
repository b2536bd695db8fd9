#include <dlfcn.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "command/commands.h"
#include "command/failure.h"
#include "command/llama_tool.h"
#include "file/text.h"

namespace kvs::command {
namespace {

constexpr const char* kBackendPath = "GGML_BACKEND_PATH";

std::filesystem::path LibraryFolder() {
  Dl_info library{};
  // The version's text lies in the library.
  if (dladdr(kvs_version(), &library) == 0) Fail("cannot tell where libkvsift.so lies");
  return std::filesystem::path(library.dli_fname).parent_path().lexically_normal();
}

std::string FindPlugin(const std::string& chosen) {
  const std::filesystem::path plugin =
      chosen.empty() ? LibraryFolder() / "libggml-kvsift.so" : std::filesystem::absolute(chosen);
  std::error_code error;
  if (!std::filesystem::is_regular_file(plugin, error)) {
    Fail(
        "there is no llama.cpp plug-in at %s; build one in kvsift's sources with `make llama "
        "LLAMA_CPP_DIR=...`, and name build/release/libggml-kvsift.so with --plugin or "
        "KVSIFT_GGML_PLUGIN",
        Quoted(plugin.string()));
  }
  const std::optional<std::string> taken = Variable(kBackendPath);
  if (taken && !std::filesystem::equivalent(*taken, plugin, error)) {
    Fail("%s is %s, but it names one backend, which must be kvsift's plug-in; unset it",
         kBackendPath, Quoted(*taken));
  }
  return plugin;
}

void SetVariable(const std::string& name, const std::string& value) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread has started.
  if ((value.empty() ? unsetenv(name.c_str()) : setenv(name.c_str(), value.c_str(), 1)) != 0)
    throw std::bad_alloc();
}

// The plug-in reads a budget as one number: a share up to 1, or else a count.
std::string BudgetText(const Budget& budget) {
  if (budget.dense()) return "";
  return budget.tokens > 0 ? std::to_string(budget.tokens) : absl::StrFormat("%.15g", budget.share);
}

}  // namespace

void Launch(const RunOptions& options) {
  const bool has_profile = !options.profile.empty();
  if (has_profile) Own(kvs_profile_destroy, kvs_profile_load, options.profile.c_str());
  const std::string plugin = FindPlugin(options.plugin);

  ToolPlan plan = PlanTool(options.tool, has_profile);
  if (!plan.notice.empty()) Complain(plan.notice);
  for (const auto& [name, value] : plan.variables) SetVariable(name, value);
  SetVariable(kBackendPath, plan.loads_plugin ? plugin : "");
  SetVariable("KVSIFT_KEYS", options.formats.keys);
  SetVariable("KVSIFT_VALUES", options.formats.values);
  SetVariable("KVSIFT_BUDGET", BudgetText(options.budget));
  SetVariable("KVSIFT_PROFILE", has_profile ? std::filesystem::absolute(options.profile) : "");

  std::vector<char*> words(plan.words.size() + 1);
  for (size_t index = 0; index < plan.words.size(); ++index)
    words[index] = plan.words[index].data();
  execvp(words[0], words.data());
  const std::string cause = std::generic_category().message(errno);
  Fail("cannot run %s: %s", Quoted(words[0]), cause);
}

}  // namespace kvs::command
