//! Turns arguments into what C takes.

use std::cell::{Cell, RefCell, UnsafeCell};
use std::ffi::{c_char, c_void, CStr};
use std::mem::{align_of, size_of, MaybeUninit};
use std::path::Path;
use std::ptr;

use crate::graph::{keep_if_recording, recorder};
use crate::tensor::{Argument, Layout};
use crate::{sys, Device, Error, Result, Stream};

const INLINE_WORDS: usize = 256;

/// Holds the descriptors of one call, on the stack unless they are many. The pointers that it
/// returns are valid until it is moved or dropped.
pub(crate) struct Call {
    inline: UnsafeCell<MaybeUninit<[u64; INLINE_WORDS]>>,
    used: Cell<usize>,
    spilled: RefCell<Vec<Vec<u64>>>,
    gpu: Cell<Option<Device>>,
    stream: Cell<Option<*mut c_void>>,
    has_two_streams: Cell<bool>,
}

impl Call {
    #[inline]
    pub fn new() -> Self {
        let inline = UnsafeCell::new(MaybeUninit::uninit());
        Self {
            inline,
            used: Cell::new(0),
            spilled: RefCell::default(),
            gpu: Cell::new(None),
            stream: Cell::new(None),
            has_two_streams: Cell::new(false),
        }
    }

    #[inline]
    fn room<T>(&self, count: usize) -> *mut T {
        assert!(align_of::<T>() <= align_of::<u64>());
        let words = count.saturating_mul(size_of::<T>()).div_ceil(size_of::<u64>());
        let used = self.used.get();
        if words <= INLINE_WORDS - used {
            self.used.set(used + words);
            return self.inline.get().cast::<u64>().wrapping_add(used).cast();
        }
        let mut block = Vec::<u64>::with_capacity(words);
        let start = block.as_mut_ptr();
        self.spilled.borrow_mut().push(block);
        start.cast()
    }

    #[inline]
    pub fn put<T: Copy>(&self, value: T) -> *const T {
        let place = self.room::<T>(1);
        // SAFETY: the room is new, aligned and large enough.
        unsafe { place.write(value) };
        place
    }

    pub fn list<T, U: Copy>(&self, items: &[T], convert: impl Fn(&T) -> U) -> *const U {
        let start = self.room::<U>(items.len());
        for (index, item) in items.iter().enumerate() {
            // SAFETY: the room is new, aligned and large enough.
            unsafe { start.add(index).write(convert(item)) };
        }
        start
    }

    /// A list of which C will read `count` numbers, or null.
    pub fn counts(&self, name: &str, given: Option<&[usize]>, count: usize) -> Result<*const i64> {
        match given {
            None => Ok(ptr::null()),
            Some(given) if given.len() == count => Ok(self.list(given, |&number| int(number))),
            Some(given) => Err(Error::invalid(format!(
                "{name} has {} elements; it must have {count}",
                given.len()
            ))),
        }
    }

    fn terminated(&self, name: &str, bytes: &[u8]) -> Result<*const c_char> {
        if bytes.contains(&0) {
            return Err(Error::invalid(format!("{name} has a NUL byte in it")));
        }
        let start = self.room::<u8>(bytes.len() + 1);
        // SAFETY: the room is new and large enough.
        unsafe {
            start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            start.add(bytes.len()).write(0);
        }
        Ok(start.cast())
    }

    pub fn text<'t>(&self, name: &str, text: impl Into<Option<&'t str>>) -> Result<*const c_char> {
        text.into().map_or(Ok(ptr::null()), |text| self.terminated(name, text.as_bytes()))
    }

    /// The system's own bytes on Unix, and UTF-8 on Windows, as the library takes them.
    pub fn path(&self, path: &Path) -> Result<*const c_char> {
        self.terminated("path", path.as_os_str().as_encoded_bytes())
    }

    pub fn note_stream(&self, stream: &Stream) {
        let before = self.stream.replace(Some(stream.as_ptr()));
        if before.is_some_and(|before| before != stream.as_ptr()) {
            self.has_two_streams.set(true);
        }
    }

    fn note_gpu_tensor(&self, layout: &Layout) {
        self.gpu.set(Some(layout.device));
        // SAFETY: the tensor borrows both.
        let (stream, memory) = unsafe { (layout.stream.as_ref(), layout.memory.as_ref()) };
        stream.inspect(|stream| self.note_stream(stream));
        memory.inspect(|memory| keep_if_recording(memory));
    }

    /// That of the tensors so far, so ask for it last.
    #[inline]
    pub fn stream(&self) -> Result<*mut c_void> {
        if let Some(recording) = self.gpu.get().and_then(recorder) {
            return Ok(recording);
        }
        if self.has_two_streams.get() {
            let advice = "use Buffer::move_to, or order the streams and use Tensor::on";
            return Err(Error::invalid(format!("the tensors are on different streams; {advice}")));
        }
        Ok(self.stream.get().unwrap_or(ptr::null_mut()))
    }

    #[inline]
    pub fn tensor(&self, tensor: &impl Argument) -> *const sys::kvs_tensor {
        let Some(layout) = tensor.layout() else { return ptr::null() };
        if layout.device.kind.is_gpu() {
            self.note_gpu_tensor(layout);
        }
        self.put(sys::kvs_tensor {
            data: layout.data,
            device: sys::kvs_device { r#type: layout.device.kind as i32, id: layout.device.id },
            ndim: layout.axes as i32,
            dtype: layout.dtype.raw(),
            shape: self.put(layout.shape).cast(),
            strides: layout.strides.map_or(ptr::null(), |strides| self.put(strides).cast()),
            byte_offset: 0,
        })
    }
}

/// Saturates, so that C refuses a huge size and does not see a negative one.
#[inline]
pub(crate) fn int(size: usize) -> i64 {
    i64::try_from(size).unwrap_or(i64::MAX)
}

/// For an option in which C takes 0 for the default and `KVS_NONE` for zero.
pub(crate) fn int_or_default(size: Option<usize>) -> i64 {
    size.map_or(0, |size| if size == 0 { sys::KVS_NONE } else { int(size) })
}

#[inline]
pub(crate) fn flag(is_set: bool, bit: u64) -> u64 {
    u64::from(is_set) * bit
}

/// Copies a C string, which must not be null.
pub(crate) unsafe fn read_text(text: *const c_char) -> String {
    CStr::from_ptr(text).to_string_lossy().into_owned()
}
