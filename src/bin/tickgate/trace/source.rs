//! A file or standard input, as UTF-8 text.

use std::{
    fmt,
    fs::File,
    io::{self, Cursor, Read},
    path::Path,
};

use anyhow::{Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::limits;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    Stdin,
    File(&'a Path),
}

impl<'a> Source<'a> {
    pub(crate) fn new(path: &'a Path) -> Self {
        if path == Path::new("-") { Self::Stdin } else { Self::File(path) }
    }

    /// While the reader lives, it shows a progress bar if standard error is a terminal.
    pub(super) fn open(self) -> Result<Box<dyn Read>> {
        let (bytes, size): (Box<dyn Read>, _) = match self {
            Self::Stdin => (Box::new(io::stdin()), 0),
            Self::File(path) => (Box::new(File::open(path)?), path.metadata()?.len()),
        };
        ensure!(size <= limits::INPUT_BYTES, limits::input_too_large());

        let progress = progress(size)?;
        let mut bytes = progress.wrap_read(bytes);
        let mut magic = Vec::new();
        bytes.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut magic)?;
        let is_gzip = magic == GZIP_MAGIC;
        let bytes = Cursor::new(magic).chain(bytes);
        let bytes: Box<dyn Read> = if is_gzip {
            Box::new(Gzip { decoder: MultiGzDecoder::new(bytes), packed: progress, unpacked: 0 })
        } else {
            Box::new(bytes)
        };
        Ok(Box::new(
            DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(bytes),
        ))
    }
}

impl fmt::Display for Source<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stdin => f.write_str("standard input"),
            Self::File(path) => path.display().fmt(f),
        }
    }
}

/// A pipe has a size of 0.
fn progress(size: u64) -> Result<ProgressBar> {
    let template = match size {
        0 => "reading {bytes}",
        _ => "reading {wide_bar} {bytes} of {total_bytes}",
    };
    let bar = ProgressBar::new(size).with_style(ProgressStyle::with_template(template)?);
    Ok(bar.with_finish(ProgressFinish::AndClear))
}

/// A decoder that stops at a bomb, and whose errors say more than "unexpected end of file".
struct Gzip<R> {
    decoder: MultiGzDecoder<R>,
    /// Counts the bytes that the decoder has read, also while it is hidden.
    packed: ProgressBar,
    unpacked: u64,
}

impl<R: Read> Read for Gzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unpacked > limits::GZIP_FREE_BYTES.max(self.packed.position() * limits::GZIP_RATIO)
        {
            return Err(io::Error::other(limits::gzip_bomb()));
        }
        let length = self.decoder.read(buffer).map_err(|error| {
            io::Error::new(error.kind(), format!("the gzip data is damaged or cut short: {error}"))
        })?;
        self.unpacked += length as u64;
        Ok(length)
    }
}
