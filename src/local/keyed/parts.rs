//! Tuple keys, given by reference.

use std::hash::Hash;

/// The parts of a tuple key `K`, borrowed: `(&str, &IpAddr)` for `(String, IpAddr)`.
/// See [`KeyedLimiter::key_from`](crate::KeyedLimiter::key_from).
///
/// It must hash as the key that it stands for does.
pub trait KeyParts<K>: Hash {
    /// The key itself. Only a table that keeps its keys asks for it, when the key is new.
    fn to_key(&self) -> K;
}

macro_rules! tuples {
    ($(($($part:ident $index:tt),+))+) => {$(
        impl<$($part: Hash + ToOwned + ?Sized),+> KeyParts<($($part::Owned,)+)> for ($(&$part,)+) {
            fn to_key(&self) -> ($($part::Owned,)+) {
                ($($part::to_owned(self.$index),)+)
            }
        }
    )+};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));
