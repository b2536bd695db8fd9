// A file's description of its layers: a JSON array of flat objects.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "cache/layer.h"
#include "file/json.h"

namespace kvs {

using Record = std::vector<std::pair<std::string, JsonValue>>;

std::string EncodeRecords(const std::vector<Record>& records);
StatusOr<std::vector<Record>> ParseRecords(std::string_view text);

// A field's value for a message, or "absent".
std::string FieldText(const Record& record, std::string_view name);

// Reads a record's fields. An absent one is 0 or "", and errors are deferred until Finish.
class RecordReader {
 public:
  explicit RecordReader(Record record) : record_(std::move(record)) {}

  std::optional<int64_t> OptionalNumber(const char* name) { return Take<int64_t>(name); }
  int64_t Number(const char* name) { return OptionalNumber(name).value_or(0); }
  std::string Text(const char* name) { return Take<std::string>(name).value_or(""); }
  std::optional<Format> OptionalFormat(const char* name, bool packed = false);
  Format RequiredFormat(const char* name, bool packed = false);

  // Also refuses any field that was not taken.
  Status Finish() const;

 private:
  template <class T>
  std::optional<T> Take(const char* name) {
    for (auto field = record_.begin(); field != record_.end(); ++field) {
      if (field->first != name || !std::holds_alternative<T>(field->second)) continue;
      T value = std::get<T>(std::move(field->second));
      record_.erase(field);
      return value;
    }
    return std::nullopt;
  }

  Record record_;
  Status status_;
};

}  // namespace kvs
