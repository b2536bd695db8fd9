// The plug-in's calls to the operating system. It is built apart from the library, with nothing but
// a compiler, so it cannot use the library's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace kvs_ggml::os {

// In UTF-8. Empty if it is not set.
std::string Environment(const char* name);

size_t PageBytes();

// Below, every range is of whole pages.

// Addresses, which must be committed before they are touched. Null if the system refuses.
uint8_t* Reserve(size_t bytes);
// Grows a reservation without copying it, and may move it. Null if the system cannot.
uint8_t* Extend(uint8_t* data, size_t bytes, size_t new_bytes);
void Unreserve(uint8_t* data, size_t bytes);

// Pages that were not committed then read as zeros. None is resident until it is written.
bool Commit(uint8_t* data, size_t bytes);
// Gives back the memory, and Windows' charge for it against the commit limit.
void Decommit(uint8_t* data, size_t bytes);

// These leave the pages committed. Discarded ones take no memory, and hold anything.
void Discard(uint8_t* data, size_t bytes);
void Zero(uint8_t* data, size_t bytes);
void AvoidHugePages(uint8_t* data, size_t bytes);

}  // namespace kvs_ggml::os
