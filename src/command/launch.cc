#include <filesystem>
#include <system_error>

#include "command/commands.h"
#include "command/failure.h"
#include "command/llama_tool.h"
#include "core/os/os.h"
#include "core/os/paths.h"
#include "core/os/process.h"
#include "file/text.h"

namespace kvs::command {
namespace {

constexpr const char* kBackendPath = "GGML_BACKEND_PATH";

std::string AbsolutePath(const std::string& path) {
  return os::TextOf(std::filesystem::absolute(os::PathOf(path)).make_preferred());
}

// Returns the name by which the tool can load it.
std::string OfferPlugin(const std::string& chosen) {
  const std::string library_folder = os::FolderOf(kvs_version());  // That text lies in the library.
  const std::string file = os::ModuleFileName("ggml-kvsift");
  const std::string plugin = AbsolutePath(chosen.empty() ? library_folder + "/" + file : chosen);
  std::error_code error;
  if (!std::filesystem::is_regular_file(os::PathOf(plugin), error)) {
    Fail(
        "there is no llama.cpp plug-in at %s; build one in kvsift's sources with `make llama "
        "LLAMA_CPP_DIR=...`, or with CMake from bindings/ggml, and name its %s with --plugin or "
        "KVSIFT_GGML_PLUGIN",
        Quoted(plugin), file);
  }
  std::string name = os::OfferModule(plugin, library_folder);
  const std::optional<std::string> taken = os::Environment(kBackendPath);
  if (taken && *taken != name &&
      !std::filesystem::equivalent(os::PathOf(*taken), os::PathOf(plugin), error)) {
    Fail("%s is %s, but it names one backend, which must be kvsift's plug-in; unset it",
         kBackendPath, Quoted(*taken));
  }
  return name;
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
  const std::string plugin = OfferPlugin(options.plugin);

  const ToolPlan plan = PlanTool(options.tool, has_profile);
  if (!plan.notice.empty()) Complain(plan.notice);
  for (const auto& [name, value] : plan.variables) os::SetEnvironment(name, value);
  os::SetEnvironment(kBackendPath, plan.loads_plugin ? plugin : "");
  os::SetEnvironment("KVSIFT_KEYS", options.formats.keys);
  os::SetEnvironment("KVSIFT_VALUES", options.formats.values);
  os::SetEnvironment("KVSIFT_BUDGET", BudgetText(options.budget));
  os::SetEnvironment("KVSIFT_PROFILE", has_profile ? AbsolutePath(options.profile) : "");
  const Status failure = os::ReplaceProcess(plan.words);
  Fail("cannot run %s: %s", Quoted(plan.words[0]), failure.message());
}

}  // namespace kvs::command
