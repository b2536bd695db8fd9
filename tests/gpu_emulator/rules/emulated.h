// A fixture that runs lambdas as kernels.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <string>
#include <vector>

#include "gpu/primitives/kernel.h"
#include "gpu_emulator/device.h"
#include "gpu_emulator/pages.h"

namespace kvs::gpu {

#define EXPECT_DONE(call)                      \
  do {                                         \
    const DriverResult outcome = (call);       \
    EXPECT_TRUE(outcome.ok()) << outcome.text; \
  } while (false)

inline testing::AssertionResult Says(DriverResult result, DriverResult::Kind kind,
                                     const std::string& words) {
  if (result.kind == kind && std::string(result.text).find(words) != std::string::npos)
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << "kind " << result.kind << ": " << result.text;
}

inline testing::AssertionResult Faults(DriverResult result, const std::string& words) {
  return Says(result, DriverResult::kFault, words);
}

class Emulated : public testing::Test {
 protected:
  static constexpr int kWords = 1024;

  void SetUp() override {
    EXPECT_DONE(Open());
    words_ = Allocate<uint32_t>(kWords);
  }

  void TearDown() override {
    FreeAll();
    static_cast<void>(driver_->Synchronize(nullptr));
    for (const std::string& name : variables_) unsetenv(name.c_str());  // NOLINT(concurrency-*)
  }

  DriverResult Open(emulator::Layout layout = emulator::Layout::kMma) {
    return emulator::OpenDevice(layout, nullptr, 0, &driver_);
  }

  // It counts from the next Open.
  void Set(const std::string& name, const std::string& value) {
    variables_.push_back("KVSIFT_EMULATOR_" + name);
    setenv(variables_.back().c_str(), value.c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
  }

  template <class T>
  T* Allocate(int64_t count) {
    EXPECT_DONE(driver_->Allocate(count * sizeof(T), &allocated_.emplace_back()));
    return static_cast<T*>(allocated_.back());
  }

  void FreeAll() {
    for (void* data : std::exchange(allocated_, {})) driver_->Free(data);
  }

  template <class T>
  T* OnDevice(const std::vector<T>& values) {
    T* copy = Allocate<T>(std::ssize(values));
    EXPECT_DONE(driver_->Copy(copy, values.data(), values.size() * sizeof(T), nullptr));
    EXPECT_DONE(driver_->Synchronize(nullptr));
    return copy;
  }

  template <class T>
  std::vector<T> OnHost(const T* data, int64_t count, Driver::Stream stream = nullptr) {
    std::vector<T> copy(count);
    EXPECT_DONE(driver_->Copy(copy.data(), data, count * sizeof(T), stream));
    EXPECT_DONE(driver_->Synchronize(stream));
    return copy;
  }

  DriverResult ZeroWords(int64_t count) {
    static constexpr uint32_t kZeros[kWords] = {};
    return driver_->Copy(words_, kZeros, 4 * count, nullptr);
  }

  struct Shape {
    int threads = 64;
    int64_t shared_bytes = 1024;
    Grid grid = {};
    Driver::Stream stream = nullptr;
  };

  template <class Body>
  DriverResult Launch(const Shape& shape, const Body& body) {
    static Kernel kernel;
    void (*entry)(const void*) = [](const void* params) { (*static_cast<const Body*>(params))(); };
    kernel = {"trial", 0, shape.threads, 0, sizeof(Body), reinterpret_cast<void*>(entry), nullptr};
    return driver_->Launch(kernel, &body, shape.grid, shape.shared_bytes, shape.stream);
  }

  template <class Body>
  DriverResult Run(const Shape& shape, const Body& body) {
    const DriverResult launched = Launch(shape, body);
    return launched.ok() ? driver_->Synchronize(shape.stream) : launched;
  }

  Driver* driver_ = nullptr;
  uint32_t* words_ = nullptr;

 private:
  std::vector<void*> allocated_;
  std::vector<std::string> variables_;
};

}  // namespace kvs::gpu
