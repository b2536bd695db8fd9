// Features is Go's side of tests/bench/features.py, which describes the calls and the protocol.
package main

import (
	"fmt"
	"log"
	"os"
	"strconv"
	"time"

	"kvsift"
)

const best, rank, slots, window, ratio, pageTokens = 16, 8, 16, 128, 4, 64

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// first views the start of data.
func first[T kvsift.Element](data []T, shape ...int) kvsift.Tensor {
	count := 1
	for _, size := range shape {
		count *= size
	}
	return kvsift.NewTensor(data[:count], shape...)
}

func features(tokens, heads, qHeads, dim, rows, batch int) (_ map[string]func(), output []float32) {
	count := 2 * (tokens*heads + rows*qHeads) * dim
	data, output, values := make([]float32, count), make([]float32, count), make([]float32, count)
	room := make([]byte, 4*(count+1<<22))
	ids, counting, chosen := make([]int32, tokens), make([]int, tokens), make([]int32, qHeads*best)
	for i := range data {
		hash := uint32(i) * 2654435761
		data[i] = float32((hash^hash>>15)*2246822519>>16)/32768 - 1
	}
	for i := range tokens {
		ids[i], counting[i] = int32(i), i
	}
	in := func(shape ...int) kvsift.Tensor { return first(data, shape...) }
	out := func(shape ...int) kvsift.Tensor { return first(output, shape...) }
	newRows := func(count int) kvsift.AttendRows {
		return kvsift.AttendRows{
			Queries: in(count, qHeads, dim), Keys: in(count, heads, dim), Values: in(count, heads, dim),
		}
	}
	var none kvsift.Tensor
	noAppend := &kvsift.AttendOptions{NoAppend: true}

	context := must(kvsift.NewContext(&kvsift.ContextOptions{Threads: 1}))
	layer := kvsift.Layer{KVHeads: heads, KeyDim: dim, Index: "fib1"}
	size := kvsift.CacheOptions{BudgetBytes: 1 << 30}
	cache := must(context.NewCache([]kvsift.Layer{layer}, size))
	entryCache := must(context.NewCache([]kvsift.Layer{
		{KVHeads: 1, KeyDim: dim, Ratio: 1, Window: window}, {KVHeads: 1, KeyDim: dim, Ratio: ratio},
	}, size))
	filled := func() *kvsift.Sequence {
		made := must(cache.NewSequence())
		check(made.Append(0, in(tokens, heads, dim), in(tokens, heads, dim)))
		return made
	}
	compressed := func() *kvsift.Sequence {
		made := must(entryCache.NewSequence())
		check(made.Append(0, in(tokens, 1, dim), none))
		raw := kvsift.CompressorRows{Values: in(tokens, 2*dim), Gates: in(tokens, 2*dim)}
		check(made.Batch().Compress(1, raw, nil))
		return made
	}
	indexed := func() *kvsift.Index { return must(context.NewIndex(in(tokens, heads, dim), none, nil)) }
	sequence, entries, index := filled(), compressed(), indexed()
	must(sequence.Publish(kvsift.Prompt{TokenIDs: ids}))
	saved := must(sequence.Bytes(nil))
	forks := kvsift.Batch{Offsets: counting[:batch+1]}
	for range batch {
		forks.Sequences = append(forks.Sequences, must(sequence.Fork()))
	}
	step := must(cache.NewStep(kvsift.StepOptions{MaxBatch: batch, MaxKeys: tokens + 1}))
	stream := must(context.NewStream())
	format := must(context.NewPageFormat(layer, nil))
	pageBytes := must(format.Info()).SealedPageBytes
	plan := must(kvsift.NewPlan(must(context.DeviceInfo()), kvsift.PlanShape{
		MaxBatch: 1, MaxQueries: 1, MaxKeys: tokens, QHeads: qHeads, KVHeads: heads, KeyDim: dim, Keys: "f32",
	}))
	workspaceBytes := must(plan.Info()).WorkspaceBytes
	codec := must(context.NewCodec("fib4", dim, nil))
	recordBytes := must(codec.Info()).RecordBytes
	queries := func(count int) kvsift.QueryRows { return kvsift.QueryRows{Queries: in(1, count, qHeads, dim)} }
	dense := func() *kvsift.Keys {
		return &kvsift.Keys{Keys: in(1, tokens, heads, dim), Values: in(1, tokens, heads, dim)}
	}

	return map[string]func(){
		"decode": func() { check(sequence.Attend(0, newRows(1), noAppend, out(1, qHeads, dim))) },
		"chunk":  func() { check(sequence.Attend(0, newRows(rows), noAppend, out(rows, qHeads, dim))) },
		"sample": func() {
			sparse := kvsift.SparseOptions{BudgetShare: 0.05}
			check(sequence.AttendSparse(0, newRows(1), noAppend, &sparse, out(1, qHeads, dim)))
		},
		"batch": func() { check(forks.Attend(0, newRows(batch), noAppend, out(batch, qHeads, dim))) },
		"step": func() {
			check(step.Run(forks, stream, func() error {
				check(step.Append(0, in(batch, heads, dim), in(batch, heads, dim)))
				return step.Attend(0, in(batch, qHeads, dim), nil, nil, out(batch, qHeads, dim))
			}))
			for _, fork := range forks.Sequences {
				check(fork.Truncate(tokens))
			}
		},
		"append": func() { check(filled().Close()) },
		"fork":   func() { check(must(sequence.Fork()).Close()) },
		"read": func() {
			check(sequence.Read(0, 0, out(tokens, heads, dim), first(values, tokens, heads, dim)))
		},
		"save": func() { saved = must(sequence.AppendBytes(saved[:0], nil)) },
		"load": func() {
			file := must(kvsift.OpenBytes(saved))
			check(must(cache.Load(file, nil)).Close())
			check(file.Close())
		},
		"prefix": func() {
			found, _, err := cache.FindPrefix(kvsift.Prompt{TokenIDs: ids})
			check(err)
			check(found.Close())
		},
		"int8": func() {
			options := kvsift.AttendOptions{Precision: kvsift.PrecisionInt8}
			check(context.Attention(queries(rows), dense(), &options, out(1, rows, qHeads, dim)))
		},
		"pages": func() {
			pages := tokens / slots
			pool := in(pages, slots, heads, dim)
			lengths := kvsift.NewTensor([]int32{int32(pages * slots)}, 1)
			keys := kvsift.Keys{Keys: pool, Values: pool, Lengths: lengths, PageTable: first(ids, 1, pages)}
			check(context.Attention(queries(1), &keys, nil, out(1, 1, qHeads, dim)))
		},
		"plan": func() {
			check(plan.Run(context, queries(1), dense(), nil, first(room, workspaceBytes), out(1, 1, qHeads, dim)))
		},
		"seal": func() {
			pages := tokens / pageTokens
			pool := in(pages, pageTokens, heads, dim)
			check(format.Seal(pool, pool, counting[:pages], counting[:pages], first(room, pages, pageBytes)))
		},
		"encode": func() { check(codec.Encode(in(tokens, dim), first(room, tokens, recordBytes))) },
		"index": func() {
			check(index.Close())
			index = indexed()
		},
		"search": func() {
			query := must(index.Prepare(in(1, qHeads, dim), kvsift.ScoringUnquantised))
			check(index.Search(query, nil, first(chosen, 1, qHeads, best), out(1, qHeads, best), none))
			check(query.Close())
		},
		"top-k": func() {
			check(context.TopK(in(qHeads, tokens), none, first(chosen, qHeads, best), out(qHeads, best)))
		},
		"gemv": func() { check(context.Gemv(in(tokens, heads*dim), in(heads*dim), out(tokens))) },
		"lora": func() {
			adapters := []kvsift.Adapter{{A: in(rank, dim), B: in(tokens, rank), Alpha: 1}}
			check(context.Lora(adapters, none, in(dim), out(tokens)))
		},
		"merge": func() {
			check(context.MergeStates(in(2, rows, qHeads, dim), in(2, rows, qHeads), out(rows, qHeads, dim), none))
		},
		"compress": func() {
			check(entries.Close())
			entries = compressed()
		},
		"indexer": func() {
			row := kvsift.IndexerRows{Queries: in(1, qHeads, dim), Weights: in(1, qHeads)}
			check(entries.Batch().IndexerTopK(1, row, first(chosen, 1, best), out(1, best)))
		},
		"latent": func() {
			check(entries.Batch().AttendLatent(0, 1, in(1, qHeads, dim), none, nil, out(1, qHeads, dim)))
		},
	}, output
}

func main() {
	size := func(i int) int { return must(strconv.Atoi(os.Args[i])) }
	byName, output := features(size(1), size(2), size(3), size(4), size(5), size(6))
	for {
		var calls int
		var name string
		if _, err := fmt.Scanln(&calls, &name); err != nil {
			return
		}
		call := byName[name]
		output[0] = 0
		start := time.Now()
		for range calls {
			call()
		}
		fmt.Println(float64(time.Since(start))/float64(calls), output[0])
	}
}
