// How the cells of the last saved state were paged, if it interleaved its sequences. A restore
// that fills pages with the same tokens gets their codes back, where any other encodes them again.
#pragma once

#include <map>

#include "cell_map.h"

namespace kvs_ggml {

// Tokens are known by hashes of their keys.
class SavedLayout {
 public:
  void BeginSave();
  void Record(uint32_t hash, const CellMap& map, Place place);
  // Forgets a save whose pages came one after another, as a restore makes them anyway.
  void EndSave();

  void BeginRestore();
  // Places the erased cell if the restore has matched the save so far; otherwise returns none.
  Place Replay(uint32_t hash, CellMap& map, Cell cell);

 private:
  struct Token {
    uint32_t hash;
    int32_t page;
  };

  struct Source {
    Page::Age age;
    int32_t before;
    int tokens = 0;
    Place restored{};  // Its newest token in this restore.
  };

  std::vector<Token> tokens_;
  std::map<int32_t, Source> sources_;  // By their pages at the time.
  bool interleaved_ = false;
  size_t next_ = 0;
};

}  // namespace kvs_ggml
