package kvsift

import (
	"unsafe"

	"kvsift/sys"
)

// Scoring says how a query meets the codes.
type Scoring int32

// The ways to score.
const (
	ScoringUnquantised Scoring = sys.ScoringUnquantised // The query as it is, which recalls more.
	ScoringGram        Scoring = sys.ScoringGram        // The query is encoded too.
)

// Query is queries made ready for scanning.
type Query struct {
	handle *handle
	heads  int
}

// Prepare copies [rows, qHeads, dim] finite floats, ready for any index of this format and seed.
func (index *Index) Prepare(queries Tensor, scoring Scoring) (_ *Query, err error) {
	c := begin()
	defer c.end(&err)
	made := newValue[*sys.Query](c)
	c.check(sys.QueryCreate(c.index(index), c.tensor("queries", &queries), int32(scoring), c.stream(), made))
	h := c.adopt(unsafe.Pointer(*made), func(p unsafe.Pointer) { sys.QueryDestroy((*sys.Query)(p)) })
	return &Query{h, queries.shape[1]}, nil
}

func (query *Query) owner() *handle {
	if query == nil {
		return nil
	}
	return query.handle
}

func (c *call) query(query *Query) *sys.Query { return (*sys.Query)(c.use("query", query.owner())) }

// Close frees the queries.
func (query *Query) Close() error { return query.owner().close() }

// Scores writes every token's score: [rows, qHeads, tokens] float32.
func (index *Index) Scores(query *Query, scores Tensor) (err error) {
	c := begin()
	defer c.end(&err)
	c.check(sys.IndexScores(c.index(index), c.query(query), c.tensor("scores", &scores), c.stream()))
	return nil
}

// Search finds each query head's k best tokens, and writes [rows, qHeads, k] integers. The rest is
// optional: a lower k for each query head, the float32 scores, and [rows, qHeads, k, ValueDim]
// values.
func (index *Index) Search(query *Query, headK []int, indices, scores, values Tensor) (err error) {
	c := begin()
	defer c.end(&err)
	rawIndex, rawQuery := c.index(index), c.query(query)
	c.check(sys.IndexSearch(rawIndex, rawQuery, c.optionalCounts("headK", headK, query.heads),
		c.tensor("indices", &indices), c.tensor("scores", &scores), c.tensor("values", &values), c.stream()))
	return nil
}
