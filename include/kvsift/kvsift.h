/**
 * @file
 * @brief All of kvsift: attention over paged, compressed KV caches.
 */
#ifndef KVSIFT_KVSIFT_H_
#define KVSIFT_KVSIFT_H_

#include "kvsift/attend_options.h"
#include "kvsift/attention.h"
#include "kvsift/base.h"
#include "kvsift/cache.h"
#include "kvsift/codec.h"
#include "kvsift/context.h"
#include "kvsift/device.h"
#include "kvsift/entries.h"
#include "kvsift/error.h"
#include "kvsift/file.h"
#include "kvsift/index.h"
#include "kvsift/indexer.h"
#include "kvsift/keys.h"
#include "kvsift/latent.h"
#include "kvsift/linear.h"
#include "kvsift/merge.h"
#include "kvsift/pages.h"
#include "kvsift/plan.h"
#include "kvsift/prefix.h"
#include "kvsift/profile.h"
#include "kvsift/sequence.h"
#include "kvsift/sparse.h"
#include "kvsift/step.h"
#include "kvsift/tensor.h"
#include "kvsift/top_k.h"

#endif /* KVSIFT_KVSIFT_H_ */
