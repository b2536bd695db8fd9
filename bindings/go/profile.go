package kvsift

import (
	"unsafe"

	"kvsift/sys"
)

// ProfileLayer is one layer of a [Profile]. The zero value is a layer that has no cache of its own.
type ProfileLayer struct {
	KVHeads     int
	KeyDim      int
	ValueDim    int     // KeyDim by default.
	Keys        string  // The keys' format; "fib4" by default.
	Values      string  // The values' format; likewise.
	BudgetShare float64 // The fraction of the tokens that sparse attention reads; 0 for dense.
}

// Profile gives each layer of a model its formats. It is checked when it is saved or loaded.
type Profile struct {
	Model  string // Names the model, or is empty. It may hold control characters.
	Layers []ProfileLayer
}

// LoadProfile reads a profile's JSON file. An error names the file, the layer and the cause.
func LoadProfile(path string) (_ *Profile, err error) {
	c := begin()
	defer c.end(&err)
	made := newValue[*sys.Profile](c)
	c.check(sys.ProfileLoad(c.text("path", path), made))
	defer sys.ProfileDestroy(*made)
	layers := make([]ProfileLayer, sys.ProfileLayerCount(*made))
	raw := sized(c, sys.ProfileLayer{})
	for index := range layers {
		c.check(sys.ProfileGetLayer(*made, int64(index), raw))
		layers[index] = ProfileLayer{
			KVHeads:     int(raw.KVHeads),
			KeyDim:      int(raw.KeyDim),
			ValueDim:    int(raw.ValueDim),
			Keys:        goText(raw.Keys),
			Values:      goText(raw.Values),
			BudgetShare: raw.BudgetShare,
		}
	}
	return &Profile{Model: goText(sys.ProfileModel(*made)), Layers: layers}, nil
}

// Save writes the profile as JSON, and replaces any file at path atomically.
func (profile *Profile) Save(path string) (err error) {
	c := begin()
	defer c.end(&err)
	if profile == nil {
		c.invalid("the profile is nil")
	}
	described := newList[*sys.ProfileLayer](c, len(profile.Layers))
	for index, layer := range profile.Layers {
		described[index] = sized(c, sys.ProfileLayer{
			KVHeads:     int64(layer.KVHeads),
			KeyDim:      int64(layer.KeyDim),
			ValueDim:    int64(layer.ValueDim),
			Keys:        c.optionalText("Keys", layer.Keys),
			Values:      c.optionalText("Values", layer.Values),
			BudgetShare: layer.BudgetShare,
		})
	}
	c.check(sys.ProfileSave(c.text("path", path), unsafe.SliceData(described), int64(len(described)),
		c.text("Model", profile.Model)))
	return nil
}
