// What the POSIX code needs from each system, which linux/ and macos/ do in their own ways.
// A function that returns an int gives 0, or else -1 and sets errno.
#pragma once

#include <cerrno>
#include <cstdint>

#include "core/os/files.h"

namespace kvs::os {

// Repeats a call that a signal interrupts.
template <class Call>
auto Uninterrupted(Call call) {
  for (;;) {
    if (const auto result = call(); result >= 0 || errno != EINTR) return result;
  }
}

// The bytes beyond which the process's container is throttled or killed, or kInt64Max.
int64_t ContainerMemoryBytes();

// Whether the process was a child of fork() already when this library was loaded.
bool ForkedBeforeLoad();

// The export that the loader would prefer to that of a library's own dependencies, or null.
void* PreemptingSymbol(const char* name);

// Takes the memory from whole pages, which stay mapped and then hold anything.
void DiscardPages(uint8_t* pages, int64_t bytes);

// Whether an access control list has turned the group's permission bits into its mask.
bool GroupBitsAreMask(const char* path);

// A private file in `folder` that has no name until NameFile(). Invalid where there are none.
Descriptor OpenUnnamedFile(int folder);
int NameFile(int file, int folder, const char* name);

// Takes room on the disk for an empty file.
int Preallocate(int file, int64_t bytes);

// Starts to write a range to the disk, and does not wait.
void StartWriteback(int file, int64_t offset, int64_t bytes);

// Returns once a file or folder would outlast a power cut.
int FlushToDisk(int descriptor);

}  // namespace kvs::os
