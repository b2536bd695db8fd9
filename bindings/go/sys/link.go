package sys

// The copy of this module that is installed with kvsift links the static library instead.

// #cgo pkg-config: kvsift
import "C"
