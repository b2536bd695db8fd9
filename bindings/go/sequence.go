package kvsift

import (
	"unsafe"

	"kvsift/sys"
)

// Whether a call may change a sequence.
const (
	toRead   = false
	toChange = true
)

// Sequence is the keys and values of one request, in every layer. The common calls are here, and
// [Sequence.Batch] leads to the rest.
type Sequence handle

// NewSequence makes an empty sequence, which holds no page.
func (cache *Cache) NewSequence() (_ *Sequence, err error) {
	c := begin()
	defer c.end(&err)
	made := newValue[*sys.Sequence](c)
	c.check(sys.SequenceCreate(c.cache(cache), made))
	return c.adoptSequence(*made), nil
}

func (c *call) adoptSequence(raw *sys.Sequence) *Sequence {
	h := c.adopt(unsafe.Pointer(raw), func(p unsafe.Pointer) { sys.SequenceDestroy((*sys.Sequence)(p)) })
	h.gate = &gate{}
	return (*Sequence)(h)
}

func (c *call) sequence(s *Sequence, changes bool) *sys.Sequence {
	raw := c.use("sequence", (*handle)(s))
	c.enter(s.gate, changes)
	return (*sys.Sequence)(raw)
}

// Close frees the sequence, its reservation, and the pages that no other sequence shares.
func (s *Sequence) Close() error { return (*handle)(s).close() }

// Batch is a batch of this sequence alone.
func (s *Sequence) Batch() Batch { return Batch{Sequences: []*Sequence{s}} }

// Fork makes a sequence with the same tokens. No page is copied until one of the two writes to it.
// It counts as reading s.
func (s *Sequence) Fork() (_ *Sequence, err error) {
	c := begin()
	defer c.end(&err)
	made := newValue[*sys.Sequence](c)
	c.check(sys.SequenceFork(c.sequence(s, toRead), made))
	return c.adoptSequence(*made), nil
}

// Extent reports the positions that a layer holds. The first is 0 unless a window has freed pages.
func (s *Sequence) Extent(layer int) (first, length int, err error) {
	c := begin()
	defer c.end(&err)
	raw := newValue[[2]int64](c)
	c.check(sys.SequenceExtent(c.sequence(s, toRead), int64(layer), &raw[0], &raw[1]))
	return int(raw[0]), int(raw[1]), nil
}

// Length is the number of tokens appended to a layer and not truncated.
func (s *Sequence) Length(layer int) (int, error) {
	_, length, err := s.Extent(layer)
	return length, err
}

// PrivateBytes is what closing it would free: the pages that no other sequence or stored prefix holds.
func (s *Sequence) PrivateBytes() (_ int, err error) {
	c := begin()
	defer c.end(&err)
	bytes := newValue[int64](c)
	c.check(sys.SequencePrivateBytes(c.sequence(s, toRead), bytes))
	return int(*bytes), nil
}

// Truncate cuts every layer to at most length tokens, and gives up any reservation.
func (s *Sequence) Truncate(length int) (err error) {
	c := begin()
	defer c.end(&err)
	c.check(sys.SequenceTruncate(c.sequence(s, toChange), int64(length)))
	return nil
}

// Shift keeps the first keep tokens, drops the next drop, and moves the rest down. Both are rounded
// up to whole pages. It returns the tokens dropped; see [sys.SequenceShift].
func (s *Sequence) Shift(keep, drop int) (dropped int, err error) {
	c := begin()
	defer c.end(&err)
	raw := newValue[int64](c)
	c.check(sys.SequenceShift(c.sequence(s, toChange), int64(keep), int64(drop), raw))
	return int(*raw), nil
}

// Read decodes the tokens from first on to [tokens, KVHeads, dim] floats. Either output is optional.
func (s *Sequence) Read(layer, first int, keys, values Tensor) (err error) {
	c := begin()
	defer c.end(&err)
	c.check(sys.SequenceRead(c.sequence(s, toRead), int64(layer), int64(first),
		c.tensor("keys", &keys), c.tensor("values", &values), c.stream()))
	return nil
}

// Reserve is [Batch.Reserve] for one sequence.
func (s *Sequence) Reserve(tokens int) error { return s.Batch().Reserve([]int{tokens}) }

// Append is [Batch.Append] for one sequence.
func (s *Sequence) Append(layer int, keys, values Tensor) error {
	return s.Batch().Append(layer, keys, values)
}

// Attend is [Batch.Attend] for one sequence.
func (s *Sequence) Attend(layer int, rows AttendRows, options *AttendOptions, output Tensor) error {
	return s.Batch().Attend(layer, rows, options, output)
}

// AttendSparse is [Batch.AttendSparse] for one sequence.
func (s *Sequence) AttendSparse(layer int, rows AttendRows, options *AttendOptions, sparse *SparseOptions, output Tensor) error {
	return s.Batch().AttendSparse(layer, rows, options, sparse, output)
}
