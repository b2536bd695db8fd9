// One layer's K and V tensors, held in kvsift's pages. To llama.cpp they are still rows of f16.
// A sequence's first page and newest two stay in f16, and the others are sealed. When llama.cpp:
// - Removes tokens: the mask hides their slots. An idle sequence looks like an ended one, so a page
//   is freed only when its cells are overwritten or cleared.
// - Copies a sequence: a unified cache shares its pages. Between streams, their bytes are copied.
// - Shifts positions: the distance is recorded, and queries are turned to match.
// - Saves a state: the pages are decoded to f16.
// - Restores one: a page that gets the same tokens gets the same codes.
//
// A sealed key is encoded a second time, which adds to its error, in two cases. One is a restore
// that gives it other neighbours or follows a shift; further restores then add nothing. The other
// is packing, of pages that removals have left sparse or of the remnants of overwritten requests.
#pragma once

#include <unordered_set>

#include "page_store.h"
#include "plan.h"
#include "rope.h"
#include "saved_layout.h"

namespace kvs_ggml {

// If a write fails, its cells lose their contents, and attention that sees one of them fails too.
class Layer {
 public:
  Layer(kvs_context* context, Team& team, int index, const LayerShape& shape, Cell stream_cells,
        const LayerSettings& settings);

  const LayerShape& shape() const { return shape_; }
  const PageStore& store() const { return store_; }
  Cell stream_cells() const { return stream_cells_; }
  int64_t f16_bytes() const;

  // Takes a SET_ROWS node's rows. They are placed by the next call, which is usually the attention
  // whose mask tells their sequences.
  void Stage(Side side, const ggml_tensor& rows, const ggml_tensor& cells);
  void Attend(const ggml_tensor& node, Planner& planner);
  // Returns false, and shifts nothing, unless the RoPE node is a plain turn like earlier ones.
  bool Shift(const ggml_tensor& node);

  // For states. A cell that was never written reads as zeros. Writing its keys drops its values.
  void Read(Side side, Cell first, int64_t count, Half* rows);
  void Write(Side side, Cell first, int64_t count, const Half* rows);
  // Empties cells that should have been written. It cannot fail.
  void Lose(Cell first, int64_t count);
  // Writes every cell that has contents to its own row of a whole tensor.
  void ReadAll(Side side, Half* tensor);

  // Copies both sides when given the keys. Returns false for values that do not follow their keys.
  bool CopyStream(Side side, Cell from, Cell to);
  void Clear();

 private:
  struct Staged {
    std::vector<Cell> cells;
    std::vector<Half> rows;
  };

  // What the last call left unfinished. Any call of another kind ends it.
  struct Progress {
    Cell saved_keys = -1;                  // The last cell whose keys Read gave.
    Cell restored_keys = -1;               // The last cell whose keys Write placed.
    std::pair<Cell, Cell> copied{-1, -1};  // Streams whose values were copied with their keys.
  };

  // The place of `last`, which may be -1, if it can come before `cell` in a sequence.
  Place PlaceBefore(Cell cell, Cell last) const;

  void PlaceStaged(Planner* planner);
  void PlaceByMask(Staged& keys, Planner& planner);
  void PlaceByCell(Staged& keys);
  void PlaceKeys(Cell cell, Place after, Half* row);
  void RestoreKeys(Cell cell, Cell last, const Half* row);
  void WriteValues(Cell cell, const Half* row);
  void ReadCells(Side side, std::span<const Cell> cells, Half* rows);

  const Plan& Prepare(Planner& planner);
  void FillUnplaced(std::vector<Cell> cells);
  void Pack(std::span<const Cell> cells);
  Failure Unusable() const;

  kvs_context* context_;
  Team& team_;
  int index_;
  LayerShape shape_;
  Cell stream_cells_;
  double budget_;
  PageStore store_;
  kvs_precision precision_;
  CellMap map_{store_};
  Rope rope_;  // It has no frequencies until a K-shift.
  KeyTurner turner_{rope_, shape_};
  Staged staged_[kSides];
  Progress progress_;
  bool lost_ = false;  // Whether a write has failed since the last clear.
  // Hashes of the keys that have begun sequences, so that a restore knows an attention sink.
  std::unordered_set<uint32_t> first_keys_;
  SavedLayout saved_;
};

}  // namespace kvs_ggml
