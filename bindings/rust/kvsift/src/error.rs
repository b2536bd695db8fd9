use std::fmt;

use crate::call::read_text;
use crate::sys;

/// The result of a call.
pub type Result<T> = std::result::Result<T, Error>;

/// Kinds of failure.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum Code {
    /// The caller's progress function asked to stop.
    Cancelled,
    /// A shape, type, option or value breaks a rule.
    InvalidArgument,
    /// A file or folder does not exist.
    NotFound,
    /// The file system refused access.
    PermissionDenied,
    /// The cache's capacity, the memory or the disk is used up.
    ResourceExhausted,
    /// The object's state does not allow the call.
    FailedPrecondition,
    /// A layer or position does not exist.
    OutOfRange,
    /// This build or processor lacks what was asked for.
    Unimplemented,
    /// A fault in kvsift.
    Internal,
    /// Reading or writing a file failed in another way.
    Unavailable,
    /// A file is damaged, cut short or not kvsift's.
    DataLoss,
    /// A code of a later release.
    Other(i32),
}

impl Code {
    fn from_raw(code: i32) -> Self {
        match code {
            sys::KVS_CANCELLED => Self::Cancelled,
            sys::KVS_INVALID_ARGUMENT => Self::InvalidArgument,
            sys::KVS_NOT_FOUND => Self::NotFound,
            sys::KVS_PERMISSION_DENIED => Self::PermissionDenied,
            sys::KVS_RESOURCE_EXHAUSTED => Self::ResourceExhausted,
            sys::KVS_FAILED_PRECONDITION => Self::FailedPrecondition,
            sys::KVS_OUT_OF_RANGE => Self::OutOfRange,
            sys::KVS_UNIMPLEMENTED => Self::Unimplemented,
            sys::KVS_INTERNAL => Self::Internal,
            sys::KVS_UNAVAILABLE => Self::Unavailable,
            sys::KVS_DATA_LOSS => Self::DataLoss,
            other => Self::Other(other),
        }
    }
}

/// Why a call failed.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Error {
    code: Code,
    message: String,
    sequence: Option<usize>,
}

impl Error {
    /// The kind of failure.
    pub fn code(&self) -> Code {
        self.code
    }

    /// Names the argument, its value and the rule.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The index in the batch of the request that caused it, if one did.
    pub fn sequence(&self) -> Option<usize> {
        self.sequence
    }

    pub(crate) fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), sequence: None }
    }

    pub(crate) fn invalid(message: String) -> Self {
        Self::new(Code::InvalidArgument, message)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Takes over what a C call returned, which must be null or an error that nothing else owns.
pub(crate) unsafe fn check(error: *mut sys::kvs_error) -> Result<()> {
    if error.is_null() {
        return Ok(());
    }
    let code = Code::from_raw(sys::kvs_error_code(error));
    let message = read_text(sys::kvs_error_message(error));
    let sequence = usize::try_from(sys::kvs_error_sequence(error)).ok();
    sys::kvs_error_destroy(error);
    Err(Error { code, message, sequence })
}
