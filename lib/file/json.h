// The little JSON that files need. It builds no tree, so its memory is bounded whatever the text.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "absl/functional/function_ref.h"
#include "core/status.h"

namespace kvs {

// A step from an object or array to a member.
struct JsonStep {
  std::string key;    // Empty in an array.
  int64_t index = 0;  // Counts an object's members too.
};

// The start of an object or an array, or a null.
enum class JsonMark : uint8_t { kObject, kArray, kNull };

// In the library's text, numbers must be whole and fit, and a Boolean is 0 or 1. A person's may
// also give a double, for a number that is not whole, and a bool; and its errors name a line.
enum class JsonAuthor : uint8_t { kLibrary, kPerson };

using JsonValue = std::variant<JsonMark, int64_t, std::string, double, bool>;
using JsonVisitor = absl::FunctionRef<Status(std::span<const JsonStep> path, JsonValue value)>;

// Visits each value in order, until `visit` fails. Bad text gives a DataLossError.
Status VisitJson(std::string_view text, size_t deepest, JsonVisitor visit,
                 JsonAuthor author = JsonAuthor::kLibrary);

// For messages.
std::string DescribeJson(const JsonValue& value);

// `name` is for the error if `text` is not UTF-8.
StatusOr<std::string> JsonString(std::string_view text, std::string_view name);
// The shortest text that reads back as `number`, which is finite.
std::string JsonNumber(double number);

}  // namespace kvs
