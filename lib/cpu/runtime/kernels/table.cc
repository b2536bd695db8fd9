#include "cpu/runtime/kernels/functions.h"

namespace kvs::cpu::KVS_ISA {

// Twice the width does not halve the time, since loads and scalar work stay.
constexpr double kLaneSpeed = kLanes == 16 ? 1.5 : kLanes == 8 ? 1 : 0.55;
constexpr double kDotSpeed = KVS_HAS_BYTE_DOT ? 1.25 : 1;
constexpr double kPermuteSpeed = KVS_HAS_BYTE_PERMUTE ? 1.15 : 1;
constexpr double kIntegerSpeed = kLaneSpeed * kDotSpeed * kPermuteSpeed;

extern const Kernels kKernels;
const Kernels kKernels{
    .speeds = {kLaneSpeed, kIntegerSpeed},
    .widen = Widen,
    .narrow = Narrow,
    .within = Within,
    .rotate = Rotate,
    .encode = Encode,
    .load_query = LoadQuery,
    .rotate_queries = RotateQueries,
    .code_queries = CodeQueries,
    .attend = Attend,
    .attend_fused = AttendFused,
    .attend_in_bytes = AttendInBytes,
    .adjust_logits = AdjustLogits,
    .score = Score,
    .scan_nibbles = ScanNibbles,
    .weigh_span = WeighSpan,
    .sum_weights = SumWeights,
    .tally = TallyWeights,
    .join_queries = JoinQueries,
    .walk = Walk,
    .fold_maxima = FoldMaxima,
    .find_at_least = FindAtLeast,
    .add_products = AddProducts,
    .expand_entry = ExpandEntry,
    .pool_rows = PoolRows,
    .code_head = CodeHead,
    .score_entries = ScoreEntries,
    .attend_in_words = AttendInWords,
};

}  // namespace kvs::cpu::KVS_ISA
