//! Bytes as structs of plain integers, with no copy.

use alloc::format;
use core::any::type_name;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::{Error, Result};

/// Looks at a record, an argument or a `WriteBuf` as a struct, or as a slice of structs.
///
/// A record may lie at any address, so the struct is `#[repr(C, packed)]`. Its integers are
/// little-endian, as the server is. [`IntoBytes::as_bytes`] goes the other way.
///
/// ```
/// use tenon_sdk::prelude::*;
///
/// #[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
/// #[repr(C, packed)]
/// struct Edge {
///     to: u64,
///     weight: u16,
/// }
///
/// let bytes = [Edge { to: 7, weight: 1 }, Edge { to: 9, weight: 2 }].as_bytes().to_vec();
/// let edges: &[Edge] = bytes.view().unwrap();
/// assert_eq!({ edges[1].to }, 9);
/// assert!(bytes[1..].view::<[Edge]>().is_err());
/// ```
pub trait View {
    /// Fails unless there are exactly as many bytes as a `T` has.
    fn view<T: FromBytes + Immutable + KnownLayout + Unaligned + ?Sized>(&self) -> Result<&T>;

    /// The same, to change them.
    fn view_mut<T: FromBytes + IntoBytes + KnownLayout + Unaligned + ?Sized>(
        &mut self,
    ) -> Result<&mut T>;
}

impl View for [u8] {
    #[inline]
    fn view<T: FromBytes + Immutable + KnownLayout + Unaligned + ?Sized>(&self) -> Result<&T> {
        T::ref_from_bytes(self).map_err(|_| misfit(self.len(), type_name::<T>()))
    }

    #[inline]
    fn view_mut<T: FromBytes + IntoBytes + KnownLayout + Unaligned + ?Sized>(
        &mut self,
    ) -> Result<&mut T> {
        let len = self.len();
        T::mut_from_bytes(self).map_err(|_| misfit(len, type_name::<T>()))
    }
}

#[cold]
fn misfit(len: usize, kind: &str) -> Error {
    format!("{len} bytes are not the size of a `{}`", kind.replace("extension::", "")).into()
}
