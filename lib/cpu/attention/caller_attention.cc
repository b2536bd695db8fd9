#include "cpu/attention/caller_attention.h"

#include "absl/container/inlined_vector.h"
#include "cpu/attention/attention.h"
#include "cpu/attention/caller_batch.h"
#include "cpu/sparse/sparse.h"

namespace kvs::cpu {

Status AttendCallerKeys(Machine machine, AttentionArgs args, const CallerBatch& batch,
                        const SparseArgs* sparse) {
  absl::InlinedVector<AttentionRequest, 4> requests(batch.count);
  KVS_TRY(ReadBatch(batch, requests, args));
  if (sparse == nullptr) {
    Attend(machine, args);
    return OkStatus();
  }
  absl::InlinedVector<SparseRequest, 4> draws(batch.count);
  for (const AttentionRequest& request : requests) {
    KVS_ASSIGN(draws[request.index],
               sparse->Plan(request, args.mask, LongestSealedRun(args, request)));
  }
  SparseArgs planned = *sparse;
  planned.requests = draws;
  AttendSparse(machine, args, planned);
  return OkStatus();
}

}  // namespace kvs::cpu
