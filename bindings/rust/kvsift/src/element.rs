use crate::sys;

/// An element type.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum DType {
    F32,
    F16,
    Bf16,
    Fp8,
    U8,
    Bool,
    I32,
    I64,
}

impl DType {
    pub(crate) fn raw(self) -> sys::kvs_dtype {
        let (code, bits) = match self {
            Self::F32 => (sys::KVS_TYPE_FLOAT, 32),
            Self::F16 => (sys::KVS_TYPE_FLOAT, 16),
            Self::Bf16 => (sys::KVS_TYPE_BFLOAT, 16),
            Self::Fp8 => (sys::KVS_TYPE_FLOAT8_E4M3FN, 8),
            Self::U8 => (sys::KVS_TYPE_UINT, 8),
            Self::Bool => (sys::KVS_TYPE_BOOL, 8),
            Self::I32 => (sys::KVS_TYPE_INT, 32),
            Self::I64 => (sys::KVS_TYPE_INT, 64),
        };
        sys::kvs_dtype { code: code as u8, bits, lanes: 1 }
    }
}

/// A type that a tensor can hold.
///
/// # Safety
///
/// The type must have the size of `DTYPE`, no padding and no interior mutability, and every value
/// of `DTYPE` must be valid for it.
pub unsafe trait Element: Copy + Send + Sync {
    /// What kvsift takes it for.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => {$(
        // SAFETY: each is the plain number that its `DType` names.
        unsafe impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

macro_rules! narrow_float {
    ($name:ident, $bits:ty, $doc:literal) => {
        #[doc = $doc]
        #[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
        #[repr(transparent)]
        pub struct $name(pub $bits);

        impl $name {
            /// Views bits as this type, without a copy.
            pub fn from_bits(bits: &[$bits]) -> &[Self] {
                // SAFETY: the type is transparent.
                unsafe { std::slice::from_raw_parts(bits.as_ptr().cast(), bits.len()) }
            }

            /// Likewise, for an output.
            pub fn from_bits_mut(bits: &mut [$bits]) -> &mut [Self] {
                // SAFETY: the type is transparent.
                unsafe { std::slice::from_raw_parts_mut(bits.as_mut_ptr().cast(), bits.len()) }
            }
        }
    };
}

narrow_float!(F16, u16, "The bits of an IEEE half-precision float.");
narrow_float!(Bf16, u16, "The bits of a bfloat16.");
narrow_float!(Fp8, u8, "The bits of an e4m3fn float.");
elements!(f32 => F32, F16 => F16, Bf16 => Bf16, Fp8 => Fp8);
elements!(u8 => U8, bool => Bool, i32 => I32, i64 => I64);
