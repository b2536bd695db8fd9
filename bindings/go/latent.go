package kvsift

import "kvsift/sys"

// LatentOptions are those of DeepSeek's latent sparse attention.
type LatentOptions struct {
	Indices     Tensor  // [rows, k] integers: each row's entries, padded with -1. By default, all.
	Sinks       Tensor  // [heads] float32 logits, each of which joins its head's denominator once.
	Frequencies Tensor  // Undoes the output's RoPE at the row's position; as in Transform.
	LSE         Tensor  // Receives [rows, heads] float32, the natural log of each denominator.
	Scale       float64 // Multiplies each score; 1 / sqrt(dim) by default.
}

func (c *call) latentOptions(options *LatentOptions) *sys.LatentOptions {
	if options == nil {
		return nil
	}
	return sized(c, sys.LatentOptions{
		Indices:     c.tensor("Indices", &options.Indices),
		Sinks:       c.tensor("Sinks", &options.Sinks),
		Frequencies: c.tensor("Frequencies", &options.Frequencies),
		LSE:         c.tensor("LSE", &options.LSE),
		Scale:       options.Scale,
	})
}

// AttendLatent attends [rows, heads, dim] queries to a window of latents and to entries, and
// writes [rows, heads, valueDim] floats. Either layer may be [None]. Any [rows, dim] latents are
// appended to the window layer first. See [sys.BatchAttendLatent].
func (b Batch) AttendLatent(windowLayer, entryLayer int, queries, latents Tensor, options *LatentOptions, output Tensor) (err error) {
	c := begin()
	defer c.end(&err)
	sequences, count, offsets := c.batch(b, latents.isGiven())
	c.check(sys.BatchAttendLatent(sequences, count, offsets, int64(windowLayer), int64(entryLayer),
		c.tensor("queries", &queries), c.tensor("latents", &latents), c.latentOptions(options),
		c.tensor("output", &output), c.stream()))
	return nil
}

// AttendLatent is [Batch.AttendLatent] in a step, once both layers have the batch's tokens.
func (step *Step) AttendLatent(windowLayer, entryLayer int, queries Tensor, options *LatentOptions, output Tensor) error {
	return step.call(func(c *call, raw *sys.Step) *sys.Error {
		keys := sized(c, sys.LatentKeys{})
		if windowLayer != None {
			keys.Latents = c.stepEntries(raw, windowLayer)
		}
		if entryLayer != None {
			keys.Entries = c.stepEntries(raw, entryLayer)
		}
		return sys.AttentionLatent(nil, c.tensor("queries", &queries), nil, keys, c.latentOptions(options),
			c.tensor("output", &output), c.stream())
	})
}

// LatentKeys are the caller's keys for [Context.AttentionLatent].
type LatentKeys struct {
	Latents   *EntryPages // One for each token, the rows' own included; or nil.
	Window    int         // How many of them a row sees; by default all so far.
	Positions Tensor      // [rows] integers: each row's token. Latents and frequencies need it.
	Entries   *EntryPages // Or nil.
	Cutoff    Tensor      // [rows] integers: a row sees the entries below this. Not with indices.
}

// AttentionLatent is [Batch.AttendLatent] over the caller's pages. Several requests need
// offsets: [requests + 1] integers.
func (context *Context) AttentionLatent(queries, offsets Tensor, keys LatentKeys, options *LatentOptions, output Tensor) (err error) {
	c := begin()
	defer c.end(&err)
	rawContext := c.context(context)
	rawKeys := sized(c, sys.LatentKeys{
		Latents:   c.entryPages(keys.Latents),
		Window:    int64(keys.Window),
		Positions: c.tensor("Positions", &keys.Positions),
		Entries:   c.entryPages(keys.Entries),
		Cutoff:    c.tensor("Cutoff", &keys.Cutoff),
	})
	c.check(sys.AttentionLatent(rawContext, c.tensor("queries", &queries), c.tensor("offsets", &offsets),
		rawKeys, c.latentOptions(options), c.tensor("output", &output), c.stream()))
	return nil
}
