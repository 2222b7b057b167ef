//! Readers and writers. Bytes are read first and held until they are paid for, so an idle socket
//! keeps nothing from others.

use std::io::{self, ErrorKind, Read, Write};

use super::Throttled;
use crate::{base::Denied, local::pace::WhenClosed};

fn closed(denied: Denied) -> io::Error {
    io::Error::new(ErrorKind::QuotaExceeded, denied)
}

impl<T> Throttled<'_, T> {
    /// Moves bytes that are held and paid for into `buffer`.
    fn hand_over_to(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = buffer.len().min(self.reading.paid);
        self.held.read(&mut buffer[..most]).inspect(|moved| self.reading.paid -= moved)
    }

    fn paid_part<'b>(&self, bytes: &'b [u8]) -> &'b [u8] {
        &bytes[..bytes.len().min(self.writing.paid)]
    }

    fn wrote(&mut self, result: io::Result<usize>) -> io::Result<usize> {
        result.inspect(|written| self.writing.paid = self.writing.paid.saturating_sub(*written))
    }
}

impl<T: Read> Read for Throttled<'_, T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.held.is_empty() {
            let piece = self.reading.piece(buffer.len());
            let read = self.inner.read(&mut buffer[..piece])?;
            self.held.extend(&buffer[..read]);
        }
        self.reading.pay(self.held.len().min(buffer.len()), WhenClosed::Fail).map_err(closed)?;
        self.hand_over_to(buffer)
    }
}

impl<T: Write> Write for Throttled<'_, T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writing.pay(bytes.len(), WhenClosed::Fail).map_err(closed)?;
        let result = self.inner.write(self.paid_part(bytes));
        self.wrote(result)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

#[cfg(feature = "tokio")]
mod with_tokio {
    use std::{
        io,
        pin::Pin,
        task::{Context, Poll, ready},
    };

    use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

    use super::{Throttled, WhenClosed, closed};

    impl<T: AsyncRead + Unpin> AsyncRead for Throttled<'_, T> {
        fn poll_read(
            self: Pin<&mut Self>,
            cx: &mut Context<'_>,
            buffer: &mut ReadBuf<'_>,
        ) -> Poll<io::Result<()>> {
            let this = Pin::into_inner(self);
            if this.held.is_empty() {
                let mut piece = buffer.take(this.reading.piece(buffer.remaining()));
                ready!(Pin::new(&mut this.inner).poll_read(cx, &mut piece))?;
                this.held.extend(piece.filled());
            }
            let wanted = this.held.len().min(buffer.remaining());
            ready!(this.reading.poll_pay(cx, wanted, WhenClosed::Fail)).map_err(closed)?;
            let moved = this.hand_over_to(buffer.initialize_unfilled_to(wanted))?;
            buffer.advance(moved);
            Poll::Ready(Ok(()))
        }
    }

    impl<T: AsyncWrite + Unpin> AsyncWrite for Throttled<'_, T> {
        fn poll_write(
            self: Pin<&mut Self>,
            cx: &mut Context<'_>,
            bytes: &[u8],
        ) -> Poll<io::Result<usize>> {
            let this = Pin::into_inner(self);
            ready!(this.writing.poll_pay(cx, bytes.len(), WhenClosed::Fail)).map_err(closed)?;
            let bytes = this.paid_part(bytes);
            let result = ready!(Pin::new(&mut this.inner).poll_write(cx, bytes));
            Poll::Ready(this.wrote(result))
        }

        fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
            Pin::new(&mut self.inner).poll_flush(cx)
        }

        fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
            Pin::new(&mut self.inner).poll_shutdown(cx)
        }
    }
}
