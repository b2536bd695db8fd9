// The commands. Each throws if it cannot make its report.
#pragma once

#include "command/options.h"
#include "command/report.h"

namespace kvs::command {

Report Info();
Report Inspect(const std::string& path);
// A row for each file, with `ok`, and `error` unless that is true.
Report Verify(const Options& options);
Report Evaluate(const Options& options);
// Becomes the tool, with kvsift's plug-in.
[[noreturn]] void Launch(const RunOptions& options);

}  // namespace kvs::command
