//! tickgate's `threads` module, for the models.

pub use loom_tests::threads::*;

use crate::numbers::Numbers;

/// The first two are taken, by the two threads of a race.
pub fn numbers() -> &'static Numbers {
    loom::lazy_static! {
        static ref NUMBERS: Numbers = {
            let numbers = Numbers::default();
            assert_eq!([numbers.take_any(), numbers.take_any()], [Some(1), Some(2)]);
            numbers
        };
    }
    &NUMBERS
}
