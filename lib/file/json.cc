#include "file/json.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <vector>

#include "core/arithmetic.h"
#include "file/text.h"

namespace kvs {
namespace {

using Json = nlohmann::json;

// nlohmann::json's SAX interface.
class JsonEvents {
 public:
  JsonEvents(std::string_view text, size_t deepest, JsonVisitor visit, JsonAuthor author)
      : text_(text), deepest_(deepest), visit_(visit), by_person_(author == JsonAuthor::kPerson) {}

  const Status& status() const { return status_; }

  bool null() { return Leaf(JsonMark::kNull); }
  bool boolean(bool value) { return by_person_ ? Leaf(value) : Leaf(int64_t{value}); }
  bool number_integer(int64_t value) { return Leaf(value); }
  bool number_unsigned(uint64_t value) {
    return value <= kInt64Max ? Leaf(static_cast<int64_t>(value))
                              : number_float(static_cast<double>(value), std::to_string(value));
  }
  bool number_float(double value, const std::string& text) {
    if (!by_person_)
      return Note(Damaged("the number %s is not whole, or is absurdly large", Quoted(text)));
    const bool whole = value == std::trunc(value) && std::abs(value) < 0x1p53;
    return whole ? Leaf(static_cast<int64_t>(value)) : Leaf(value);
  }
  bool string(std::string& value) { return Leaf(std::move(value)); }
  bool binary(Json::binary_t&) { return false; }  // Text has none.
  bool start_object(size_t) { return Enter(JsonMark::kObject); }
  bool start_array(size_t) { return Enter(JsonMark::kArray); }
  bool end_object() { return Leave(); }
  bool end_array() { return Leave(); }
  bool key(std::string& key) {
    path_.back().key = std::move(key);
    return true;
  }
  bool parse_error(size_t position, const std::string&, const Json::exception&) {
    if (!by_person_) return Note(Damaged("it is not valid JSON at byte %d", position));
    // `position` counts the byte at fault, or the end of the text.
    const std::string_view before = text_.substr(0, position - 1);
    return Note(Damaged("it is not valid JSON in UTF-8: %s line %d, column %d",
                        position > text_.size() ? "it ends early, at" : "see",
                        std::ranges::count(before, '\n') + 1, before.size() - before.rfind('\n')));
  }

 private:
  bool Note(Status status) {
    status_ = std::move(status);
    return status_.ok();
  }

  bool Next() {
    if (!path_.empty()) ++path_.back().index;
    return true;
  }

  bool Leaf(JsonValue value) { return Note(visit_(path_, std::move(value))) && Next(); }

  bool Enter(JsonMark mark) {
    if (path_.size() == deepest_) return Note(Damaged("it nests more than %d deep", deepest_));
    if (!Note(visit_(path_, mark))) return false;
    path_.emplace_back();
    return true;
  }

  bool Leave() {
    path_.pop_back();
    return Next();
  }

  std::string_view text_;
  size_t deepest_;
  JsonVisitor visit_;
  bool by_person_;
  std::vector<JsonStep> path_;
  Status status_;
};

}  // namespace

Status VisitJson(std::string_view text, size_t deepest, JsonVisitor visit, JsonAuthor author) {
  JsonEvents events(text, deepest, visit, author);
  Json::sax_parse(text, &events);
  return events.status();
}

std::string DescribeJson(const JsonValue& value) {
  if (const auto* whole = std::get_if<int64_t>(&value)) return std::to_string(*whole);
  if (const auto* number = std::get_if<double>(&value)) return JsonNumber(*number);
  if (const auto* text = std::get_if<std::string>(&value)) return Quoted(*text);
  if (const auto* flag = std::get_if<bool>(&value)) return *flag ? "true" : "false";
  const JsonMark mark = std::get<JsonMark>(value);
  return mark == JsonMark::kNull ? "null" : mark == JsonMark::kArray ? "an array" : "an object";
}

std::string JsonNumber(double number) { return Json(number).dump(); }

StatusOr<std::string> JsonString(std::string_view text, std::string_view name) {
  try {
    return Json(text).dump();
  } catch (const Json::type_error&) {
    return Invalid("%s is %s, which is not UTF-8", std::string(name), Quoted(text));
  }
}

}  // namespace kvs
