package kvsift_test

import (
	"testing"

	. "kvsift"
)

func TestACodecRoundTrips(t *testing.T) {
	codec := must(newContext().NewCodec("fib4", dim, nil))
	equal(t, must(codec.Info()), CodecInfo{Dim: dim, RecordBytes: 34, BlockSize: 2, Codewords: 256})
	equal(t, len(must(codec.Codebook())), 512)
	equal(t, must(must(newContext().NewCodec("f16", dim, nil)).Codebook()), nil)
	vectors, records, back, rotated := noise(1, 8, dim), zeros[byte](8, 34), floats(8, dim), floats(8, dim)
	ok(codec.Encode(vectors.Tensor, records.Tensor))
	ok(codec.Decode(records.Tensor, back.Tensor))
	near(t, back.data, vectors.data, 0.12)
	ok(codec.Rotate(vectors.Tensor, rotated.Tensor))
	ok(codec.Unrotate(rotated.Tensor, back.Tensor))
	equal(t, rotated.data[0] == vectors.data[0], false)
	near(t, back.data, vectors.data, 1e-5)
}

func TestASearchFindsAKeyAndItsValue(t *testing.T) {
	keys, values := noise(1, 200, 2, dim), noise(2, 200, 2, 8)
	index := must(newContext().NewIndex(keys.Tensor, values.Tensor, &IndexOptions{Format: "fib4", Layer: 7}))
	head := must(index.SelectHead(1))
	info := must(head.Info())
	equal(t, []int{info.Tokens, info.Heads, info.FirstHead, info.Layer}, []int{200, 1, 1, 7})
	query := must(head.Prepare(NewTensor(keys.data[85*dim:86*dim], 1, 1, dim), ScoringGram))
	found, best, chosen, scores := zeros[int64](1, 1, 2), floats(1, 1, 2), floats(1, 1, 2, 8), floats(1, 1, 200)
	ok(head.Search(query, []int{1}, found.Tensor, best.Tensor, chosen.Tensor))
	ok(head.Scores(query, scores.Tensor))
	equal(t, found.data, []int64{42, -1})
	equal(t, best.data[0], scores.data[42])
	equal(t, chosen.data[:8], values.data[85*8:86*8])
	fails(t, head.Search(query, []int{}, found.Tensor, none, none), InvalidArgument, "headK has 0")
}

func TestAnEntryDecodesWithTheIndexsCodec(t *testing.T) {
	keys := noise(1, 100, 1, dim)
	index := must(newContext().NewIndex(keys.Tensor, none, &IndexOptions{Format: "fib4", NoCentring: true}))
	codec := must(index.Codec())
	codebook := must(codec.Codebook())
	codes, scale, mean := ints(1, 1, dim/2), floats(1, 1), noise(1, 1, 1, dim)
	ok(index.Read(5, codes.Tensor, scale.Tensor, mean.Tensor))
	equal(t, mean.data, make([]float32, dim))
	rotated, key := floats(1, dim), floats(1, dim)
	for i := range dim {
		rotated.data[i] = scale.data[0] * codebook[2*int(codes.data[i/2])+i%2]
	}
	ok(codec.Unrotate(rotated.Tensor, key.Tensor))
	near(t, key.data, keys.data[5*dim:6*dim], 0.15)

	gram, row := floats(256, 256), make([]float32, 256)
	ok(index.Gram(gram.Tensor))
	for i := range row {
		row[i] = float32(dot(codebook[:2], codebook[2*i:]))
	}
	near(t, gram.data[:256], row, 1e-5)
}
