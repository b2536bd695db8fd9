// Reading files, and replacing them atomically. Errors say what failed; the caller adds the path.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "core/status.h"

namespace kvs::os {

// An open file: a descriptor, or on Windows a handle, of which only 32 bits count.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  bool valid() const { return number_ >= 0; }
  int get() const { return number_; }

 private:
  int number_;
};

// A regular file. It is read, not mapped, so that a fault of the disk is an error and not a signal.
class InputFile {
 public:
  static StatusOr<InputFile> Open(const char* path);

  int64_t size() const { return size_; }
  Status Read(int64_t offset, std::span<uint8_t> to) const;
  // Starts to fetch a range from the disk.
  void WillRead(int64_t offset, int64_t bytes) const;

 private:
  Descriptor file_;
  int64_t size_ = 0;
};

// A file that replaces its path atomically, once it is complete. Where the system allows, a process
// that is killed before then leaves nothing behind. A new file is private to its owner, and one
// that replaces another keeps that one's permissions.
class ReplacementFile {
 public:
  static StatusOr<std::unique_ptr<ReplacementFile>> Create(const char* path, int64_t bytes);

  ReplacementFile(const ReplacementFile&) = delete;
  ReplacementFile& operator=(const ReplacementFile&) = delete;
  virtual ~ReplacementFile() = default;

  virtual Status Write(int64_t offset, std::span<const uint8_t> from) = 0;
  virtual Status Commit() = 0;

 protected:
  ReplacementFile() = default;
};

}  // namespace kvs::os
