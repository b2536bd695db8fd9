// Turns a fuzzer's bytes into arguments. Most are valid, so that calls get past their first check.
// Every pointer leads to as much memory as the arguments claim.
#pragma once

#include <deque>
#include <initializer_list>
#include <span>
#include <vector>

#include "fuzz/fuzz.h"

namespace kvsift::fuzz {

// On the CPU, unless KVSIFT_TEST_DEVICE chooses a GPU.
kvs_context* Context();

using Shape = std::vector<int64_t>;

inline constexpr kvs_dtype kF32{KVS_TYPE_FLOAT, 32, 1};
inline constexpr kvs_dtype kI32{KVS_TYPE_INT, 32, 1};
inline constexpr kvs_dtype kU8{KVS_TYPE_UINT, 8, 1};
inline constexpr kvs_dtype kFp8{KVS_TYPE_FLOAT8_E4M3FN, 8, 1};
inline constexpr kvs_dtype kBool{KVS_TYPE_BOOL, 8, 1};

class Choices {
 public:
  explicit Choices(std::span<const uint8_t> bytes) : bytes_(bytes) {}

  bool empty() const { return bytes_.empty(); }
  // Waits for the last call, and frees what it borrowed.
  void EndCall();

  // Past the input's end, each gives its plainest answer.
  int64_t Below(int64_t end);
  bool Rarely() { return Below(256) >= 248; }
  template <class T>
  T Pick(std::initializer_list<T> items) {
    return items.begin()[Below(std::ssize(items))];
  }

  // `usual`, or rarely something near it or extreme.
  int64_t Number(int64_t usual);
  // The same for the length of an array that has `usual` items: never more, unless it is absurd.
  int64_t Count(int64_t usual) { return Rarely() ? Pick<int64_t>({-1, 0, INT64_MAX}) : usual; }
  float Real(float usual);
  uint64_t Flags(uint64_t known) { return Rarely() ? ~uint64_t{0} : Below(256) & known; }
  const char* Format();
  const char* Text();

  template <class T>
  T* OrNull(T* pointer) {
    return Rarely() ? nullptr : pointer;
  }
  template <class T>
  T* Optional(T* pointer) {
    return Below(2) == 0 ? nullptr : pointer;
  }

  // Gives a struct its size, or rarely an older or a wrong one.
  template <class Struct>
  Struct* Sizing(Struct& given) {
    given.struct_size = Rarely() ? Pick<uint64_t>({0, 8, 13, 16, sizeof(Struct) - 8, ~uint64_t{0}})
                                 : sizeof(Struct);
    return OrNull(&given);
  }

  const kvs_tensor* Typed(Shape shape, kvs_dtype dtype, std::span<const int64_t> values = {});
  const kvs_tensor* Floats(Shape shape);
  // Filled with `values` over and over, each of which is rarely spoilt.
  const kvs_tensor* Integers(Shape shape, const std::vector<int64_t>& values = {});
  // Small ones, from -1 to `end` - 1.
  const kvs_tensor* Indices(Shape shape, int64_t end);
  // As long as asked, and never spoilt.
  const kvs_tensor* Workspace(int64_t bytes);
  // `count` + 1 of them, from 0 to `rows`.
  std::vector<int64_t> Offsets(int64_t count, int64_t rows);

 private:
  struct Held {
    Shape shape;
    Shape strides;
    std::vector<uint8_t> data;
    kvs_tensor view;
    Buffer on_gpu{};
  };

  void Fill(Held& held, std::span<const int64_t> values);
  static void Place(Held& held);
  void Spoil(Held& held);

  std::span<const uint8_t> bytes_;
  std::deque<Held> held_;
};

}  // namespace kvsift::fuzz
