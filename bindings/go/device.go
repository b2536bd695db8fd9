package kvsift

import "kvsift/sys"

// DeviceInfo is what planning knows of a device, which need not be present.
type DeviceInfo struct {
	Type         DeviceType
	Architecture string // An instruction set such as "avx2", or a GPU's such as "sm_90".
	Processors   int    // Threads, multiprocessors or compute units.
	SharedBytes  int    // What a GPU's block may take; by default, what its architecture has.
}

// Support says how well a device handles a format at a head size.
type Support int32

// The levels of support.
const (
	Unsupported Support = sys.Unsupported // Not at all.
	Supported   Support = sys.Supported   // With a general kernel, which is slower.
	Tuned       Support = sys.Tuned       // With a tuned kernel.
)

// DeviceInfo describes the device. To plan for a host's own workers, change Processors.
func (context *Context) DeviceInfo() (_ DeviceInfo, err error) {
	c := begin()
	defer c.end(&err)
	raw := sized(c, sys.DeviceInfo{})
	c.check(sys.ContextGetDeviceInfo(c.context(context), raw))
	return DeviceInfo{
		Type:         DeviceType(raw.Type),
		Architecture: goText(raw.Architecture),
		Processors:   int(raw.Processors),
		SharedBytes:  int(raw.SharedBytes),
	}, nil
}

func (c *call) deviceInfo(device DeviceInfo) *sys.DeviceInfo {
	return sized(c, sys.DeviceInfo{
		Type:         int64(device.Type),
		Architecture: c.text("Architecture", device.Architecture),
		Processors:   int64(device.Processors),
		SharedBytes:  int64(device.SharedBytes),
	})
}

// Supports says whether the device attends over a format at a head size.
func (device DeviceInfo) Supports(format string, headDim int) (_ Support, err error) {
	c := begin()
	defer c.end(&err)
	support := newValue[int32](c)
	c.check(sys.DeviceSupports(c.deviceInfo(device), c.text("format", format), int64(headDim), support))
	return Support(*support), nil
}
