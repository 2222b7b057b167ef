//! The elements of a JSON array, one at a time, so that the array need not fit in memory.

use std::io::BufRead;

use anyhow::{Result, bail};
use serde::de::IgnoredAny;

use super::{limits, lines::Line};

pub(super) fn starts_array(text: &[u8]) -> bool {
    let inside = text.trim_ascii_start().strip_prefix(b"[").map(<[u8]>::trim_ascii_start);
    inside.is_some_and(|inside| inside.starts_with(b"{") || inside.starts_with(b"]"))
}

/// Moves the value that `input` starts with into `line`, and returns whether it was whole.
pub(super) fn read_element(input: &mut impl BufRead, line: &mut Line) -> Result<bool> {
    loop {
        let (buffer, had) = (input.fill_buf()?, line.text.len());
        if buffer.is_empty() {
            return Ok(false);
        }
        // Most elements end within the buffer, and the rest of it is then not copied.
        let text = if had == 0 {
            buffer
        } else {
            line.text.extend_from_slice(buffer);
            &line.text
        };
        let mut values = serde_json::Deserializer::from_slice(text).into_iter::<IgnoredAny>();
        // Inside a number, the parser may call the text's end a fault.
        let end = match values.next() {
            Some(Ok(_)) => Some(values.byte_offset()),
            Some(Err(error))
                if !error.is_eof() && !text.last().is_some_and(|last| b"-+.eE".contains(last)) =>
            {
                let problem = error.to_string();
                let problem = problem.split(" at line ").next().unwrap_or_default();
                bail!("line {}: it is not JSON: {problem}", line.number + error.line() as u64 - 1)
            }
            _ => None,
        };
        let length = end.unwrap_or(text.len()).saturating_sub(had);
        line.text.truncate(had);
        line.text.extend_from_slice(&buffer[..length]);
        input.consume(length);
        limits::check_line(line)?;
        if end.is_some() {
            return Ok(true);
        }
    }
}
