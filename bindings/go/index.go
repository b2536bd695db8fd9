package kvsift

import (
	"unsafe"

	"kvsift/sys"
)

// IndexOptions are those of [Context.NewIndex].
type IndexOptions struct {
	Format      string // A FibQuant format; "fib1" by default.
	ValueFormat string // How to keep the values; by default, as given.
	Seed        uint64 // Chooses the rotation.
	NoCentring  bool   // Store no means. Worse for real keys, which share an offset.
	Layer       int    // A label that Info gives back.
}

// IndexInfo is what [Index.Info] reports.
type IndexInfo struct {
	Tokens               int    // The number of keys in each head.
	Heads                int    // The KV heads that it covers.
	FirstHead            int    // The first of those: 0 unless one was selected.
	Layer                int    // The layer that it covers.
	Dim                  int    // Values in a key.
	ValueDim             int    // Values in a value; 0 if it has none.
	BlockSize, Codewords int    // The format's k and N.
	FirstCoded, EndCoded int    // The tokens that have codes: all, or a sequence's sealed pages.
	Bytes                int    // Its codes, scales and means; not the values.
	Kernel               string // The scan's kernel.
}

// Index estimates a query's dot product with every key.
type Index handle

// NewIndex builds an index over a copy of [tokens, heads, dim] finite floats. Any values are kept
// for [Index.Search] to return.
func (context *Context) NewIndex(keys, values Tensor, options *IndexOptions) (_ *Index, err error) {
	c := begin()
	defer c.end(&err)
	if options == nil {
		options = &IndexOptions{}
	}
	raw := sized(c, sys.IndexOptions{
		Format:      c.optionalText("Format", options.Format),
		ValueFormat: c.optionalText("ValueFormat", options.ValueFormat),
		Seed:        options.Seed,
		Flags:       flag(options.NoCentring, sys.IndexNoCentring),
		Layer:       int64(options.Layer),
	})
	made := newValue[*sys.Index](c)
	c.check(sys.IndexCreate(c.context(context), c.tensor("keys", &keys), c.tensor("values", &values), raw, c.stream(), made))
	return c.adoptIndex(*made, nil), nil
}

// Index makes a view of the index in one layer. It copies nothing, follows appends and truncation,
// and keeps the sequence's pages alive. Using it counts as reading the sequence.
func (s *Sequence) Index(layer int) (_ *Index, err error) {
	c := begin()
	defer c.end(&err)
	made := newValue[*sys.Index](c)
	c.check(sys.IndexOfSequence(c.sequence(s, toRead), int64(layer), made))
	return c.adoptIndex(*made, s.gate), nil
}

// SelectHead makes a view of one head. It copies nothing.
func (index *Index) SelectHead(head int) (_ *Index, err error) {
	c := begin()
	defer c.end(&err)
	made := newValue[*sys.Index](c)
	c.check(sys.IndexSelectHead(c.index(index), int64(head), made))
	return c.adoptIndex(*made, index.gate), nil
}

func (c *call) adoptIndex(raw *sys.Index, viewed *gate) *Index {
	h := c.adopt(unsafe.Pointer(raw), func(p unsafe.Pointer) { sys.IndexDestroy((*sys.Index)(p)) })
	h.gate = viewed
	return (*Index)(h)
}

func (c *call) index(index *Index) *sys.Index {
	raw := c.use("index", (*handle)(index))
	if index.gate != nil {
		c.enter(index.gate, toRead)
	}
	return (*sys.Index)(raw)
}

// Close frees the index.
func (index *Index) Close() error { return (*handle)(index).close() }

// Info describes the index.
func (index *Index) Info() (_ IndexInfo, err error) {
	c := begin()
	defer c.end(&err)
	raw := sized(c, sys.IndexInfo{})
	c.check(sys.IndexGetInfo(c.index(index), raw))
	return IndexInfo{
		Tokens:     int(raw.Tokens),
		Heads:      int(raw.Heads),
		FirstHead:  int(raw.FirstHead),
		Layer:      int(raw.Layer),
		Dim:        int(raw.Dim),
		ValueDim:   int(raw.ValueDim),
		BlockSize:  int(raw.BlockSize),
		Codewords:  int(raw.Codewords),
		FirstCoded: int(raw.FirstCoded),
		EndCoded:   int(raw.EndCoded),
		Bytes:      int(raw.Bytes),
		Kernel:     goText(raw.Kernel),
	}, nil
}

// Codec makes a codec with the index's codebook, rotation and scale rule.
func (index *Index) Codec() (_ *Codec, err error) {
	c := begin()
	defer c.end(&err)
	made := newValue[*sys.Codec](c)
	c.check(sys.IndexCodec(c.index(index), made))
	return c.adoptCodec(*made), nil
}

// Gram writes the codewords' dot products: [Codewords, Codewords] float32.
func (index *Index) Gram(gram Tensor) (err error) {
	c := begin()
	defer c.end(&err)
	c.check(sys.IndexGram(c.index(index), c.tensor("gram", &gram), c.stream()))
	return nil
}

// Read unpacks the tokens from first on: [count, heads, dim / BlockSize] int32 codes, [count,
// heads] float32 scales, and the [count, heads, dim] floats that each key was centred on. Each
// output is optional.
func (index *Index) Read(first int, codes, scales, means Tensor) (err error) {
	c := begin()
	defer c.end(&err)
	c.check(sys.IndexRead(c.index(index), int64(first),
		c.tensor("codes", &codes), c.tensor("scales", &scales), c.tensor("means", &means), c.stream()))
	return nil
}

// Divisors returns the [heads, dim] divisors of the centred keys, which are 1 except for outlier
// channels.
func (index *Index) Divisors() (_ []float32, err error) {
	info, err := index.Info()
	if err != nil {
		return nil, err
	}
	c := begin()
	defer c.end(&err)
	divisors := make([]float32, info.Heads*info.Dim)
	c.check(sys.IndexReadDivisors(c.index(index), pinned(c, divisors), int64(len(divisors))))
	return divisors, nil
}
