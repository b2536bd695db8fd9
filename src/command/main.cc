#include <cstdio>
#include <new>

#include "command/commands.h"
#include "command/failure.h"
#include "core/os/console.h"

namespace kvs::command {
namespace {

constexpr int kSuccess = 0;
constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

void Print(const std::string& text) {
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0)
    Fail("cannot write to standard output");
}

int RunVerify(const Options& options) {
  const Report report = Verify(options);
  if (options.json) Print(AsJson(report));
  int status = kSuccess;
  for (const Report& file : report["files"]) {
    if (file["ok"] == false) {
      Complain(file["error"].get<std::string>());
      status = kFailure;
    } else if (!options.json) {
      Print(AsText({{"ok", file["file"]}}));
    }
  }
  return status;
}

int Run(const Options& options) {
  if (options.help) {
    Print(kHelp);
  } else if (options.version) {
    Print(absl::StrFormat("kvsift %s\n", kvs_version()));
  } else if (options.command == "run") {
    Launch(options.run);
  } else if (options.command == "verify") {
    return RunVerify(options);
  } else {
    const Report report = options.command == "info"      ? Info()
                          : options.command == "inspect" ? Inspect(options.files[0])
                                                         : Evaluate(options);
    Print(options.json ? AsJson(report) : AsText(report));
  }
  return kSuccess;
}

int Main(int count, char** words) {
  try {
    return Run(ParseOptions(count, words));
  } catch (const UsageError& error) {
    Complain(error.what());
    std::fputs("Try 'kvsift --help'.\n", stderr);
    return kWrongUsage;
  } catch (const std::bad_alloc&) {
    Complain("out of memory");
  } catch (const std::exception& error) {
    Complain(error.what());
  }
  return kFailure;
}

}  // namespace
}  // namespace kvs::command

int main(int count, char** words) { return kvs::os::RunMain(count, words, kvs::command::Main); }
