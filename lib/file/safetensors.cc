#include "file/safetensors.h"

#include <algorithm>
#include <tuple>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/arithmetic.h"
#include "core/numbers.h"

namespace kvs {
namespace {

constexpr int64_t kLengthBytes = sizeof(uint64_t);
constexpr int64_t kDataAlignment = 64;
constexpr size_t kMostHeaderItems = 1 << 16;
constexpr size_t kMostAxes = 8;
constexpr size_t kDeepestForeign = 128;  // As in safetensors.
constexpr const char* kMetadataKey = "__metadata__";

Status AddMetadata(std::span<const JsonStep> path, JsonValue value, Metadata& metadata) {
  const JsonMark* mark = std::get_if<JsonMark>(&value);
  if (path.size() == 1 && mark != nullptr && *mark != JsonMark::kArray) return OkStatus();
  std::string* text = std::get_if<std::string>(&value);
  if (path.size() != 2 || text == nullptr) return Damaged("its metadata is not all text");
  if (metadata.emplace(path[1].key, std::move(*text)).second) return OkStatus();
  return Damaged("its metadata has %s twice", Quoted(path[1].key));
}

Status AddTensorField(std::span<const JsonStep> path, JsonValue value,
                      std::vector<TensorEntry>& tensors) {
  if (path.size() == 1 && value == JsonValue(JsonMark::kObject)) {
    tensors.push_back({path[0].key, {}, {}, -1, -1});
    return OkStatus();
  }
  if (path.size() == 2 && value == JsonValue(JsonMark::kArray)) return OkStatus();
  const int64_t* number = std::get_if<int64_t>(&value);
  const bool size = path.size() == 3 && number != nullptr && *number >= 0;
  if (path.size() == 2 && path[1].key == "dtype" && std::holds_alternative<std::string>(value)) {
    tensors.back().dtype = std::get<std::string>(std::move(value));
  } else if (size && path[1].key == "shape" && tensors.back().shape.size() < kMostAxes) {
    tensors.back().shape.push_back(*number);
  } else if (size && path[1].key == "data_offsets" && path[2].index < 2) {
    (path[2].index == 0 ? tensors.back().begin : tensors.back().end) = *number;
  } else {
    return Damaged("%s is not described as a tensor", Quoted(path[0].key));
  }
  return OkStatus();
}

bool IsUnknownField(std::span<const JsonStep> path) {
  return path.size() > 1 && path[1].key != "dtype" && path[1].key != "shape" &&
         path[1].key != "data_offsets";
}

// Names the other kinds of file that tensors are often kept in.
Status NotSafetensors(std::string_view start) {
  constexpr std::pair<std::string_view, const char*> kKinds[] = {
      {"PK\x03\x04", "a zip archive, such as NumPy's .npz or what torch.save writes"},
      {"\x93NUMPY", "NumPy's .npy"},
      {"\x80\x02\x8a", "a pickle"},
      {"\x80\x04\x95", "a pickle"},
      {"\x80\x05\x95", "a pickle"},
      {"\x89HDF", "HDF5"},
      {"GGUF", "GGUF"},
      {"\x1f\x8b\x08", "compressed with gzip"},
      {"version h", "a Git LFS pointer"}};
  for (const auto& [magic, kind] : kKinds) {
    if (start.starts_with(magic))
      return Damaged("it is not a safetensors file, but %s: it begins with %s", kind,
                     Quoted(start));
  }
  return Damaged("it is damaged or not a safetensors file: it begins with %s", Quoted(start));
}

}  // namespace

Status CheckPlaces(const std::vector<TensorEntry>& tensors, int64_t data_bytes) {
  int64_t end = 0;
  for (const TensorEntry& tensor : tensors) {
    if (tensor.begin != end || tensor.end < tensor.begin) {
      return Damaged("its header is damaged: tensor %s lies at [%d, %d), but must begin at %d",
                     Quoted(tensor.name), tensor.begin, tensor.end, end);
    }
    end = tensor.end;
  }
  if (end == data_bytes) return OkStatus();
  return Damaged("%s: its header claims %d bytes of tensors, and there are %d",
                 end > data_bytes ? "it is cut short, or claims absurd sizes" : "it is too long",
                 end, data_bytes);
}

StatusOr<std::string> EncodeHeader(const Header& header) {
  std::string bytes = absl::StrCat(std::string(kLengthBytes, '\0'), "{\"", kMetadataKey, "\":{");
  const char* comma = "";
  for (const auto& [key, value] : header.metadata) {
    KVS_ASSIGN(const std::string key_text, JsonString(key, "a metadata key"));
    KVS_ASSIGN(const std::string value_text, JsonString(value, "metadata " + Quoted(key)));
    absl::StrAppend(&bytes, std::exchange(comma, ","), key_text, ":", value_text);
  }
  bytes += '}';
  for (const TensorEntry& tensor : header.tensors) {
    KVS_ASSIGN(const std::string name, JsonString(tensor.name, "a tensor's name"));
    bytes += Formatted(R"(,%s:{"dtype":"%s","shape":[%s],"data_offsets":[%d,%d]})", name,
                       tensor.dtype, absl::StrJoin(tensor.shape, ","), tensor.begin, tensor.end);
  }
  bytes += '}';
  bytes.resize(RoundUp(std::ssize(bytes), kDataAlignment), ' ');
  const int64_t length = std::ssize(bytes) - kLengthBytes;
  KVS_TRY(CheckRange("the size of the header", length, 0, kMaxHeaderBytes));
  StoreUnaligned(length, bytes.data());
  return bytes;
}

StatusOr<std::string> ReadHeaderBytes(const ByteSource& source) {
  uint8_t start[kLengthBytes + 1];
  if (source.size() < std::ssize(start))
    return Damaged("it is %s", source.size() == 0 ? "empty" : "cut short within its header");
  KVS_TRY(source.Read(0, start));
  const auto length = LoadUnaligned<uint64_t>(start);
  const uint8_t first = start[kLengthBytes];
  if (first != '{' && (!absl::ascii_isspace(first) || length > kMaxHeaderBytes))
    return NotSafetensors({reinterpret_cast<const char*>(start), sizeof(start)});
  if (length > kMaxHeaderBytes) {
    return Damaged("it is damaged: it claims an absurd header of %d bytes, and the limit is %d",
                   length, kMaxHeaderBytes);
  }
  if (static_cast<int64_t>(length) > source.size() - kLengthBytes) {
    return Damaged("it is cut short: it claims a header of %d bytes, and has %d in all", length,
                   source.size());
  }
  std::string bytes(kLengthBytes + length, '\0');
  KVS_TRY(source.Read(0, BytesOf(std::span(bytes))));
  return bytes;
}

StatusOr<Header> ParseHeader(const std::string& bytes, int64_t file_bytes, JsonAuthor author) {
  const bool foreign = author != JsonAuthor::kLibrary;
  Header header;
  const auto add = [&](std::span<const JsonStep> path, JsonValue value) {
    if (path.empty())
      return value == JsonValue(JsonMark::kObject) ? OkStatus() : Damaged("it is not an object");
    if (header.metadata.size() + header.tensors.size() > kMostHeaderItems)
      return Damaged("it has more than %d items", kMostHeaderItems);
    if (path[0].key == kMetadataKey) return AddMetadata(path, std::move(value), header.metadata);
    if (foreign && IsUnknownField(path)) return OkStatus();
    return AddTensorField(path, std::move(value), header.tensors);
  };
  KVS_TRY(About("its header is damaged", VisitJson(std::string_view(bytes).substr(kLengthBytes),
                                                   foreign ? kDeepestForeign : 3, add, author)));
  std::sort(header.tensors.begin(), header.tensors.end(), [](const auto& a, const auto& b) {
    return std::tie(a.begin, a.end) < std::tie(b.begin, b.end);
  });
  KVS_TRY(CheckPlaces(header.tensors, file_bytes - std::ssize(bytes)));
  return header;
}

std::string TypeAndShape(const TensorEntry& tensor) {
  return absl::StrCat(absl::CHexEscape(tensor.dtype.substr(0, 20)), " [",
                      absl::StrJoin(tensor.shape, ", "), "]");
}

}  // namespace kvs
