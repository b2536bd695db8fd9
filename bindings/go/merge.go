package kvsift

import "kvsift/sys"

// MergeStates merges attention over separate sets of keys. outputs is [parts, rows, heads, dim]
// floats and lses is [parts, rows, heads] float32. The results lack the first axis, and lse is
// optional.
func (context *Context) MergeStates(outputs, lses, output, lse Tensor) (err error) {
	c := begin()
	defer c.end(&err)
	c.check(sys.MergeStates(c.context(context), c.tensor("outputs", &outputs), c.tensor("lses", &lses),
		c.tensor("output", &output), c.tensor("lse", &lse), c.stream()))
	return nil
}
