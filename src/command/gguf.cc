#include "command/gguf.h"

#include <filesystem>
#include <fstream>
#include <iterator>

#include "core/os/paths.h"

namespace kvs::command {
namespace {

constexpr uint32_t kGgufMagic = 0x46554747;
constexpr uint32_t kGgufUint32 = 4, kGgufInt32 = 5, kGgufString = 8, kGgufArray = 9;
// The bytes of a value, by its type; 0 for strings and arrays.
constexpr int kGgufSizes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
constexpr uint64_t kLongestGgufKey = 65535;

template <class Number>
Number ReadNumber(std::istream& file) {
  Number number = 0;
  file.read(reinterpret_cast<char*>(&number), sizeof(number));
  return number;
}

void SkipValue(std::istream& file, uint32_t type) {
  uint64_t count = 1;
  if (type == kGgufArray) {
    type = ReadNumber<uint32_t>(file);
    count = ReadNumber<uint64_t>(file);
  }
  if (type >= std::size(kGgufSizes) || type == kGgufArray) file.setstate(std::ios::failbit);
  for (; count > 0 && file.good(); --count)
    file.ignore(type == kGgufString ? ReadNumber<int64_t>(file) : kGgufSizes[type]);
}

}  // namespace

std::optional<int64_t> ReadLayerCount(const std::string& path) {
  if (std::error_code error; !std::filesystem::is_regular_file(os::PathOf(path), error)) return {};
  std::ifstream file(os::PathOf(path), std::ios::binary);
  if (ReadNumber<uint32_t>(file) != kGgufMagic) return {};
  file.ignore(sizeof(uint32_t) + sizeof(uint64_t));  // The version and the count of tensors.
  for (auto pairs = ReadNumber<uint64_t>(file); pairs > 0 && file.good(); --pairs) {
    const auto length = ReadNumber<uint64_t>(file);
    if (length > kLongestGgufKey) return {};
    std::string key(length, '\0');
    file.read(key.data(), length);
    const auto type = ReadNumber<uint32_t>(file);
    // The model's own is ARCHITECTURE.block_count; a part's has a longer name.
    const bool wanted = key.ends_with(".block_count") && key.find('.') == key.rfind('.');
    if (wanted && (type == kGgufUint32 || type == kGgufInt32)) return ReadNumber<uint32_t>(file);
    SkipValue(file, type);
  }
  return {};
}

}  // namespace kvs::command
