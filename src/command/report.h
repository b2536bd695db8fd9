// What a command prints. Text and JSON come from one report, and both are printable ASCII.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace kvs::command {

// An object. Its members are scalars, arrays of scalars, flat objects, or arrays of those, which
// are tables.
using Report = nlohmann::ordered_json;

std::string AsJson(const Report& report);
std::string AsText(const Report& report);

}  // namespace kvs::command
