//! kvsift's C API as it stands. The `kvsift` crate is the safe way to use it.
//!
//! `Default` gives a zeroed struct, with its `struct_size` set if it has one.
#![no_std]
#![allow(non_camel_case_types, rustdoc::broken_intra_doc_links)]

#[cfg(not(target_pointer_width = "64"))]
compile_error!("kvsift needs a 64-bit target");

#[rustfmt::skip]
mod raw;

pub use raw::*;

/// Tells the static library where the GPU backends that were installed with it lie.
#[cfg(installed_backends)]
#[no_mangle]
#[used]
static mut kvsift_backend_folder: *const u8 = concat!(env!("KVSIFT_BACKEND_FOLDER"), "\0").as_ptr();
