// The calls that differ between systems. Their definitions are in system/.
#ifndef KVSIFT_TESTS_SUPPORT_SYSTEM_H_
#define KVSIFT_TESTS_SUPPORT_SYSTEM_H_

#include <cstddef>
#include <cstdlib>
#include <string>

namespace kvsift::test {

// An empty value removes it. No other thread may be running.
void SetVariable(const std::string& name, const std::string& value);

// Sets a variable for as long as it lives.
class ScopedVariable {
 public:
  ScopedVariable(const std::string& name, const std::string& value) : name_(name) {
    if (const char* old = std::getenv(name.c_str())) old_ = old;  // NOLINT(concurrency-mt-unsafe)
    SetVariable(name, value);
  }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable() { SetVariable(name_, old_); }

 private:
  std::string name_;
  std::string old_;
};

// Zeros, which take memory only once they are touched.
void* MapZeros(size_t bytes);
void Unmap(void* zeros, size_t bytes);
// Whether some of their pages can be read and written, or else fault.
void SetAccessible(void* pages, size_t bytes, bool accessible);

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_SYSTEM_H_
