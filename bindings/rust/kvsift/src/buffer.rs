use std::ffi::c_void;
use std::marker::PhantomData;
use std::mem::{size_of, size_of_val};
use std::ops::Range;
use std::ptr;

use crate::call::int;
use crate::error::check;
use crate::graph::{keep_if_recording, route};
use crate::handle::Handle;
use crate::tensor::Layout;
use crate::{sys, Code, Element, Error, Result, Stream, Tensor, TensorMut};

const ZEROS_AT_A_TIME: usize = 4096;

/// Elements in a device's memory, with the stream that their copies and views go to.
///
/// Borrows end when a call returns, though a GPU may not have begun it. That is safe: dropping a
/// buffer waits for the device, a [`Graph`](crate::Graph) keeps those that it recorded, and copies
/// are done with the host's memory when they return.
#[derive(Debug)]
pub struct Buffer<T> {
    memory: Handle<sys::kvs_buffer>,
    stream: Stream,
    length: usize,
    elements: PhantomData<T>,
}

impl<T: Element> Buffer<T> {
    /// Its contents must be written before it is handed out.
    fn allocate(stream: &Stream, length: usize) -> Result<Self> {
        let (context, bytes) = (stream.context(), int(length.saturating_mul(size_of::<T>())));
        // SAFETY: the context is live.
        let memory = unsafe {
            Handle::create(&context.host, sys::kvs_buffer_destroy, |made| {
                sys::kvs_buffer_create(context.raw(), bytes, made)
            })
        }?;
        Ok(Self { memory, stream: stream.clone(), length, elements: PhantomData })
    }

    /// A copy of a slice.
    pub fn from_slice(stream: &Stream, elements: &[T]) -> Result<Self> {
        let buffer = Self::allocate(stream, elements.len())?;
        // SAFETY: the buffer is new, and of the slice's size.
        unsafe {
            buffer.write(0, elements.as_ptr().cast(), size_of_val(elements), stream.as_ptr())
        }?;
        Ok(buffer)
    }

    /// `length` elements whose bits are zero.
    pub fn zeros(stream: &Stream, length: usize) -> Result<Self> {
        let buffer = Self::allocate(stream, length)?;
        let (bytes, zeros) = (length * size_of::<T>(), [0_u8; ZEROS_AT_A_TIME]);
        let (context, start) = (stream.context().raw(), buffer.as_ptr().cast::<c_void>());
        let mut done = bytes.min(zeros.len());
        // SAFETY: the buffer is new, and each copy doubles its zeros without passing its end.
        unsafe {
            buffer.write(0, zeros.as_ptr().cast(), done, stream.as_ptr())?;
            while done < bytes {
                let (more, to) = (done.min(bytes - done), start.wrapping_byte_add(done));
                check(sys::kvs_copy_on_device(context, start, int(more), to, stream.as_ptr()))?;
                done += more;
            }
        }
        Ok(buffer)
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.length
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Its address on the device, for kernels of your own.
    pub fn as_ptr(&self) -> *mut T {
        // SAFETY: the handle is live.
        unsafe { sys::kvs_buffer_data(self.memory.raw()).cast() }
    }

    /// The stream that its copies and views go to.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Hands it to another stream, whose later work follows that of the present one so far.
    pub fn move_to(&mut self, stream: &Stream) -> Result<()> {
        stream.wait(&self.stream)?;
        self.stream = stream.clone();
        Ok(())
    }

    /// The address of `count` elements from `first` on.
    fn place(&self, first: usize, count: usize) -> Result<*mut c_void> {
        if first.checked_add(count).is_some_and(|end| end <= self.length) {
            return Ok(self.as_ptr().wrapping_add(first).cast());
        }
        let message = format!("{count} elements from {first} do not fit in {}", self.length);
        Err(Error::new(Code::OutOfRange, message))
    }

    /// `from` must hold `bytes` of valid elements, which nothing else is reading in the buffer.
    unsafe fn write(
        &self,
        first: usize,
        from: *const c_void,
        bytes: usize,
        stream: *mut c_void,
    ) -> Result<()> {
        let to = self.place(first, bytes / size_of::<T>())?;
        check(sys::kvs_copy_to_device(self.stream.context().raw(), from, int(bytes), to, stream))
    }

    /// Queues a copy of a slice to the elements from `first` on.
    pub fn upload(&mut self, first: usize, elements: &[T]) -> Result<()> {
        keep_if_recording(&self.memory);
        let (from, bytes) = (elements.as_ptr().cast(), size_of_val(elements));
        // SAFETY: the buffer is exclusive.
        unsafe { self.write(first, from, bytes, route(&self.stream)) }
    }

    /// Waits for the stream, and fills a slice with the elements from `first` on.
    pub fn download(&self, first: usize, elements: &mut [T]) -> Result<()> {
        // SAFETY: the slice has room for its own length.
        unsafe { self.read(first, elements.as_mut_ptr(), elements.len()) }
    }

    /// Waits for the stream, and returns every element.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut elements = Vec::new();
        elements.try_reserve_exact(self.length).map_err(|_| {
            Error::new(Code::ResourceExhausted, format!("cannot allocate {} elements", self.length))
        })?;
        // SAFETY: the vector has the room, and the copy fills it.
        unsafe {
            self.read(0, elements.as_mut_ptr(), self.length)?;
            elements.set_len(self.length);
        }
        Ok(elements)
    }

