#include <span>

#include "command/commands.h"
#include "command/failure.h"
#include "command/progress.h"
#include "file/text.h"

namespace kvs::command {
namespace {

void VerifyOne(const std::string& path, ProgressLine& line) {
  struct Task {
    ProgressLine& line;
    std::string name;
  } task{line, Quoted(path, 60)};
  const auto show = [](void* data, int64_t done, int64_t total) {
    const auto& [shown, name] = *static_cast<Task*>(data);
    shown.Show(name, static_cast<double>(done) / static_cast<double>(total));
    return 0;
  };
  Check(kvs_file_verify(Own(kvs_file_destroy, kvs_file_open, path.c_str()).get(), show, &task));
}

}  // namespace

Report Inspect(const std::string& path) {
  const auto file = Own(kvs_file_destroy, kvs_file_open, path.c_str());
  auto info = Sized<kvs_file_info>();
  Check(kvs_file_get_info(file.get(), &info));
  Report report{{"file", path},
                {"kind", info.kind == KVS_FILE_SEQUENCE ? "sequence" : "index"},
                {"version", info.version},
                {"bytes", info.bytes},
                {"page_bytes", info.page_bytes},
                {"tokens", info.tokens},
                {"token_ids", info.token_count},
                {"model", info.model},
                {"adapter", info.adapter},
                {"seed", info.seed},
                {"metadata", Report::object()},
                {"layers", Report::array()}};
  if (info.kind == KVS_FILE_SEQUENCE) report["recent_format"] = info.recent_format;
  if (info.start > 0) report["partial_from"] = info.start;
  for (const kvs_metadata& item : std::span(info.metadata, info.metadata_count))
    report["metadata"][item.key] = item.value;
  for (const Report& layer : Report::parse(info.layers)) {
    Report row{{"layer", report["layers"].size()}};
    row.update(layer);
    report["layers"].push_back(std::move(row));
  }
  return report;
}

Report Verify(const Options& options) {
  ProgressLine line(options.quiet);
  Report report;
  for (const std::string& path : options.files) {
    Report row{{"file", path}, {"ok", true}};
    try {
      VerifyOne(path, line);
    } catch (const std::runtime_error& error) {
      row["ok"] = false;
      row["error"] = error.what();
    }
    report["files"].push_back(std::move(row));
  }
  return report;
}

}  // namespace kvs::command
