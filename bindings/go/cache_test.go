package kvsift_test

import (
	"math"
	"strings"
	"testing"

	. "kvsift"
)

func TestABatchAttendsToWhatEachSequenceHolds(t *testing.T) {
	cache := newCache(newContext())
	batch := Batch{[]*Sequence{filled(cache, 300), filled(cache, 20)}, []int{0, 1, 2}}
	q, output := noise(4, 2, 1, dim), floats(2, 1, dim)
	ok(batch.Attend(0, AttendRows{q.Tensor, noise(5, 2, 1, dim).Tensor, noise(6, 2, 1, dim).Tensor}, nil, output.Tensor))
	for row, length := range []int{301, 21} {
		keys, values := floats(length, 1, dim), floats(length, 1, dim)
		ok(batch.Sequences[row].Read(0, 0, keys.Tensor, values.Tensor))
		expected := reference(q.data[row*dim:], keys.data, values.data, span(0, length))
		near(t, output.data[row*dim:][:dim], expected, 0.015)
	}
}

func TestASparseCallReportsTheDrawThatGivesItsOutput(t *testing.T) {
	sequence := filled(newCache(newContext()), 704)
	step, output, listed := AttendRows{Queries: noise(3, 1, 1, dim).Tensor}, floats(1, 1, dim), floats(1, 1, dim)
	dense, read, share := []bool{true}, ints(1, 1), floats(1, 1)
	drawn, chances := ints(1, 1, 101), floats(1, 1, 101)
	ok(sequence.AttendSparse(0, step, nil, &SparseOptions{
		BudgetTokens: 100, Always: true, Dense: list(dense...), TokensRead: read.Tensor,
		SampledShare: share.Tensor, Positions: drawn.Tensor, Probabilities: chances.Tensor,
	}, output.Tensor))
	equal(t, !dense[0] && share.data[0] > 0.1 && share.data[0] < 1, true)

	info := must(must(sequence.Index(0)).Info())
	var tokens []int32
	var bias []float32
	for _, token := range append(span(0, info.FirstCoded), span(info.EndCoded, 704)...) {
		tokens, bias = append(tokens, int32(token)), append(bias, 0)
	}
	for i, token := range drawn.data {
		if token >= 0 {
			tokens, bias = append(tokens, token), append(bias, -float32(math.Log(float64(chances.data[i]))))
		}
	}
	equal(t, int(read.data[0]), len(tokens))
	ok(sequence.Batch().AttendPositions(0, step, nil,
		NewTensor(tokens, 1, 1, len(tokens)), NewTensor(bias, 1, 1, len(tokens)), listed.Tensor))
	near(t, listed.data, output.data, 0.015)
}

func TestReservingForkingTruncatingAndClosingAreAccountedFor(t *testing.T) {
	cache := newCache(newContext())
	sequence := filled(cache, 300)
	held := must(cache.Usage())
	equal(t, []int{held.UnsealedPages + held.SealedPages, held.Sequences}, []int{5, 1})
	cost := must(sequence.Batch().ReserveCost([]int{500}))
	ok(sequence.Reserve(500))
	equal(t, must(cache.Usage()).BytesFree, held.BytesFree-cost)
	ok(sequence.Truncate(290))
	fork := must(sequence.Fork())
	equal(t, []int{must(fork.Length(0)), must(cache.Usage()).BytesUsed}, []int{290, held.BytesUsed})
	ok(sequence.Close())
	ok(fork.Close())
	equal(t, must(cache.Usage()).BytesUsed, 0)
}

func TestLayersAndOptionsReachTheCache(t *testing.T) {
	var layers []Layer
	for range 100 { // So many that their descriptors outgrow a call's own memory.
		layers = append(layers, indexedLayer)
	}
	layers = append(layers,
		Layer{KVHeads: 2, KeyDim: dim, ValueDim: 32, ValuesInKeys: true, Window: 100},
		Layer{Shared: true, SourceLayer: 100})
	options := CacheOptions{BudgetBytes: 1 << 20, RecentTokens: None, MaxRollback: None}
	cache := must(newContext().NewCache(layers, options))
	info := must(cache.LayerInfo(101))
	equal(t, []int{info.KVHeads, info.KeyDim, info.ValueDim, info.Window}, []int{2, dim, 32, 100})
	equal(t, strings.Contains(info.Kernel, "fib4") && info.SealedPageBytes < info.UnsealedPageBytes, true)
	defer filled(cache, 2*PageTokens).Close()
	usage := must(cache.Usage())
	equal(t, []int{usage.SealedPages, usage.BytesUsed + usage.BytesFree}, []int{1, 1 << 20})
}

func TestAPublishedPrefixServesOnlyTheSamePrompt(t *testing.T) {
	cache := newCache(newContext())
	prompt := Prompt{TokenIDs: make([]int32, 300), Model: "m", Contents: []Content{{200, 10, [32]byte{1}}}}
	first := filled(cache, 300)
	equal(t, must(first.Publish(prompt)), 300)
	second, length, err := cache.FindPrefix(prompt)
	ok(err)
	equal(t, length, 300)
	equal(t, answer(second), answer(first))
	salted, adapted, otherImage := prompt, prompt, prompt
	salted.Salt, adapted.Adapter, otherImage.Contents = "s", "a", []Content{{200, 10, [32]byte{2}}}
	equal(t, must(cache.PrefixLength(salted))+must(cache.PrefixLength(adapted)), 0)
	equal(t, must(cache.PrefixLength(otherImage)) <= 200, true)
	ok(first.Close())
	ok(second.Close())
	usage := must(cache.PrefixUsage())
	equal(t, []int{usage.Prefixes, usage.Lookups, usage.TokensFound}, []int{1, 1, 300})
	freed := must(cache.EvictPrefixes(1))
	equal(t, freed > 0 && freed <= usage.BytesEvictable, true)
	ok(cache.ClearPrefixes())
	equal(t, must(cache.Usage()).BytesUsed, 0)
}

func TestAShiftTurnsTheKeysThatItMoves(t *testing.T) {
	// 64 positions make half a turn of the first pair.
	rope := &Rope{Frequencies: []float64{math.Pi / 64}, Interleaved: true}
	layer := Layer{KVHeads: 1, KeyDim: dim, Rope: rope, Window: 400, KeepFirst: 4}
	cache := must(newContext().NewCache([]Layer{layer}, CacheOptions{MaxTokens: 4096}))
	equal(t, must(cache.LayerInfo(0)).KeepFirst, 4)
	sequence := filled(cache, 300)
	before, after := floats(1, 1, dim), floats(1, 1, dim)
	ok(sequence.Read(0, 200, before.Tensor, Tensor{}))
	equal(t, must(sequence.Shift(4, 10)), 64)
	ok(sequence.Read(0, 136, after.Tensor, Tensor{}))
	before.data[0], before.data[1] = -before.data[0], -before.data[1]
	near(t, after.data, before.data, 1e-5)
	_, err := sequence.Shift(64, 200)
	equal(t, strings.Contains(err.Error(), "past the end"), true)
}
