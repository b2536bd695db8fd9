use std::fmt;
use std::ops::BitOr;

use crate::call::{int, read_text, Call};
use crate::error::check;
use crate::{sys, Context, Result};

/// Kinds of device.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
#[non_exhaustive]
#[repr(i32)]
pub enum DeviceType {
    /// The host.
    #[default]
    Cpu = sys::KVS_DEVICE_CPU,
    /// An NVIDIA GPU.
    Cuda = sys::KVS_DEVICE_CUDA,
    /// An AMD GPU.
    Hip = sys::KVS_DEVICE_HIP,
    /// Host memory that CUDA has pinned. Only a tensor can name it, and it counts as the CPU's.
    CudaHost = sys::KVS_DEVICE_CUDA_HOST,
    /// Likewise for HIP.
    HipHost = sys::KVS_DEVICE_HIP_HOST,
}

impl DeviceType {
    #[inline]
    pub(crate) fn is_gpu(self) -> bool {
        matches!(self, Self::Cuda | Self::Hip)
    }
}

/// Where memory lives. The default is the host.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub struct Device {
    /// The kind of device.
    pub kind: DeviceType,
    /// Which device of that kind.
    pub id: i32,
}

impl fmt::Display for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            DeviceType::Cuda => write!(formatter, "cuda:{}", self.id),
            DeviceType::Hip => write!(formatter, "hip:{}", self.id),
            _ => formatter.write_str("cpu"),
        }
    }
}

/// A set of a GPU's families of fast kernels. General kernels stand in for one that is off.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub struct Kernels(pub(crate) u64);

impl Kernels {
    /// FlashAttention-2.
    pub const PREFILL: Self = Self(sys::KVS_KERNELS_PREFILL as u64);
    /// Split-K decode.
    pub const DECODE: Self = Self(sys::KVS_KERNELS_DECODE as u64);
    /// FlashAttention-3.
    pub const HOPPER: Self = Self(sys::KVS_KERNELS_HOPPER as u64);
    /// The scan of a small index.
    pub const SCAN: Self = Self(sys::KVS_KERNELS_SCAN as u64);
    /// Indexer scores on matrix instructions.
    pub const INDEXER: Self = Self(sys::KVS_KERNELS_INDEXER as u64);
    /// Latent attention on matrix instructions.
    pub const LATENT: Self = Self(sys::KVS_KERNELS_LATENT as u64);
    /// Vectorised matrix-vector products.
    pub const GEMV: Self = Self(sys::KVS_KERNELS_GEMV as u64);

    /// Whether it has no family.
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Whether it has all of those.
    pub fn contains(self, families: Self) -> bool {
        self.0 & families.0 == families.0
    }
}

impl BitOr for Kernels {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// A GPU's memory, in bytes.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Memory {
    /// What no process holds.
    pub free: usize,
    /// All of it.
    pub total: usize,
}

/// What planning knows of a device, which need not be present.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct DeviceInfo {
    /// The kind of device.
    pub kind: DeviceType,
    /// An instruction set such as "avx2", or a GPU's such as "sm_90" or "gfx942".
    pub architecture: String,
    /// Threads, multiprocessors or compute units.
    pub processors: usize,
    /// Shared memory that a GPU's block may take; by default, what its architecture has.
    pub shared_bytes: usize,
    /// Those that are switched off, by request or by the self-check.
    pub disabled_kernels: Kernels,
    /// Those that failed the self-check. Planning ignores this and the rest.
    pub failed_kernels: Kernels,
    /// Which device of its kind.
    pub id: i32,
    /// A GPU's product name.
    pub name: String,
}

/// How well a device handles a format at a head size.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Support {
    /// Not at all.
    Unsupported,
    /// With a general kernel, which is slower.
    Supported,
    /// With a tuned kernel.
    Tuned,
}

/// Measures the most bytes that this process can use, within its limits and its cgroup's.
pub fn host_memory() -> Result<usize> {
    let mut bytes = 0;
    // SAFETY: the pointer is to a local.
    unsafe { check(sys::kvs_host_memory(&mut bytes)) }?;
    Ok(bytes as usize)
}

impl Context {
    /// Describes the device. To plan for a host's own workers, change `processors`.
    pub fn device_info(&self) -> Result<DeviceInfo> {
        // SAFETY: the function fills the struct.
        let raw = unsafe { self.0.ask(sys::kvs_context_get_device_info) }?;
        Ok(DeviceInfo {
            kind: match raw.r#type as i32 {
                sys::KVS_DEVICE_CUDA => DeviceType::Cuda,
                sys::KVS_DEVICE_HIP => DeviceType::Hip,
                _ => DeviceType::Cpu,
            },
            // SAFETY: the text is in static storage.
            architecture: unsafe { read_text(raw.architecture) },
            processors: raw.processors as usize,
            shared_bytes: raw.shared_bytes as usize,
            disabled_kernels: Kernels(raw.disabled_kernels),
            failed_kernels: Kernels(raw.failed_kernels),
            id: raw.id as i32,
            // SAFETY: likewise.
            name: unsafe { read_text(raw.name) },
        })
    }

    /// Where its tensors must be.
    pub fn device(&self) -> Result<Device> {
        self.device_info().map(|info| Device { kind: info.kind, id: info.id })
    }

    /// Measures a GPU's memory, as for choosing a cache's capacity.
    pub fn memory(&self) -> Result<Memory> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the handle is live.
        unsafe { check(sys::kvs_context_get_memory(self.as_ptr(), &mut free, &mut total)) }?;
        Ok(Memory { free: free as usize, total: total as usize })
    }
}

impl DeviceInfo {
    pub(crate) fn raw(&self, call: &Call) -> Result<*const sys::kvs_device_info> {
        Ok(call.put(sys::kvs_device_info {
            r#type: self.kind as i64,
            architecture: call.text("architecture", self.architecture.as_str())?,
            processors: int(self.processors),
            shared_bytes: int(self.shared_bytes),
            disabled_kernels: self.disabled_kernels.0,
            ..Default::default()
        }))
    }

    /// Says whether the device attends over a format at a head size.
    pub fn supports(&self, format: &str, head_dim: usize) -> Result<Support> {
        let call = Call::new();
        let (device, format) = (self.raw(&call)?, call.text("format", format)?);
        let mut support = 0;
        // SAFETY: the arguments outlive the call.
        unsafe { check(sys::kvs_device_supports(device, format, int(head_dim), &mut support)) }?;
        Ok(match support {
            sys::KVS_UNSUPPORTED => Support::Unsupported,
            sys::KVS_TUNED => Support::Tuned,
            _ => Support::Supported,
        })
    }
}
