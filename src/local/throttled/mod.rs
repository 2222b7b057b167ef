//! A stream, an iterator, a reader or a writer, at the pace of a limit.

mod bytes;
mod items;
mod wrapper;

pub use self::wrapper::Throttled;
