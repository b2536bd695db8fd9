//! The crate as its users see it. It is one program, to link once.

mod bad_input;
mod cache;
mod entries;
mod files;
mod fixture;
mod gpu;
mod index;
mod pages;
mod support;
mod tensors;
mod threads;
