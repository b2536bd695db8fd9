#include "file/records.h"

#include "absl/strings/str_cat.h"
#include "file/text.h"

namespace kvs {
namespace {

constexpr size_t kMostFields = 32;

// Texts are the names of formats and lists of numbers, which need no escapes.
std::string ValueText(const JsonValue& value) {
  const int64_t* number = std::get_if<int64_t>(&value);
  return number != nullptr ? absl::StrCat(*number)
                           : Quoted(std::get<std::string>(value), std::string::npos);
}

}  // namespace

std::string EncodeRecords(const std::vector<Record>& records) {
  std::string text = "[";
  for (const Record& record : records) {
    text += text.size() == 1 ? "{" : ",{";
    for (const auto& [name, value] : record)
      absl::StrAppend(&text, text.back() == '{' ? "\"" : ",\"", name, "\":", ValueText(value));
    text += '}';
  }
  return text + "]";
}

StatusOr<std::vector<Record>> ParseRecords(std::string_view text) {
  std::vector<Record> records;
  KVS_TRY(VisitJson(text, 2, [&](std::span<const JsonStep> path, JsonValue value) {
    if (path.empty() && value == JsonValue(JsonMark::kArray)) return OkStatus();
    if (path.size() == 1 && value == JsonValue(JsonMark::kObject)) {
      records.emplace_back();
      return CheckRange("the number of layers", std::ssize(records), 1, kMaxLayers);
    }
    if (path.size() != 2 || std::holds_alternative<JsonMark>(value) ||
        records.back().size() == kMostFields) {
      return Damaged("it is not an array of layers");
    }
    records.back().emplace_back(path[1].key, std::move(value));
    return OkStatus();
  }));
  if (records.empty()) return Damaged("it has no layer");
  return records;
}

std::string FieldText(const Record& record, std::string_view name) {
  for (const auto& [key, value] : record) {
    if (key == name) return ValueText(value);
  }
  return "absent";
}

std::optional<Format> RecordReader::OptionalFormat(const char* name, bool packed) {
  const std::optional<std::string> text = Take<std::string>(name);
  if (!text) return std::nullopt;
  const StatusOr<Format> format = Format::Parse(*text, name, packed);
  status_.Update(format.status());
  return format.value_or(Format());
}

Format RecordReader::RequiredFormat(const char* name, bool packed) {
  const std::optional<Format> format = OptionalFormat(name, packed);
  if (!format) status_.Update(Damaged("%s is absent", name));
  return format.value_or(Format());
}

Status RecordReader::Finish() const {
  KVS_TRY(status_);
  if (record_.empty()) return OkStatus();
  return Damaged("%s is unknown, repeated or of the wrong type", Quoted(record_.front().first));
}

}  // namespace kvs
