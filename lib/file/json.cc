#include "file/json.h"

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
  JsonEvents(size_t deepest, JsonVisitor visit) : deepest_(deepest), visit_(visit) {}

  const Status& status() const { return status_; }

  bool null() { return Leaf(JsonMark::kNull); }
  bool boolean(bool value) { return Leaf(int64_t{value}); }
  bool number_integer(int64_t value) { return Leaf(value); }
  bool number_unsigned(uint64_t value) {
    return value <= kInt64Max ? Leaf(static_cast<int64_t>(value))
                              : number_float(0, std::to_string(value));
  }
  bool number_float(double, const std::string& text) {
    return Note(Damaged("the number %s is not whole, or is absurdly large", Quoted(text)));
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
    return Note(Damaged("it is not valid JSON at byte %d", position));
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

  size_t deepest_;
  JsonVisitor visit_;
  std::vector<JsonStep> path_;
  Status status_;
};

}  // namespace

Status VisitJson(std::string_view text, size_t deepest, JsonVisitor visit) {
  JsonEvents events(deepest, visit);
  Json::sax_parse(text, &events);
  return events.status();
}

StatusOr<std::string> JsonString(std::string_view text, std::string_view name) {
  try {
    return Json(text).dump();
  } catch (const Json::type_error&) {
    return Invalid("%s is %s, which is not UTF-8", std::string(name), Quoted(text));
  }
}

}  // namespace kvs
