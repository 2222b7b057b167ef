//! tickgate's `threads` module, for the models.

pub use loom_tests::threads::*;

use crate::base::ThreadNumbers;

/// The first two are taken, by the two threads of a race.
pub fn numbers() -> &'static ThreadNumbers {
    loom::lazy_static! {
        static ref NUMBERS: ThreadNumbers = {
            let numbers = ThreadNumbers::default();
            assert_eq!([numbers.take_any(), numbers.take_any()], [Some(1), Some(2)]);
            numbers
        };
    }
    &NUMBERS
}
