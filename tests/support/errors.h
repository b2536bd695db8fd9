// Ways to consume a kvs_error. Each frees it.
#ifndef KVSIFT_TESTS_SUPPORT_ERRORS_H_
#define KVSIFT_TESTS_SUPPORT_ERRORS_H_

#include <gtest/gtest.h>

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include "kvsift/error.h"

namespace kvsift::test {

// Throws the message of any error, which fails the running test.
void Must(kvs_error* error);

int32_t CodeOf(kvs_error* error);
std::string TakeMessage(kvs_error* error);

testing::AssertionResult Succeeds(kvs_error* error);

// The error has this code, and its message has each of `words`. "a|b" accepts either.
testing::AssertionResult Fails(kvs_error* error, int32_t code,
                               std::initializer_list<std::string_view> words);

inline testing::AssertionResult Invalid(kvs_error* error,
                                        std::initializer_list<std::string_view> words) {
  return Fails(error, KVS_INVALID_ARGUMENT, words);
}

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_ERRORS_H_
