// Stands in for Apple's header, on Linux.
#pragma once

#include <cstddef>

// NOLINTNEXTLINE(readability-identifier-naming)
int sysctlbyname(const char* name, void* value, size_t* size, void* new_value, size_t new_size);
