use std::sync::Arc;
use std::{fmt, ptr};

use crate::error::check;
use crate::{sys, ParallelFor, Result};

/// The caller's parallel-for, which C may call for as long as anything made from a context lives.
pub(crate) type Host = Option<Arc<ParallelFor>>;

/// Keeps an object of any type alive.
pub(crate) type Kept = Arc<dyn fmt::Debug + Send + Sync>;

/// Destroys an object of the C API.
struct Owner<T> {
    raw: *mut T,
    destroy: unsafe extern "C" fn(*mut T),
    _host: Host,
}

// SAFETY: no object is tied to a thread.
unsafe impl<T> Send for Owner<T> {}
// SAFETY: it only destroys.
unsafe impl<T> Sync for Owner<T> {}

/// Owns an object of the C API, with any streams and graphs that need it.
pub(crate) struct Handle<T> {
    raw: *mut T,
    owner: Kept,
    pub host: Host,
}

// SAFETY: no object is tied to a thread.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: threads may share every object but a sequence that is changing, which takes `&mut`.
unsafe impl<T> Sync for Handle<T> {}

impl<T: 'static> Handle<T> {
    /// `make` must call a C constructor of the objects that `destroy` frees.
    pub unsafe fn create(
        host: &Host,
        destroy: unsafe extern "C" fn(*mut T),
        make: impl FnOnce(*mut *mut T) -> *mut sys::kvs_error,
    ) -> Result<Self> {
        let mut raw = ptr::null_mut();
        check(make(&mut raw))?;
        let owner = Arc::new(Owner { raw, destroy, _host: host.clone() });
        Ok(Self { raw, owner, host: host.clone() })
    }

    pub fn keep(&self) -> Kept {
        self.owner.clone()
    }

    pub fn share(&self) -> Self {
        Self { raw: self.raw, owner: self.keep(), host: self.host.clone() }
    }

    #[inline]
    pub fn raw(&self) -> *mut T {
        self.raw
    }

    /// Fills a struct that begins with `struct_size`. `get` must be a C function that does so.
    pub unsafe fn ask<Info: Default>(
        &self,
        get: unsafe extern "C" fn(*const T, *mut Info) -> *mut sys::kvs_error,
    ) -> Result<Info> {
        let mut info = Info::default();
        check(get(self.raw, &mut info))?;
        Ok(info)
    }
}

impl<T> Drop for Owner<T> {
    fn drop(&mut self) {
        // SAFETY: nothing else owns the object.
        unsafe { (self.destroy)(self.raw) }
    }
}

impl<T> fmt::Debug for Owner<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.raw.fmt(formatter)
    }
}

impl<T> fmt::Debug for Handle<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.owner.fmt(formatter)
    }
}

/// Gives a wrapper its way down to the raw layer.
macro_rules! raw_access {
    ($wrapper:ty, $raw:ident) => {
        impl $wrapper {
            /// The handle, for calls of [`sys`](crate::sys). It is still owned by `self`.
            #[inline]
            pub fn as_ptr(&self) -> *mut $crate::sys::$raw {
                self.0.raw()
            }
        }
    };
}
pub(crate) use raw_access;
