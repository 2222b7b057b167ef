//! A file or standard input, as UTF-8 text.

use std::{
    collections::HashSet,
    fmt,
    fs::{self, File},
    io::{self, Cursor, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::limits::{GZIP_FREE_BYTES, GZIP_RATIO, Totals};
use crate::view::text;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
/// Compression that is not unpacked here, by its first bytes and the program that does.
const OTHER_MAGIC: [(&[u8], &str); 3] =
    [(b"\x28\xb5\x2f\xfd", "zstd"), (b"\xfd7zXZ", "xz"), (b"BZh91", "bzip2")];
const MAGIC_BYTES: u64 = 5;

pub(crate) enum Source {
    Stdin,
    File(PathBuf),
}

impl Source {
    /// A folder stands for the files in it that are not hidden, by name. A file that is named twice counts once.
    pub(crate) fn list(paths: &[PathBuf]) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for path in paths {
            match path.is_dir() && path != Path::new("-") {
                true => all.extend(files_in(path).with_context(|| path.display().to_string())?),
                false => all.push(path.clone()),
            }
        }
        let mut seen = HashSet::new();
        all.retain(|path| seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())));
        let source =
            |path: PathBuf| if path == Path::new("-") { Self::Stdin } else { Self::File(path) };
        Ok(all.into_iter().map(source).collect())
    }

    pub(crate) fn name_all(sources: &[Self]) -> String {
        match sources {
            [only] => only.to_string(),
            _ => text::counted(sources.len() as u64, "file"),
        }
    }

    /// While the reader lives, it shows a progress bar if standard error is a terminal.
    pub(super) fn open(&self) -> Result<Box<dyn Read>> {
        let (bytes, size): (Box<dyn Read>, _) = match self {
            Self::Stdin => (Box::new(io::stdin()), 0),
            Self::File(path) => (Box::new(File::open(path)?), path.metadata()?.len()),
        };
        Totals::default().add(0, size)?;

        let progress = progress(size)?;
        let mut bytes = progress.wrap_read(bytes);
        let mut magic = Vec::new();
        bytes.by_ref().take(MAGIC_BYTES).read_to_end(&mut magic)?;
        if let Some((_, program)) = OTHER_MAGIC.iter().find(|(start, _)| magic.starts_with(start)) {
            let fix = format!("unpack it, or pipe in `{program} -dc FILE` as `-`");
            bail!("it is compressed with {program}: {fix}");
        }
        let is_gzip = magic.starts_with(GZIP_MAGIC);
        let bytes = Cursor::new(magic).chain(bytes);
        let bytes: Box<dyn Read> = if is_gzip {
            Box::new(Gzip { decoder: MultiGzDecoder::new(bytes), packed: progress, unpacked: 0 })
        } else {
            Box::new(bytes)
        };
        let text = DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(bytes);
        Ok(Box::new(text))
    }
}

fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if !path.file_name().unwrap_or_default().as_encoded_bytes().starts_with(b".") {
            ensure!(!path.is_dir(), "it holds the folder {}: name the files", path.display());
            files.push(path);
        }
    }
    ensure!(!files.is_empty(), "the folder is empty");
    files.sort();
    Ok(files)
}

impl fmt::Display for Source {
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
        if self.unpacked > GZIP_FREE_BYTES.max(self.packed.position() * GZIP_RATIO) {
            return Err(io::Error::other(format!(
                "the gzip data unpacks to over {} MiB at more than the limit of {GZIP_RATIO} to 1: \
                 if it is a real trace, unpack it first",
                GZIP_FREE_BYTES >> 20
            )));
        }
        let length = self.decoder.read(buffer).map_err(|error| {
            io::Error::new(error.kind(), format!("the gzip data is damaged or cut short: {error}"))
        })?;
        self.unpacked += length as u64;
        Ok(length)
    }
}
