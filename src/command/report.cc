#include "command/report.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

namespace kvs::command {
namespace {

using Grid = std::vector<std::vector<std::string>>;

std::string Dump(const Report& value, int indent = -1) {
  return value.dump(indent, ' ', true, Report::error_handler_t::replace);
}

std::string ScalarText(const Report& value) {
  if (value.is_number_float()) return absl::StrFormat("%#.3g", value.get<double>());
  const std::string text = Dump(value);
  if (!value.is_string()) return text;
  return absl::StrReplaceAll(text.substr(1, text.size() - 2), {{R"(\")", "\""}});
}

std::string CellText(const Report& value) {
  if (!value.is_array()) return ScalarText(value);
  std::vector<std::string> items;
  for (const Report& item : value) items.push_back(ScalarText(item));
  return absl::StrJoin(items, ", ");
}

std::string Heading(const std::string& key) { return absl::StrReplaceAll(key, {{"_", " "}}); }

std::string Aligned(const Grid& grid, const std::vector<bool>& numeric, const char* indent) {
  std::vector<int> widths(numeric.size());
  for (const auto& row : grid) {
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], static_cast<int>(row[column].size()));
  }
  std::string text;
  for (const auto& row : grid) {
    std::string line = indent;
    for (size_t column = 0; column < row.size(); ++column) {
      const int width = numeric[column] ? widths[column] : -widths[column];
      absl::StrAppendFormat(&line, "%*s  ", width, row[column]);
    }
    absl::StripTrailingAsciiWhitespace(&line);
    text += line + "\n";
  }
  return text;
}

// A row may leave out columns.
std::string TableText(const Report& rows) {
  Report columns;
  for (const Report& row : rows) columns.update(row);
  Grid grid(rows.size() + 1);
  std::vector<bool> numeric;
  for (const auto& [key, example] : columns.items()) {
    numeric.push_back(example.is_number());
    grid[0].push_back(Heading(key));
    for (size_t row = 0; row < rows.size(); ++row)
      grid[row + 1].push_back(rows[row].contains(key) ? CellText(rows[row][key]) : "");
  }
  return Aligned(grid, numeric, "  ");
}

std::string ObjectText(const Report& object) {
  Grid grid;
  for (const auto& [key, value] : object.items())
    grid.push_back({ScalarText(key), CellText(value)});
  return Aligned(grid, {false, false}, "  ");
}

}  // namespace

std::string AsJson(const Report& report) { return Dump(report, 2) + "\n"; }

std::string AsText(const Report& report) {
  Grid facts;
  std::string blocks;
  for (const auto& [key, value] : report.items()) {
    if (value.empty()) continue;
    if (value.is_object() || value.front().is_object()) {
      blocks += absl::StrFormat("\n%s:\n%s", Heading(key),
                                value.is_object() ? ObjectText(value) : TableText(value));
    } else {
      facts.push_back({Heading(key) + ":", CellText(value)});
    }
  }
  return Aligned(facts, {false, false}, "") + blocks;
}

}  // namespace kvs::command
