package kvsift_test

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"

	. "kvsift"
)

func fixtureResults(numbers []float32) map[string]any {
	noise := func(start int, shape ...int) Tensor { return NewTensor(numbers[start:][:elements(shape)], shape...) }
	context, found := newContext(), map[string]any{}
	floatsFor := func(name string, shape ...int) Tensor {
		result := floats(shape...)
		found[name] = result.data
		return result.Tensor
	}

	records := zeros[byte](16, 34)
	codec := must(context.NewCodec("fib4", dim, &CodecOptions{Seed: 3, ScaleRule: ScaleUnbiased}))
	ok(codec.Encode(noise(0, 16, dim), records.Tensor))
	found["records"] = records.data

	layers := []Layer{{KVHeads: 2, KeyDim: dim, Values: "fib3", Index: "fib1"}}
	sequence := must(must(context.NewCache(layers, CacheOptions{MaxTokens: 1024, Seed: 5})).NewSequence())
	ok(sequence.Append(0, noise(0, 700, 2, dim), noise(9001, 700, 2, dim)))
	step := AttendRows{noise(11, 3, 4, dim), noise(13, 3, 2, dim), noise(17, 3, 2, dim)}
	options := &AttendOptions{Scale: 0.25, Softcap: 5, Sinks: noise(7, 4), LSE: floatsFor("dense_lse", 3, 4)}
	ok(sequence.Attend(0, step, options, floatsFor("dense", 3, 4, dim)))
	sparse := &SparseOptions{BudgetTokens: 100, Seed: 9, Always: true}
	ok(sequence.AttendSparse(0, AttendRows{Queries: noise(19, 1, 4, dim)}, nil, sparse, floatsFor("sparse", 1, 4, dim)))
	labels := &SaveOptions{Model: "model", Metadata: map[string]string{"user": "fixture"}, TokenIDs: []int32{4, 5, 6}}
	found["sequence"] = must(sequence.Bytes(labels))

	index, best := must(context.NewIndex(noise(0, 500, 2, dim), none, nil)), ints(2, 10)
	query := must(index.Prepare(noise(23, 1, 4, dim), ScoringUnquantised))
	ok(index.Search(query, nil, ints(1, 4, 10).Tensor, floatsFor("search_scores", 1, 4, 10), none))
	ok(context.TopK(noise(0, 2, 1000), none, best.Tensor, none))
	found["top_k"] = best.data

	keys := &Keys{Keys: noise(0, 90, 2, dim), Values: noise(29, 90, 2, dim)}
	options = &AttendOptions{Window: 40, Chunk: 64, AlibiSlopes: noise(31, 4)}
	ok(context.Attention(QueryRows{Queries: noise(37, 30, 4, dim)}, keys, options, floatsFor("attention", 30, 4, dim)))
	ok(context.MergeStates(noise(0, 3, 2, 4, dim), noise(41, 3, 2, 4), floatsFor("merged", 2, 4, dim), none))

	x, y := noise(53, 2, dim), floatsFor("adapted", 2, 48)
	ok(context.Gemv(noise(0, 48, dim), x, y))
	ok(context.Lora([]Adapter{{noise(43, 8, dim), noise(47, 48, 8), 16}}, none, x, y))

	entries, chosen := &EntryPages{Pages: noise(0, 3, 16, dim), PageTable: NewTensor([]int32{2, 0, 1}, 1, 3)}, ints(2, 8)
	rows := IndexerRows{Queries: noise(59, 2, 4, dim), Weights: noise(61, 2, 4), Cutoff: list[int32](40, 45)}
	ok(context.IndexerTopK(rows, none, entries, chosen.Tensor, none))
	found["entries"] = chosen.data
	latent := &LatentOptions{Indices: chosen.Tensor, Sinks: noise(67, 4)}
	ok(context.AttentionLatent(noise(71, 2, 4, dim), none, LatentKeys{Entries: entries}, latent, floatsFor("latent", 2, 4, dim)))
	return found
}

// The fixture is what tests/bindings/fixture.c wrote.
func TestGoGivesTheBytesThatCDoes(t *testing.T) {
	folder := os.Getenv("KVSIFT_FIXTURE")
	if folder == "" {
		t.Skip("needs the fixture that `make test-bindings` writes")
	}
	read := func(name string) []byte { return must(os.ReadFile(filepath.Join(folder, name))) }
	numbers := make([]float32, len(read("noise"))/4)
	ok(binary.Read(bytes.NewReader(read("noise")), binary.NativeEndian, numbers))
	results := fixtureResults(numbers)
	equal(t, len(results)+1, len(must(os.ReadDir(folder))))
	for name, result := range results {
		var found bytes.Buffer
		ok(binary.Write(&found, binary.NativeEndian, result))
		if !bytes.Equal(found.Bytes(), read(name)) {
			t.Errorf("%s differs", name)
		}
	}
}
