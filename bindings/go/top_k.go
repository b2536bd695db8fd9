package kvsift

import "kvsift/sys"

// TopK finds the k largest of each row of [rows, columns] floats, and writes [rows, k] integers and
// optional float32 values, largest first. The optional lengths are [rows] integers: how much of
// each row counts.
func (context *Context) TopK(scores, lengths, indices, values Tensor) (err error) {
	c := begin()
	defer c.end(&err)
	c.check(sys.TopK(c.context(context), c.tensor("scores", &scores), c.tensor("lengths", &lengths),
		c.tensor("indices", &indices), c.tensor("values", &values), c.stream()))
	return nil
}
