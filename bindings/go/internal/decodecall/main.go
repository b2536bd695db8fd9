// Decodecall is Go's side of tests/bench/sections/overhead.py. For each count that it reads, it
// makes that many calls, then prints the nanoseconds that each took and the first value of the
// output.
package main

import (
	"fmt"
	"log"
	"slices"
	"time"

	"kvsift"
)

const tokens, heads, dim = 16, 4, 64

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	context, err := kvsift.NewContext(&kvsift.ContextOptions{Threads: 1})
	check(err)
	cache, err := context.NewCache([]kvsift.Layer{{KVHeads: 1, KeyDim: dim}}, kvsift.CacheOptions{MaxTokens: 1024})
	check(err)
	sequence, err := cache.NewSequence()
	check(err)
	data := make([]float32, tokens*dim)
	for i := range data {
		data[i] = float32(i%7) / 8
	}
	cached := kvsift.NewTensor(data, tokens, 1, dim)
	check(sequence.Append(0, cached, cached))
	q, k, v := slices.Clone(data[:heads*dim]), slices.Clone(data[:dim]), slices.Clone(data[:dim])
	output := make([]float32, heads*dim)

	for {
		var calls int
		if _, err := fmt.Scanln(&calls); err != nil {
			return
		}
		start := time.Now()
		for range calls {
			step := kvsift.AttendRows{
				Queries: kvsift.NewTensor(q, 1, heads, dim),
				Keys:    kvsift.NewTensor(k, 1, 1, dim),
				Values:  kvsift.NewTensor(v, 1, 1, dim),
			}
			options := kvsift.AttendOptions{NoAppend: true}
			check(sequence.Attend(0, step, &options, kvsift.NewTensor(output, 1, heads, dim)))
		}
		fmt.Println(float64(time.Since(start))/float64(calls), output[0])
	}
}
