package kvsift_test

import (
	"os"
	"path/filepath"
	"testing"

	. "kvsift"
)

func TestAProfileComesBack(t *testing.T) {
	path := filepath.Join(t.TempDir(), "profile.json")
	profile := &Profile{Model: "é", Layers: []ProfileLayer{
		{KVHeads: 2, KeyDim: 64, ValueDim: 32, Keys: "fib5", Values: "fib3", BudgetShare: 0.05}, {},
	}}
	ok(profile.Save(path))
	equal(t, must(LoadProfile(path)), profile)

	profile.Layers[0].Keys = "fib7"
	fails(t, profile.Save(path), InvalidArgument, "layer 0: keys")
	ok(os.WriteFile(path, []byte("{"), 0o600))
	fails(t, errorOf(LoadProfile(path)), DataLoss, "profile.json")
}
