package kvsift

import "kvsift/sys"

// Layer describes one layer; see [sys.Layer].
type Layer struct {
	KVHeads      int    // 1 to 1,024.
	KeyDim       int    // A multiple of 8, up to 1,024.
	ValueDim     int    // Likewise; KeyDim by default.
	Keys         string // The keys' format; "fib4" by default.
	Values       string // The values' format; "fib4" by default.
	Window       int    // If not 0, a query sees this many tokens, and older pages are freed.
	ValuesInKeys bool   // Values are the first ValueDim channels of the keys, as in MLA.
	Shared       bool   // It stores nothing and reads SourceLayer, whose shape, formats and window it has.
	SourceLayer  int    // With Shared, the earlier layer to read.
	Index        string // The FibQuant format of an index, which sparse attention needs.
	Ratio        int    // If not 0, an entry layer with an entry for this many tokens: 1, 4 or 128.
	Rope         *Rope  // How the model has turned the keys, for [Sequence.Shift].
	KeepFirst    int    // With a Window, every query also sees this many first tokens.
}

func (c *call) layer(layer *Layer) *sys.Layer {
	return sized(c, sys.Layer{
		KVHeads:     int64(layer.KVHeads),
		KeyDim:      int64(layer.KeyDim),
		ValueDim:    int64(layer.ValueDim),
		Keys:        c.optionalText("Keys", layer.Keys),
		Values:      c.optionalText("Values", layer.Values),
		Window:      int64(layer.Window),
		Flags:       flag(layer.Shared, sys.LayerShared) | flag(layer.ValuesInKeys, sys.LayerValuesInKeys),
		SourceLayer: int64(layer.SourceLayer),
		Index:       c.optionalText("Index", layer.Index),
		Ratio:       int64(layer.Ratio),
		Rope:        c.rope(layer.Rope),
		KeepFirst:   int64(layer.KeepFirst),
	})
}

// LayerInfo is a layer with its defaults filled in. A shared layer reports its source.
type LayerInfo struct {
	KVHeads, KeyDim, ValueDim, Window, Ratio, KeepFirst int

	UnsealedPageBytes int    // One unsealed page, all heads.
	SealedPageBytes   int    // One sealed page, all heads; 0 if the layer never seals.
	Kernel            string // The kernels that attend to its keys and values.
	Index             string // The index's format, if it has one.
}

func layerInfo(raw *sys.LayerInfo) LayerInfo {
	return LayerInfo{
		KVHeads:           int(raw.KVHeads),
		KeyDim:            int(raw.KeyDim),
		ValueDim:          int(raw.ValueDim),
		Window:            int(raw.Window),
		Ratio:             int(raw.Ratio),
		KeepFirst:         int(raw.KeepFirst),
		UnsealedPageBytes: int(raw.UnsealedPageBytes),
		SealedPageBytes:   int(raw.SealedPageBytes),
		Kernel:            goText(raw.Kernel),
		Index:             goText(raw.Index),
	}
}
