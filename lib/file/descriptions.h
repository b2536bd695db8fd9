// Turns sequences and key sets into manifests, and a file's records back into their shapes.
#pragma once

#include <memory>

#include "cache/sequence.h"
#include "file/manifest.h"
#include "index/key_set.h"

namespace kvs {

// The manifests point into the arguments. The caller adds the Labels.
Manifest DescribeSequence(const Sequence& sequence);
// Leaves out the pages before token `start`, and has their digests instead.
StatusOr<Manifest> DescribeSequenceFrom(const Sequence& sequence, int64_t start, Stream stream);
Manifest DescribeKeySet(const KeySet& keys, RowRange heads, int64_t layer);

// A layer's shape and formats, without its length.
Record ShapeRecord(const LayerSpec& spec);

// Owns the layers that a loaded manifest points into: a cache's or an index's. See OutlineCodec.
struct Outline {
  std::unique_ptr<LayerSet> layers;
  std::shared_ptr<KeySet> keys;
  int64_t layer = 0;             // An index's label.
  int64_t tokens = 0;            // The longest layer's.
  int64_t in_place = kInt64Max;  // See Sequence::TokensInPlace.
};

// Until a shift, a RoPE only describes the keys, so the file or the cache may leave it out.
Status CheckSameRope(const LayerSet& saved, int64_t in_place, const LayerSet& layers,
                     int64_t layer);

// Checks the manifest's records, and gives it its chains and codecs.
StatusOr<Outline> CompleteManifest(Manifest& manifest);

}  // namespace kvs
