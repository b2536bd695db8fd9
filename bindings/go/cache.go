package kvsift

import (
	"unsafe"

	"kvsift/sys"
)

// PageTokens is the number of tokens in a page.
const PageTokens = sys.PageTokens

// CacheOptions are those of [Context.NewCache]. Give BudgetBytes or MaxTokens.
type CacheOptions struct {
	BudgetBytes  int    // The most that pages may take. Memory is committed only as it is used.
	MaxTokens    int    // The capacity in tokens: this many in every layer, in all sequences.
	MaxSequences int    // How many sequences those tokens may be spread over; 16 by default.
	RecentFormat string // The type of unsealed pages and page means: "f16" by default, or "bf16".
	RecentTokens int    // A page is sealed once this many tokens follow it; 64 by default, or None.
	MaxRollback  int    // Truncating by this many tokens loses nothing; 64 by default, or None.
	Seed         uint64 // Chooses the rotation.
}

// CacheUsage is what [Cache.Usage] reports. A page that sequences share counts once.
type CacheUsage struct {
	BytesUsed     int // In pages that are held or reserved.
	BytesFree     int // The capacity less BytesUsed.
	UnsealedPages int // Held or reserved, over all layers.
	SealedPages   int // Held or reserved, over all layers.
	Sequences     int // Live sequences.
}

// Cache is a pool of pages. Goroutines may use different sequences of one cache at once.
type Cache handle

// NewCache makes an empty cache of 1 to 4,096 layers.
func (context *Context) NewCache(layers []Layer, options CacheOptions) (_ *Cache, err error) {
	c := begin()
	defer c.end(&err)
	described := newList[*sys.Layer](c, len(layers))
	for index := range layers {
		described[index] = c.layer(&layers[index])
	}
	made := newValue[*sys.Cache](c)
	c.check(sys.CacheCreate(c.context(context), unsafe.SliceData(described), int64(len(layers)), c.cacheOptions(&options), made))
	return c.adoptCache(*made), nil
}

func (c *call) cacheOptions(options *CacheOptions) *sys.CacheOptions {
	return sized(c, sys.CacheOptions{
		BudgetBytes:  int64(options.BudgetBytes),
		MaxTokens:    int64(options.MaxTokens),
		MaxSequences: int64(options.MaxSequences),
		RecentFormat: c.optionalText("RecentFormat", options.RecentFormat),
		RecentTokens: int64(options.RecentTokens),
		MaxRollback:  int64(options.MaxRollback),
		Seed:         options.Seed,
	})
}

func (c *call) adoptCache(raw *sys.Cache) *Cache {
	return (*Cache)(c.adopt(unsafe.Pointer(raw), func(p unsafe.Pointer) { sys.CacheDestroy((*sys.Cache)(p)) }))
}

func (c *call) cache(cache *Cache) *sys.Cache {
	return (*sys.Cache)(c.use("cache", (*handle)(cache)))
}

// Close frees the handle. The pages go once its sequences are closed too.
func (cache *Cache) Close() error { return (*handle)(cache).close() }

// Usage reports how much of the capacity is in use.
func (cache *Cache) Usage() (_ CacheUsage, err error) {
	c := begin()
	defer c.end(&err)
	raw := sized(c, sys.CacheUsage{})
	c.check(sys.CacheGetUsage(c.cache(cache), raw))
	return CacheUsage{
		BytesUsed:     int(raw.BytesUsed),
		BytesFree:     int(raw.BytesFree),
		UnsealedPages: int(raw.UnsealedPages),
		SealedPages:   int(raw.SealedPages),
		Sequences:     int(raw.Sequences),
	}, nil
}

// LayerInfo describes a layer.
func (cache *Cache) LayerInfo(layer int) (_ LayerInfo, err error) {
	c := begin()
	defer c.end(&err)
	raw := sized(c, sys.LayerInfo{})
	c.check(sys.CacheGetLayerInfo(c.cache(cache), int64(layer), raw))
	return layerInfo(raw), nil
}
