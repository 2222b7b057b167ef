//! All that a table keeps of a key: its hash.

use std::{
    fmt,
    hash::{BuildHasher, Hash, Hasher, RandomState},
};

use siphasher::sip::SipHasher13;

/// 2^64 over the golden ratio. Multiplying by it lets every bit of a number change the top bits of
/// the product, and since it is odd, no two numbers get the same product.
const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

/// The 64 bits by which a table knows a key. Two keys with the same hash are one key to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct KeyHash(pub(crate) u64);

impl KeyHash {
    /// The owner of an unused slot.
    pub(super) const NONE: Self = Self(0);
    /// The key of a limiter that has no keys, and of all requests that have none. Any value but
    /// `NONE` would do.
    pub(crate) const KEYLESS: Self = Self(0x6b65_796c_6573_7321);

    /// Hashes `key` with a hasher whose every bit is good, such as SipHash.
    #[inline(always)]
    pub(crate) fn of(key: impl Hash, hasher: &impl BuildHasher) -> Self {
        Self::from_bits(hasher.hash_one(key))
    }

    /// Spreads the `hash` of a user's hasher, which may leave some bits empty. The table uses all
    /// of them.
    #[inline(always)]
    pub(crate) fn mixed(hash: u64) -> Self {
        // Each step can be undone, so no two hashes are merged.
        let product = (hash ^ (hash >> 32)).wrapping_mul(SPREAD);
        Self::from_bits(product ^ (product >> 32))
    }

    /// The hash with these bits, or another in place of the one that marks an unused slot.
    #[inline(always)]
    pub(crate) fn from_bits(bits: u64) -> Self {
        // A branch keeps this test out of the chain that leads to the key's row.
        #[cold]
        #[inline(never)]
        fn in_place_of_none() -> KeyHash {
            std::hint::black_box(KeyHash(u64::MAX))
        }
        if Self(bits) == Self::NONE { in_place_of_none() } else { Self(bits) }
    }

    /// A number below `len`, chosen by the top bits of the hash.
    #[inline(always)]
    pub(crate) fn among(self, len: usize) -> usize {
        self.among_many(len as u64) as usize
    }

    /// [`KeyHash::among`], for a `len` that may not fit in a `usize`.
    #[inline(always)]
    pub(crate) fn among_many(self, len: u64) -> u64 {
        ((u128::from(self.0) * u128::from(len)) >> 64) as u64
    }

    /// The bits that choose the key's block, from the lowest up. Each doubling of the table uses one more.
    #[inline(always)]
    pub(super) fn block_bits(self) -> u32 {
        self.0 as u32
    }

    /// The key's home among the `rows` of a block.
    #[inline(always)]
    pub(super) fn home_among(self, rows: usize) -> usize {
        self.among(rows)
    }
}

/// The default hasher of a [`KeyedLimiter`](crate::KeyedLimiter): SipHash-1-3 with a random seed.
///
/// It is the function that std's `HashMap` uses, in a faster implementation. Strangers who choose
/// the keys cannot find two that collide.
#[derive(Clone)]
pub struct KeyHasher {
    seed: [u64; 2],
}

impl KeyHasher {
    /// A hasher with a new random seed.
    #[must_use]
    pub fn new() -> Self {
        Self::with_seed(random_seed())
    }

    #[inline(always)]
    pub(crate) fn with_seed(seed: [u64; 2]) -> Self {
        Self { seed }
    }
}

pub(crate) fn random_seed() -> [u64; 2] {
    let random = RandomState::new();
    [random.hash_one(0), random.hash_one(1)]
}

impl Default for KeyHasher {
    fn default() -> Self {
        Self::new()
    }
}

impl BuildHasher for KeyHasher {
    type Hasher = ByWords<SipHasher13>;

    #[inline(always)]
    fn build_hasher(&self) -> Self::Hasher {
        ByWords(SipHasher13::new_with_keys(self.seed[0], self.seed[1]))
    }
}

/// Gives bytes to a SipHash as whole numbers, which leaves the hash the same. The methods for numbers are
/// small enough to be inlined, so the hasher's state stays in registers.
#[allow(missing_debug_implementations, reason = "its state would show the seed")]
pub struct ByWords<H>(pub(crate) H);

impl<H: Hasher> Hasher for ByWords<H> {
    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) {
        let (words, mut rest) = bytes.as_chunks();
        for word in words {
            self.0.write_u64(u64::from_ne_bytes(*word));
        }
        if let Some((half, after)) = rest.split_first_chunk() {
            self.0.write_u32(u32::from_ne_bytes(*half));
            rest = after;
        }
        if let Some((quarter, after)) = rest.split_first_chunk() {
            self.0.write_u16(u16::from_ne_bytes(*quarter));
            rest = after;
        }
        if let Some(byte) = rest.first() {
            self.0.write_u8(*byte);
        }
    }

    #[inline(always)]
    fn finish(&self) -> u64 {
        self.0.finish()
    }
}

/// It leaves out the seed, which is a secret.
impl fmt::Debug for KeyHasher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyHasher").finish_non_exhaustive()
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    /// Snapshots hold such hashes, so they must never change.
    #[test]
    fn the_hash_is_that_of_the_same_bytes_in_one_piece() {
        let bytes: Vec<u8> = (1..=40).collect();
        for (length, cut) in (0..=40).flat_map(|length| (0..=length).map(move |cut| (length, cut)))
        {
            let mut hasher = KeyHasher::with_seed([1, 2]).build_hasher();
            hasher.write(&bytes[..cut]);
            hasher.write(&bytes[cut..length]);
            assert_eq!(hasher.finish(), SipHasher13::new_with_keys(1, 2).hash(&bytes[..length]));
        }
    }
}
