package kvsift

import (
	"unsafe"

	"kvsift/sys"
)

// SealedPage + i stands, in a page table, for page i of the sealed pool.
const SealedPage = sys.SealedPage

// PageFormatOptions are those of [Context.NewPageFormat].
type PageFormatOptions struct {
	RecentFormat string // The type of page means: "f16" by default, or "bf16".
	Seed         uint64 // Chooses the rotation.
	// Divisors come from [PageFormat.FitDivisors]. Without them, keys with outlier channels are
	// refused. Pages must be read with the divisors that sealed them.
	Divisors []float32
}

// SealOptions are those of [PageFormat.SealWith].
type SealOptions struct {
	// KeysOnly or ValuesOnly seals that side and leaves the other's bytes, whose tensor is left out.
	// Each side alone, in either order, gives the bytes of one call.
	KeysOnly, ValuesOnly bool
	// LiveSlots has a mask for each page, with bit s set if slot s holds a token; or is nil. Other
	// slots may hold anything, and are stored as zeros. Attention must hide them.
	LiveSlots []uint64
	Threads   int // The most CPU threads for this call; by default, all of the context's.
}

// PageFormat is how one layer's pages are sealed and indexed, for an engine that owns its pages.
type PageFormat handle

// NewPageFormat makes the format of a layer that is compressed or has an index, and has no window.
func (context *Context) NewPageFormat(layer Layer, options *PageFormatOptions) (_ *PageFormat, err error) {
	c := begin()
	defer c.end(&err)
	if options == nil {
		options = &PageFormatOptions{}
	}
	raw := sized(c, sys.PageFormatOptions{
		RecentFormat: c.optionalText("RecentFormat", options.RecentFormat),
		Seed:         options.Seed,
		Divisors:     pinned(c, options.Divisors),
		DivisorCount: int64(len(options.Divisors)),
	})
	made := newValue[*sys.PageFormat](c)
	c.check(sys.PageFormatCreate(c.context(context), c.layer(&layer), raw, made))
	destroy := func(p unsafe.Pointer) { sys.PageFormatDestroy((*sys.PageFormat)(p)) }
	return (*PageFormat)(c.adopt(unsafe.Pointer(*made), destroy)), nil
}

func (c *call) pageFormat(format *PageFormat) *sys.PageFormat {
	return (*sys.PageFormat)(c.use("page format", (*handle)(format)))
}

// Close frees the format.
func (format *PageFormat) Close() error { return (*handle)(format).close() }

// Info describes the format. SealedPageBytes is the size of a page.
func (format *PageFormat) Info() (_ LayerInfo, err error) {
	c := begin()
	defer c.end(&err)
	raw := sized(c, sys.LayerInfo{})
	c.check(sys.PageFormatGetInfo(c.pageFormat(format), raw))
	return layerInfo(raw), nil
}

// FitDivisors fits [KVHeads, KeyDim] divisors to [tokens, KVHeads, KeyDim] floats: 64 tokens or more
// from the start of a typical sequence.
func (format *PageFormat) FitDivisors(keys Tensor) (_ []float32, err error) {
	info, err := format.Info()
	if err != nil {
		return nil, err
	}
	c := begin()
	defer c.end(&err)
	divisors := make([]float32, info.KVHeads*info.KeyDim)
	c.check(sys.PagesFitDivisors(c.pageFormat(format), c.tensor("keys", &keys), pinned(c, divisors),
		int64(len(divisors)), c.stream()))
	return divisors, nil
}

// Seal writes page sources[i] of [pages, 64, KVHeads, dim] floats as page targets[i] of sealed,
// which is [sealedPages, SealedPageBytes] bytes aligned to 16. Tokens that were read from a target
// and are unchanged keep their codes.
func (format *PageFormat) Seal(keys, values Tensor, sources, targets []int, sealed Tensor) error {
	return format.SealWith(keys, values, sources, targets, nil, sealed)
}

// SealWith is Seal for one side of each page, for some of its slots, or on fewer threads.
func (format *PageFormat) SealWith(keys, values Tensor, sources, targets []int, options *SealOptions, sealed Tensor) (err error) {
	c := begin()
	defer c.end(&err)
	if options == nil {
		options = &SealOptions{}
	}
	count := len(sources)
	if options.LiveSlots != nil && len(options.LiveSlots) != count {
		c.invalid("LiveSlots has %d elements; it must have %d", len(options.LiveSlots), count)
	}
	raw := sized(c, sys.SealOptions{
		Flags:     flag(options.KeysOnly, sys.SealKeysOnly) | flag(options.ValuesOnly, sys.SealValuesOnly),
		LiveSlots: pinned(c, options.LiveSlots),
		Threads:   int64(options.Threads),
	})
	c.check(sys.PagesSealWith(c.pageFormat(format), c.tensor("keys", &keys), c.tensor("values", &values),
		c.counts("sources", sources, count), c.counts("targets", targets, count), int64(count),
		raw, c.tensor("sealed", &sealed), c.stream()))
	return nil
}

// Read decodes pages of sealed to [len(sources) * 64, KVHeads, dim] floats. Either output is
// optional.
func (format *PageFormat) Read(sealed Tensor, sources []int, keys, values Tensor) (err error) {
	c := begin()
	defer c.end(&err)
	c.check(sys.PagesRead(c.pageFormat(format), c.tensor("sealed", &sealed),
		c.counts("sources", sources, len(sources)), int64(len(sources)),
		c.tensor("keys", &keys), c.tensor("values", &values), c.stream()))
	return nil
}
