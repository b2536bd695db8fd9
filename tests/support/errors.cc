#include "support/errors.h"

#include <stdexcept>

namespace kvsift::test {
namespace {

bool HasAny(const std::string& message, std::string_view choices) {
  while (true) {
    const size_t bar = choices.find('|');
    if (message.find(choices.substr(0, bar)) != std::string::npos) return true;
    if (bar == std::string_view::npos) return false;
    choices.remove_prefix(bar + 1);
  }
}

}  // namespace

std::string TakeMessage(kvs_error* error) {
  std::string message = kvs_error_message(error);
  kvs_error_destroy(error);
  return message;
}

void Must(kvs_error* error) {
  if (error != nullptr) throw std::runtime_error(TakeMessage(error));
}

int32_t CodeOf(kvs_error* error) {
  const int32_t code = kvs_error_code(error);
  kvs_error_destroy(error);
  return code;
}

testing::AssertionResult Succeeds(kvs_error* error) {
  if (error == nullptr) return testing::AssertionSuccess();
  return testing::AssertionFailure() << TakeMessage(error);
}

testing::AssertionResult Fails(kvs_error* error, int32_t code,
                               std::initializer_list<std::string_view> words) {
  if (error == nullptr) return testing::AssertionFailure() << "the call succeeded";
  const int32_t actual = kvs_error_code(error);
  const std::string message = TakeMessage(error);
  if (actual != code) {
    return testing::AssertionFailure() << "code " << actual << ", not " << code << ": " << message;
  }
  for (const std::string_view word : words) {
    if (!HasAny(message, word)) {
      return testing::AssertionFailure() << "no \"" << word << "\" in: " << message;
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace kvsift::test
