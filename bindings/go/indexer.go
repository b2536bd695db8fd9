package kvsift

import "kvsift/sys"

// IndexerRows are what DeepSeek's lightning indexer scores entries for; see [sys.IndexerRows]. On a
// cache, without Cutoff and Base, they are the rows of its last tokens.
type IndexerRows struct {
	Queries     Tensor // [rows, heads, dim] finite floats.
	Weights     Tensor // [rows, heads] finite floats, with any scale folded in.
	Cutoff      Tensor // [rows] integers: a row sees the entries below this.
	Base        Tensor // [requests] integers: the entries closed before this chunk. Not for top-k.
	F32Products bool   // Multiply in float32, whatever the entries' format.
}

func (c *call) indexerRows(rows *IndexerRows) *sys.IndexerRows {
	return sized(c, sys.IndexerRows{
		Flags:   flag(rows.F32Products, sys.IndexerF32Products),
		Queries: c.tensor("Queries", &rows.Queries),
		Weights: c.tensor("Weights", &rows.Weights),
		Cutoff:  c.tensor("Cutoff", &rows.Cutoff),
		Base:    c.tensor("Base", &rows.Base),
	})
}

// IndexerScores scores the caller's entries, and writes [rows, columns] floats. See
// [sys.IndexerScores] for the columns.
func (context *Context) IndexerScores(rows IndexerRows, offsets Tensor, entries *EntryPages, scores Tensor) (err error) {
	c := begin()
	defer c.end(&err)
	c.check(sys.IndexerScores(c.context(context), c.indexerRows(&rows), c.tensor("offsets", &offsets),
		c.entryPages(entries), c.tensor("scores", &scores), c.stream()))
	return nil
}

// IndexerTopK finds each row's k best entries, best first: [rows, k] integers, and optional float32
// scores.
func (context *Context) IndexerTopK(rows IndexerRows, offsets Tensor, entries *EntryPages, indices, scores Tensor) (err error) {
	c := begin()
	defer c.end(&err)
	c.check(sys.IndexerTopK(c.context(context), c.indexerRows(&rows), c.tensor("offsets", &offsets),
		c.entryPages(entries), c.tensor("indices", &indices), c.tensor("scores", &scores), c.stream()))
	return nil
}

// IndexerScores is [Context.IndexerScores] over an entry layer.
func (b Batch) IndexerScores(layer int, rows IndexerRows, scores Tensor) (err error) {
	c := begin()
	defer c.end(&err)
	sequences, count, offsets := c.batch(b, toRead)
	c.check(sys.BatchIndexerScores(sequences, count, offsets, int64(layer),
		c.indexerRows(&rows), c.tensor("scores", &scores), c.stream()))
	return nil
}

// IndexerTopK is [Context.IndexerTopK] over an entry layer.
func (b Batch) IndexerTopK(layer int, rows IndexerRows, indices, scores Tensor) (err error) {
	c := begin()
	defer c.end(&err)
	sequences, count, offsets := c.batch(b, toRead)
	c.check(sys.BatchIndexerTopK(sequences, count, offsets, int64(layer),
		c.indexerRows(&rows), c.tensor("indices", &indices), c.tensor("scores", &scores), c.stream()))
	return nil
}

// IndexerScores is [Batch.IndexerScores] in a step, once the layer has the batch's tokens.
func (step *Step) IndexerScores(layer int, rows IndexerRows, scores Tensor) error {
	return step.call(func(c *call, raw *sys.Step) *sys.Error {
		return sys.IndexerScores(nil, c.indexerRows(&rows), nil, c.stepEntries(raw, layer),
			c.tensor("scores", &scores), c.stream())
	})
}

// IndexerTopK is [Batch.IndexerTopK] in a step, once the layer has the batch's tokens.
func (step *Step) IndexerTopK(layer int, rows IndexerRows, indices, scores Tensor) error {
	return step.call(func(c *call, raw *sys.Step) *sys.Error {
		return sys.IndexerTopK(nil, c.indexerRows(&rows), nil, c.stepEntries(raw, layer),
			c.tensor("indices", &indices), c.tensor("scores", &scores), c.stream())
	})
}
