// Profile files: each layer's shape, formats and read budget. kvsift/profile.h gives the format.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/status.h"

namespace kvs {

inline constexpr int kProfileVersion = 1;
inline constexpr size_t kMaxProfileModelBytes = 4096;

struct ProfileLayer {
  int64_t kv_heads = 0;
  int64_t key_dim = 0;
  int64_t value_dim = 0;
  std::string keys;
  std::string values;
  double budget_share = 0;
};

struct Profile {
  std::string model;
  std::vector<std::optional<ProfileLayer>> layers;  // Empty where a layer has no cache of its own.
};

StatusOr<Profile> LoadProfile(const char* path);
Status SaveProfile(const Profile& profile, const char* path);

}  // namespace kvs
