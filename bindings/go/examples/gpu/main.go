// Gpu decodes two sequences on a GPU, replaying one graph. The argument is "cuda" or "hip".
// docs/go.md walks through it.
package main

import (
	"fmt"
	"log"
	"math"
	"os"

	"kvsift"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	device := "cuda"
	if len(os.Args) > 1 {
		device = os.Args[1]
	}
	tokens, output := make([]float32, 2*64), make([]float32, 2*64)
	for i := range tokens {
		tokens[i] = float32(math.Sin(float64(i)))
	}

	context, err := kvsift.NewContext(&kvsift.ContextOptions{Device: device})
	check(err)
	defer context.Close()
	stream, err := context.NewStream()
	check(err)
	defer stream.Close()
	rows, err := kvsift.BufferOf(stream, tokens)
	check(err)
	defer rows.Close()
	out, err := kvsift.NewBuffer[float32](stream, 2*64)
	check(err)
	defer out.Close()

	cache, err := context.NewCache([]kvsift.Layer{{KVHeads: 1, KeyDim: 64}}, kvsift.CacheOptions{MaxTokens: 1024})
	check(err)
	defer cache.Close()
	var batch kvsift.Batch
	for range 2 {
		sequence, err := cache.NewSequence()
		check(err)
		defer sequence.Close()
		batch.Sequences = append(batch.Sequences, sequence)
	}

	step, err := cache.NewStep(kvsift.StepOptions{MaxBatch: 2, MaxKeys: 512})
	check(err)
	defer step.Close()
	graph, err := stream.Capture(func() error {
		fresh := rows.Tensor(2, 1, 64)
		if err := step.Append(0, fresh, fresh); err != nil {
			return err
		}
		return step.Attend(0, fresh, nil, nil, out.Tensor(2, 1, 64))
	})
	check(err)
	defer graph.Close()
	for range 3 {
		check(rows.Upload(0, tokens))
		check(step.Run(batch, stream, func() error { return graph.Launch(stream) }))
	}
	check(stream.Check())
	check(out.Download(0, output))

	for i, token := range tokens {
		if !(math.Abs(float64(output[i]-token)) < 0.01) {
			log.Fatalf("output %d is %g, not %g", i, output[i], token)
		}
	}
	fmt.Println("decoded on", stream.Device())
}
