use std::ptr;
use std::sync::Arc;

use crate::call::{int, read_text, Call};
use crate::handle::{raw_access, Handle};
use crate::parallel_for::spread_tasks;
use crate::{sys, Kernels, ParallelFor, Result};

/// The loaded library's version, as "major.minor.patch".
pub fn version() -> String {
    // SAFETY: the text is in static storage.
    unsafe { read_text(sys::kvs_version()) }
}

/// The instruction sets that this build can run on this processor, fastest first.
pub fn instruction_sets() -> Vec<String> {
    // SAFETY: any index is allowed, and the names are in static storage.
    unsafe {
        let names = (0..).map(|index| sys::kvs_instruction_set(index));
        names.take_while(|name| !name.is_null()).map(|name| read_text(name)).collect()
    }
}

/// Options of [`Context::new`].
#[derive(Clone, Debug, Default)]
pub struct ContextOptions<'a> {
    /// "cpu", the default; or "cuda" or "hip", optionally with a number, as in "cuda:1". A GPU
    /// ignores the next three.
    pub device: Option<&'a str>,
    /// Threads that work on a call, the caller's included. By default, one for each processor.
    pub threads: usize,
    /// One of [`instruction_sets`]. By default, `KVSIFT_ISA` or else the fastest.
    pub instruction_set: Option<&'a str>,
    /// The host's threads, in place of kvsift's own.
    pub parallel_for: Option<ParallelFor>,
    /// A GPU's fast kernels that are never to be launched.
    pub disabled_kernels: Kernels,
}

/// A device and its threads.
#[derive(Debug)]
pub struct Context(pub(crate) Handle<sys::kvs_context>);
raw_access!(Context, kvs_context);

impl Context {
    /// Makes a context.
    pub fn new(options: ContextOptions<'_>) -> Result<Self> {
        let call = Call::new();
        let host = options.parallel_for.map(Arc::new);
        let raw = sys::kvs_context_options {
            device: call.text("device", options.device)?,
            threads: int(options.threads),
            instruction_set: call.text("instruction_set", options.instruction_set)?,
            parallel_for: host.as_ref().and(Some(spread_tasks)),
            parallel_for_data: host.as_ref().map_or(ptr::null(), Arc::as_ptr).cast_mut().cast(),
            disabled_kernels: options.disabled_kernels.0,
            ..Default::default()
        };
        // SAFETY: every handle that is made from this one shares `host`, and so keeps it alive.
        unsafe {
            Handle::create(&host, sys::kvs_context_destroy, |made| {
                sys::kvs_context_create(&raw, made)
            })
        }
        .map(Self)
    }

    /// How many threads work on a call.
    pub fn threads(&self) -> usize {
        // SAFETY: the handle is live.
        unsafe { sys::kvs_context_threads(self.as_ptr()) as usize }
    }

    /// The instruction set that its kernels use.
    pub fn instruction_set(&self) -> String {
        // SAFETY: the handle is live, and the name is in static storage.
        unsafe { read_text(sys::kvs_context_instruction_set(self.as_ptr())) }
    }
}
