// Progress on standard error, once the work has turned out to be long.
#pragma once

#include <chrono>
#include <string>

namespace kvs::command {

// It overwrites one line of a terminal, and writes a line now and then to a log.
class ProgressLine {
 public:
  explicit ProgressLine(bool quiet);
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  void Show(const std::string& task, double share_done);

 private:
  using Clock = std::chrono::steady_clock;

  bool terminal_;
  bool shown_ = false;
  Clock::duration interval_;
  Clock::time_point due_;
};

}  // namespace kvs::command
