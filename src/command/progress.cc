#include "command/progress.h"

#include <cstdio>

#include "core/os/console.h"

namespace kvs::command {
namespace {

constexpr const char* kClearLine = "\r\033[K";

}  // namespace

ProgressLine::ProgressLine(bool quiet)
    : terminal_(os::ErrorsGoToTerminal()),
      interval_(std::chrono::milliseconds(terminal_ ? 200 : 2000)),
      due_(quiet ? Clock::time_point::max() : Clock::now() + interval_) {}

ProgressLine::~ProgressLine() {
  if (terminal_ && shown_) std::fputs(kClearLine, stderr);
}

void ProgressLine::Show(const std::string& task, double share_done) {
  if (Clock::now() < due_) return;
  due_ = Clock::now() + interval_;
  shown_ = true;
  std::fprintf(stderr, "%s%3.0f%% %s%s", terminal_ ? kClearLine : "", 100 * share_done,
               task.c_str(), terminal_ ? "" : "\n");
}

}  // namespace kvs::command
