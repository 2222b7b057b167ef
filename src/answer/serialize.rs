//! Answers as data, for logs and admin pages. Spans of time are seconds, with a fraction.

use std::time::Duration;

use serde::{Serialize, Serializer, ser::SerializeStruct};

use crate::{Decision, Stats, Usage};

/// Writes a struct with these fields.
macro_rules! serialize {
    ($($type:ident |$it:ident| { $($field:ident: $value:expr,)+ })+) => {$(
        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let ($it, len) = (self, [$(stringify!($field)),+].len());
                let mut fields = serializer.serialize_struct(stringify!($type), len)?;
                $(fields.serialize_field(stringify!($field), &$value)?;)+
                fields.end()
            }
        }
    )+};
}

fn seconds(span: Duration) -> f64 {
    span.as_secs_f64()
}

serialize! {
    Decision |it| {
        admitted: it.is_admitted(),
        reason: it.reason(),
        retry_after: it.retry_after().map(seconds),
        limit: it.limit(),
        remaining: it.remaining(),
        reset_after: seconds(it.reset_after()),
        window: seconds(it.window()),
        degraded: it.is_degraded(),
    }
    Usage |it| {
        policy: it.policy(),
        remaining: it.remaining(),
        reset_after: seconds(it.reset_after()),
        paused_for: it.paused_for().map(seconds),
        waiting: it.waiting(),
        refused: it.refused(),
    }
    Stats |it| {
        admitted: it.admitted(),
        refused: it.refused(),
        would_refuse: it.would_refuse(),
        delayed: it.delayed(),
        degraded: it.degraded(),
        shared: it.shared(),
        keys_forgotten: it.keys_forgotten(),
        keys_refused: it.keys_refused(),
        table_fill: it.table_fill(),
    }
}
