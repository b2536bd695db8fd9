package kvsift_test

import (
	"math"
	"testing"

	. "kvsift"
)

func TestATransformNormsAndTurns(t *testing.T) {
	vector, output := NewTensor([]float32{2, 2, 2, 2}, 1, 1, 4), floats(1, 1, 4)
	rope := &Transform{Norm: true, Frequencies: list[float32](math.Pi / 2)}
	ok(newContext().Transform(vector, list[int32](1), rope, output.Tensor))
	near(t, output.data, []float32{1, 1, -1, 1}, 1e-5)
	ok(newContext().Transform(vector, none, &Transform{Hadamard: true}, output.Tensor))
	near(t, output.data, []float32{4, 0, 0, 0}, 1e-5)
}

func TestACacheAndTheCallersPagesAgree(t *testing.T) {
	context := newContext()
	layers := []Layer{
		{KVHeads: 1, KeyDim: dim, Keys: "f32", Ratio: 1, Window: 8},
		{KVHeads: 1, KeyDim: dim, Keys: "f32", Ratio: 4},
	}
	batch := must(must(context.NewCache(layers, CacheOptions{MaxTokens: 1024})).NewSequence()).Batch()
	tokens := CompressorRows{noise(1, 40, 2*dim).Tensor, noise(2, 40, 2*dim).Tensor, noise(3, 4, 2*dim).Tensor}
	latents, norm := noise(4, 1, 40, dim), &Transform{Norm: true}
	ok(batch.Compress(1, tokens, norm))
	ok(batch.Append(0, NewTensor(latents.data[:39*dim], 39, 1, dim), none))

	pages, table := floats(1, 10, dim), ints(1, 1).Tensor
	entries := &EntryPages{Pages: pages.Tensor, PageTable: table}
	open := OpenWindows{Ratio: 4, State: floats(1, 8, 4*dim).Tensor, Lengths: list[int32](0)}
	ok(context.Compress(tokens, none, norm, open, entries))

	q := noise(5, 1, 1, dim)
	rows := IndexerRows{Queries: q.Tensor, Weights: NewTensor([]float32{1}, 1, 1)}
	placed := rows
	placed.Base, placed.Cutoff = list[int32](9), list[int32](10)
	cached, own, expected := floats(1, 20), floats(1, 20), make([]float32, 9)
	ok(batch.IndexerScores(1, rows, cached.Tensor))
	ok(context.IndexerScores(placed, none, entries, own.Tensor))
	for entry := range expected {
		expected[entry] = float32(max(0, dot(q.data, pages.data[entry*dim:])))
	}
	near(t, own.data[:9], expected, 1e-5)
	equal(t, cached.data, own.data)

	chosen, also := ints(1, 3), ints(1, 3)
	ok(batch.IndexerTopK(1, rows, chosen.Tensor, none))
	ok(context.IndexerTopK(placed, none, entries, also.Tensor, none))
	equal(t, chosen.data, also.data)

	options := &LatentOptions{Indices: chosen.Tensor}
	cached, own = floats(1, 1, dim), floats(1, 1, dim)
	ok(batch.AttendLatent(0, 1, q.Tensor, NewTensor(latents.data[39*dim:], 1, dim), options, cached.Tensor))
	window := &EntryPages{Pages: latents.Tensor, PageTable: table}
	keys := LatentKeys{Latents: window, Window: 8, Positions: list[int32](39), Entries: entries}
	ok(context.AttentionLatent(q.Tensor, none, keys, options, own.Tensor))
	all, seen := append(latents.data, pages.data...), span(32, 40)
	for _, entry := range chosen.data {
		seen = append(seen, 40+int(entry))
	}
	near(t, cached.data, reference(q.data, all, all, seen), 1e-5)
	near(t, own.data, cached.data, 1e-5)
}

func TestAStepGivesWhatABatchGives(t *testing.T) {
	context := newContext()
	layers := []Layer{{KVHeads: 1, KeyDim: dim, Keys: "f32", Ratio: 1}, {KVHeads: 1, KeyDim: dim, Keys: "f32", Ratio: 4}}
	cache := must(context.NewCache(layers, CacheOptions{MaxTokens: 1024}))
	batch := Batch{Sequences: []*Sequence{must(cache.NewSequence())}, Offsets: []int{0, 9}}
	raw, q := noise(1, 9, 2*dim).Tensor, noise(2, 9, 1, dim).Tensor
	rows := IndexerRows{Queries: q, Weights: noise(3, 9, 1).Tensor}
	scores, best, output := floats(9, 4), ints(9, 2), floats(9, 1, dim)
	step := must(cache.NewStep(StepOptions{MaxBatch: 1, MaxQueries: 9, MaxKeys: 9}))
	ok(step.Run(batch, must(context.NewStream()), func() error {
		ok(step.Append(0, q, none))
		ok(step.Compress(1, CompressorRows{Values: raw, Gates: raw}, nil))
		ok(step.IndexerScores(1, rows, scores.Tensor))
		ok(step.IndexerTopK(1, rows, best.Tensor, none))
		return step.AttendLatent(0, 1, q, nil, output.Tensor)
	}))
	plainScores, plainBest, plainOutput := floats(9, 4), ints(9, 2), floats(9, 1, dim)
	ok(batch.IndexerScores(1, rows, plainScores.Tensor))
	ok(batch.IndexerTopK(1, rows, plainBest.Tensor, none))
	ok(batch.AttendLatent(0, 1, q, none, nil, plainOutput.Tensor))
	equal(t, scores.data, plainScores.data)
	equal(t, best.data, plainBest.data)
	equal(t, output.data, plainOutput.data)
}
