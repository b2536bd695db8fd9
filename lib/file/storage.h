// Where a file's bytes are: on a disk, or in the caller's memory.
#pragma once

#include <cstring>
#include <optional>
#include <span>
#include <string>

#include "core/os/files.h"
#include "file/text.h"

namespace kvs {

inline std::string FileSubject(const char* path) { return "the file " + Quoted(path, 1000); }

class ByteSource {
 public:
  explicit ByteSource(std::span<const uint8_t> memory) : subject_("the buffer"), memory_(memory) {}

  static StatusOr<ByteSource> Open(const char* path) {
    StatusOr<os::InputFile> file = os::InputFile::Open(path);
    KVS_TRY(About(FileSubject(path), file.status()));
    ByteSource source({});
    source.subject_ = FileSubject(path);
    source.file_ = *std::move(file);
    return source;
  }

  // What messages call it.
  const std::string& subject() const { return subject_; }
  int64_t size() const { return file_ ? file_->size() : std::ssize(memory_); }

  // The range lies within it.
  Status Read(int64_t offset, std::span<uint8_t> to) const {
    if (file_) return file_->Read(offset, to);
    if (!to.empty()) std::memcpy(to.data(), memory_.data() + offset, to.size());
    return OkStatus();
  }

  void WillRead(int64_t offset, int64_t bytes) const {
    if (file_) file_->WillRead(offset, bytes);
  }

 private:
  std::string subject_;
  std::span<const uint8_t> memory_;
  std::optional<os::InputFile> file_;
};

template <class T>
std::span<uint8_t> BytesOf(std::span<T> values) {
  return {reinterpret_cast<uint8_t*>(values.data()), values.size_bytes()};
}

template <class T>
std::span<const uint8_t> BytesOf(std::span<const T> values) {
  return {reinterpret_cast<const uint8_t*>(values.data()), values.size_bytes()};
}

}  // namespace kvs