    /// `to` must have room for `count` elements.
    unsafe fn read(&self, first: usize, to: *mut T, count: usize) -> Result<()> {
        let (from, bytes) = (self.place(first, count)?, int(count * size_of::<T>()));
        let (context, stream) = (self.stream.context().raw(), route(&self.stream));
        check(sys::kvs_copy_to_host(context, from, bytes, to.cast(), stream))?;
        if T::DTYPE == crate::DType::Bool {
            // Another stream may have read it before its first contents arrived.
            for byte in (0..count).map(|index| to.add(index).cast::<u8>()) {
                byte.write(u8::from(byte.read() != 0));
            }
        }
        Ok(())
    }

    /// Queues a copy of part of another buffer on this stream to the elements from `first` on.
    pub fn copy_from(&mut self, first: usize, source: &Self, part: Range<usize>) -> Result<()> {
        self.stream.require_device("the source", source.stream.device())?;
        if source.stream.as_ptr() != self.stream.as_ptr() {
            return Err(Error::invalid("the source is on another stream; use move_to".into()));
        }
        let (from, to) = (source.place(part.start, part.len())?, self.place(first, part.len())?);
        let (context, bytes) = (self.stream.context().raw(), int(part.len() * size_of::<T>()));
        keep_if_recording(&source.memory);
        keep_if_recording(&self.memory);
        // SAFETY: both parts are within their buffers, and the one written is exclusive.
        unsafe { check(sys::kvs_copy_on_device(context, from, bytes, to, route(&self.stream))) }
    }

    fn layout(
        &self,
        part: Range<usize>,
        shape: &[usize],
        steps: Option<&[usize]>,
    ) -> Result<Layout> {
        let start = self.place(part.start, part.len())?.cast::<T>();
        let elements = ptr::slice_from_raw_parts_mut(start, part.len());
        let layout = Layout::of_slice(elements, part.len(), shape, steps)?;
        Ok(Layout {
            device: self.stream.device(),
            stream: &self.stream,
            memory: &self.memory,
            ..layout
        })
    }

    /// A row-major view of the whole buffer.
    pub fn view(&self, shape: &[usize]) -> Result<Tensor<'_>> {
        self.part(0..self.length, shape, None)
    }

    /// Likewise, for an output.
    pub fn view_mut(&mut self, shape: &[usize]) -> Result<TensorMut<'_>> {
        self.part_mut(0..self.length, shape, None)
    }

    /// A view of some elements, as [`Tensor::new`] or [`Tensor::strided`] makes of a slice.
    pub fn part(
        &self,
        elements: Range<usize>,
        shape: &[usize],
        strides: Option<&[usize]>,
    ) -> Result<Tensor<'_>> {
        Ok(Tensor(self.layout(elements, shape, strides)?, PhantomData))
    }

    /// Likewise, for an output.
    pub fn part_mut(
        &mut self,
        elements: Range<usize>,
        shape: &[usize],
        strides: Option<&[usize]>,
    ) -> Result<TensorMut<'_>> {
        Ok(TensorMut(self.layout(elements, shape, strides)?, PhantomData))
    }
}
