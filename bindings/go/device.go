package kvsift

import (
	"fmt"

	"kvsift/sys"
)

// DeviceType is a kind of device.
type DeviceType int32

// The kinds of device.
const (
	CPU  DeviceType = sys.DeviceCPU
	CUDA DeviceType = sys.DeviceCUDA
	HIP  DeviceType = sys.DeviceHIP

	// Host memory that a GPU's driver has pinned. Only a tensor can name it, and it counts as the CPU's.
	CUDAHost DeviceType = sys.DeviceCUDAHost
	HIPHost  DeviceType = sys.DeviceHIPHost
)

// Device says where memory lives.
type Device struct {
	Type DeviceType
	ID   int32
}

// String names it as [ContextOptions] does.
func (device Device) String() string {
	switch device.Type {
	case CUDA:
		return fmt.Sprintf("cuda:%d", device.ID)
	case HIP:
		return fmt.Sprintf("hip:%d", device.ID)
	}
	return "cpu"
}

func (device Device) isHost() bool {
	return device.Type == CPU || device.Type == CUDAHost || device.Type == HIPHost
}

// Kernels is a set of a GPU's families of fast kernels. General kernels stand in for one that is off.
type Kernels uint64

// The families.
const (
	KernelsPrefill Kernels = sys.KernelsPrefill // FlashAttention-2.
	KernelsDecode  Kernels = sys.KernelsDecode  // Split-K decode.
	KernelsHopper  Kernels = sys.KernelsHopper  // FlashAttention-3.
	KernelsScan    Kernels = sys.KernelsScan    // The scan of a small index.
	KernelsIndexer Kernels = sys.KernelsIndexer // Indexer scores on matrix instructions.
	KernelsLatent  Kernels = sys.KernelsLatent  // Latent attention on matrix instructions.
	KernelsGemv    Kernels = sys.KernelsGemv    // Vectorised matrix-vector products.
)

// DeviceInfo is what planning knows of a device, which need not be present.
type DeviceInfo struct {
	Type         DeviceType
	Architecture string // An instruction set such as "avx2", or a GPU's such as "sm_90".
	Processors   int    // Threads, multiprocessors or compute units.
	SharedBytes  int    // What a GPU's block may take; by default, what its architecture has.

	DisabledKernels Kernels // Switched off, by request or by the self-check.
	FailedKernels   Kernels // Failed the self-check. Planning ignores this and the rest.
	ID              int32   // Which device of its type.
	Name            string  // A GPU's product name.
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

		DisabledKernels: Kernels(raw.DisabledKernels),
		FailedKernels:   Kernels(raw.FailedKernels),
		ID:              int32(raw.ID),
		Name:            goText(raw.Name),
	}, nil
}

func (c *call) deviceOf(context *Context) Device {
	raw := sized(c, sys.DeviceInfo{})
	c.check(sys.ContextGetDeviceInfo(c.context(context), raw))
	return Device{DeviceType(raw.Type), int32(raw.ID)}
}

// HostMemory measures the most bytes that this process can use, within its limits and its cgroup's.
func HostMemory() (_ int, err error) {
	c := begin()
	defer c.end(&err)
	bytes := newValue[int64](c)
	c.check(sys.HostMemory(bytes))
	return int(*bytes), nil
}

// Memory measures a GPU's memory in bytes, as for choosing a cache's capacity.
func (context *Context) Memory() (free, total int, err error) {
	c := begin()
	defer c.end(&err)
	raw := newValue[[2]int64](c)
	c.check(sys.ContextGetMemory(c.context(context), &raw[0], &raw[1]))
	return int(raw[0]), int(raw[1]), nil
}

func (c *call) deviceInfo(device DeviceInfo) *sys.DeviceInfo {
	return sized(c, sys.DeviceInfo{
		Type:         int64(device.Type),
		Architecture: c.text("Architecture", device.Architecture),
		Processors:   int64(device.Processors),
		SharedBytes:  int64(device.SharedBytes),

		DisabledKernels: uint64(device.DisabledKernels),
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
