use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr;

use crate::call::int;
use crate::handle::Handle;
use crate::{sys, DType, Device, Element, Error, Result, Stream};

const MAX_AXES: usize = 4;

/// What a `kvs_tensor` says, with the shape and strides held in place.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub data: *mut c_void,
    pub device: Device,
    pub dtype: DType,
    pub axes: usize,
    pub shape: [i64; MAX_AXES],
    pub strides: Option<[i64; MAX_AXES]>,
    pub stream: *const Stream,
    pub memory: *const Handle<sys::kvs_buffer>,
}

// SAFETY: it is only ever held beside a borrow of what it points to, which is `Send` and `Sync`.
unsafe impl Send for Layout {}
// SAFETY: likewise.
unsafe impl Sync for Layout {}

fn padded(sizes: &[usize]) -> [i64; MAX_AXES] {
    std::array::from_fn(|axis| sizes.get(axis).map_or(0, |&size| int(size)))
}

/// How many elements lie from the first that a view can reach to the last.
fn reach(shape: &[usize], strides: Option<&[usize]>) -> Option<usize> {
    match strides {
        _ if shape.contains(&0) => Some(0),
        None => shape.iter().try_fold(1, |count: usize, &size| count.checked_mul(size)),
        Some(strides) => shape.iter().zip(strides).try_fold(1, |end: usize, (size, &stride)| {
            end.checked_add((size - 1).checked_mul(stride)?)
        }),
    }
}

impl Layout {
    #[inline]
    fn new(
        data: *mut c_void,
        device: Device,
        dtype: DType,
        shape: &[usize],
        strides: Option<&[usize]>,
    ) -> Result<Self> {
        let axes = shape.len();
        if !(1..=MAX_AXES).contains(&axes) {
            return Err(Error::invalid(format!("shape {shape:?} must have 1 to {MAX_AXES} axes")));
        }
        if let Some(strides) = strides.filter(|strides| strides.len() != axes) {
            return Err(Error::invalid(format!("strides {strides:?} must have {axes} axes")));
        }
        Ok(Self {
            data,
            device,
            dtype,
            axes,
            shape: padded(shape),
            strides: strides.map(padded),
            stream: ptr::null(),
            memory: ptr::null(),
        })
    }

    #[inline]
    pub fn of_slice<T: Element>(
        data: *mut [T],
        length: usize,
        shape: &[usize],
        strides: Option<&[usize]>,
    ) -> Result<Self> {
        let layout = Self::new(data.cast(), Device::default(), T::DTYPE, shape, strides)?;
        match reach(shape, strides) {
            Some(needed) if needed == length || (needed < length && strides.is_some()) => {
                Ok(layout)
            }
            Some(needed) => Err(Error::invalid(format!(
                "shape {shape:?} spans {needed} elements, but the slice has {length}"
            ))),
            None => Err(Error::invalid(format!("shape {shape:?} is too large: it overflows"))),
        }
    }
}

/// An input: a view of the caller's memory, with 1 to 4 axes.
#[derive(Clone, Copy, Debug)]
pub struct Tensor<'a>(pub(crate) Layout, pub(crate) PhantomData<&'a [u8]>);

impl<'a> Tensor<'a> {
    /// A row-major view of the whole slice.
    pub fn new<T: Element>(data: &'a [T], shape: &[usize]) -> Result<Self> {
        let pointer = (data as *const [T]).cast_mut();
        Ok(Self(Layout::of_slice(pointer, data.len(), shape, None)?, PhantomData))
    }

    /// A view that starts at the slice's first element and stays within it. Strides count elements.
    pub fn strided<T: Element>(data: &'a [T], shape: &[usize], strides: &[usize]) -> Result<Self> {
        let pointer = (data as *const [T]).cast_mut();
        Ok(Self(Layout::of_slice(pointer, data.len(), shape, Some(strides))?, PhantomData))
    }

    /// A view of memory that no slice describes. Without strides it is row-major.
    ///
    /// # Safety
    ///
    /// Every element of the view must be valid on `device`, and stay unchanged, for `'a` and until
    /// the device has finished the calls, and the launches of graphs, that took it.
    pub unsafe fn from_raw_parts(
        data: *const c_void,
        device: Device,
        dtype: DType,
        shape: &[usize],
        strides: Option<&[usize]>,
    ) -> Result<Self> {
        Ok(Self(Layout::new(data.cast_mut(), device, dtype, shape, strides)?, PhantomData))
    }

    /// The same view, for a call on this stream. It orders nothing; see [`Stream::wait`].
    pub fn on(self, stream: &'a Stream) -> Result<Self> {
        stream.require_device("the tensor", self.0.device)?;
        Ok(Self(Layout { stream, ..self.0 }, PhantomData))
    }
}

/// An output: a view of the caller's memory that a call writes to.
#[derive(Debug)]
pub struct TensorMut<'a>(pub(crate) Layout, pub(crate) PhantomData<&'a mut [u8]>);

impl<'a> TensorMut<'a> {
    /// A row-major view of the whole slice.
    pub fn new<T: Element>(data: &'a mut [T], shape: &[usize]) -> Result<Self> {
        let length = data.len();
        Ok(Self(Layout::of_slice(data, length, shape, None)?, PhantomData))
    }

    /// A view that starts at the slice's first element and stays within it. Strides count elements.
    pub fn strided<T: Element>(
        data: &'a mut [T],
        shape: &[usize],
        strides: &[usize],
    ) -> Result<Self> {
        let length = data.len();
        Ok(Self(Layout::of_slice(data, length, shape, Some(strides))?, PhantomData))
    }

    /// A view of memory that no slice describes. Without strides it is row-major.
    ///
    /// # Safety
    ///
    /// Every element of the view must be valid on `device`, and used by nothing else, for `'a` and
    /// until the device has finished the calls, and the launches of graphs, that took it.
    pub unsafe fn from_raw_parts(
        data: *mut c_void,
        device: Device,
        dtype: DType,
        shape: &[usize],
        strides: Option<&[usize]>,
    ) -> Result<Self> {
        Ok(Self(Layout::new(data, device, dtype, shape, strides)?, PhantomData))
    }

    /// The same view, for a call on this stream. It orders nothing; see [`Stream::wait`].
    pub fn on(self, stream: &'a Stream) -> Result<Self> {
        Ok(Self(Tensor(self.0, PhantomData).on(stream)?.0, PhantomData))
    }

    /// Lends the view to one call, and keeps it for the next.
    pub fn reborrow(&mut self) -> TensorMut<'_> {
        TensorMut(self.0, PhantomData)
    }

    /// The same view, as an input.
    pub fn as_tensor(&self) -> Tensor<'_> {
        Tensor(self.0, PhantomData)
    }
}

/// An argument that becomes a pointer to a `kvs_tensor`, or null.
pub(crate) trait Argument {
    fn layout(&self) -> Option<&Layout>;
}

impl Argument for Tensor<'_> {
    fn layout(&self) -> Option<&Layout> {
        Some(&self.0)
    }
}

impl Argument for TensorMut<'_> {
    fn layout(&self) -> Option<&Layout> {
        Some(&self.0)
    }
}

impl<T: Argument> Argument for Option<T> {
    fn layout(&self) -> Option<&Layout> {
        self.as_ref()?.layout()
    }
}
