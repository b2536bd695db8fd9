// Tour prefills a prompt, decodes two branches of it together, samples, saves and loads.
// A model would supply q, k and v. docs/go.md walks through it.
package main

import (
	"errors"
	"fmt"
	"log"
	"math"

	"kvsift"
)

const prompt = 1000

func numbers(count int) []float32 {
	result := make([]float32, count)
	for i := range result {
		result[i] = float32(math.Sin(float64(i)))
	}
	return result
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	q, k, v := numbers(prompt*8*64), numbers(prompt*2*64), numbers(prompt*2*64)
	out := make([]float32, len(q))

	context, err := kvsift.NewContext(nil)
	check(err)
	defer context.Close()
	layers := []kvsift.Layer{{KVHeads: 2, KeyDim: 64, Index: "fib1"}}
	cache, err := context.NewCache(layers, kvsift.CacheOptions{MaxTokens: 32768})
	check(err)
	defer cache.Close()
	sequence, err := cache.NewSequence()
	check(err)
	defer sequence.Close()

	// q, k, v and out are slices of float32, laid out as [tokens, heads, head size].
	rows := kvsift.AttendRows{
		Queries: kvsift.NewTensor(q, prompt, 8, 64),
		Keys:    kvsift.NewTensor(k, prompt, 2, 64),
		Values:  kvsift.NewTensor(v, prompt, 2, 64),
	}
	check(sequence.Attend(0, rows, nil, kvsift.NewTensor(out, prompt, 8, 64)))

	branch, err := sequence.Fork()
	check(err)
	defer branch.Close()
	rows = kvsift.AttendRows{
		Queries: kvsift.NewTensor(q[:2*8*64], 2, 8, 64),
		Keys:    kvsift.NewTensor(k[:2*2*64], 2, 2, 64),
		Values:  kvsift.NewTensor(v[:2*2*64], 2, 2, 64),
	}
	output := kvsift.NewTensor(out[:2*8*64], 2, 8, 64)
	batch := kvsift.Batch{Sequences: []*kvsift.Sequence{sequence, branch}, Offsets: []int{0, 1, 2}}
	check(batch.Reserve([]int{1, 1}))
	check(batch.Attend(0, rows, nil, output))

	check(batch.AttendSparse(0, rows, nil, &kvsift.SparseOptions{BudgetShare: 0.05}, output))

	bytes, err := sequence.Bytes(&kvsift.SaveOptions{Model: "tour"})
	check(err)
	file, err := kvsift.OpenBytes(bytes)
	check(err)
	defer file.Close()
	loaded, err := cache.Load(file, &kvsift.LoadOptions{Model: "tour"})
	check(err)
	defer loaded.Close()

	if err := branch.Truncate(5000); errors.Is(err, kvsift.OutOfRange) {
		fmt.Println(err)
	}

	length, err := loaded.Length(0)
	check(err)
	fmt.Println("loaded", length, "tokens")
}
