//! Items and bytes at the pace of a limit.

use std::io::{self, Cursor, ErrorKind, Read, Write};

use tickgate::{Limiter, Throttled};

use crate::*;

fn bytes(len: usize) -> Vec<u8> {
    (0..len).map(|n| (n % 251) as u8).collect()
}

#[test]
fn items_are_paced_and_their_end_is_free() {
    on_each_limiter!("10/s burst=2", |limiter, clock| {
        let items = Throttled::new(0..5, limiter);
        assert_eq!(items.size_hint(), (5, Some(5)));
        let times: Vec<_> = items.map(|item| (item, clock.now().as_millis())).collect();
        assert_eq!(times, [(0, 0), (1, 0), (2, 100), (3, 200), (4, 300)]);
        assert_eq!(clock.now(), millis(300));
    });
}

#[test]
fn a_buffer_larger_than_the_burst_goes_whole_and_at_the_rate() {
    // How long 10,000 bytes take, in ms.
    for (text, takes) in [
        ("1000/s burst=64", 9_936),
        ("1000/s burst=1", 9_999),
        ("leaky-bucket 1000/s capacity=1", 9_999),
        ("leaky-bucket 1000/s capacity=500", 9_990),
        ("fixed-window 1000/s", 9_000),
        ("sliding-window 1000/s", 9_999),
        ("unlimited", 0),
    ] {
        let data = bytes(10_000);
        let paced = |copy: &dyn Fn(Limiter<ManualClock>) -> Vec<u8>| {
            let clock = ManualClock::new();
            assert!(copy(Limiter::with_clock(policy(text), clock.clone())) == data, "{text}");
            assert_eq!(clock.now().as_millis(), takes, "{text}");
        };
        paced(&|limiter| {
            let mut read = vec![0; data.len()];
            Throttled::new(&data[..], limiter).read_exact(&mut read).unwrap();
            read
        });
        paced(&|limiter| {
            let mut writer = Throttled::new(Vec::new(), limiter);
            writer.write_all(&data).unwrap();
            writer.into_parts().0
        });
    }
}

#[test]
fn a_short_write_keeps_what_it_has_paid() {
    on_each_limiter!("100/h", |limiter, _| {
        let mut writer = Throttled::new(Cursor::new([0; 4]), limiter);
        assert_eq!(writer.write(&[1; 10]).unwrap(), 4);
        writer.get_mut().set_position(0);
        assert_eq!((writer.write(&[1; 6]).unwrap(), limiter.available()), (4, 90));
    });
}

#[test]
fn a_closed_limit_fails_a_read_and_loses_no_byte() {
    on_each_limiter!("closed", |limiter, _, owner| {
        let mut reader = Throttled::new(&b"abc"[..], limiter);
        assert_eq!(reader.read(&mut [0; 9]).unwrap_err().kind(), ErrorKind::QuotaExceeded);
        owner.set_policy(policy("1/s")).unwrap();
        assert_eq!(io::read_to_string(reader).unwrap(), "abc");
    });
}

#[cfg(feature = "tokio")]
mod with_tokio {
    use std::sync::Arc;

    use futures::{StreamExt, stream};
    use tickgate::{KeyedLimiter, TokioClock};
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt, duplex},
        time::{Instant, sleep, timeout},
    };

    use super::{Limiter, Throttled, bytes, millis, policy, secs};

    #[tokio::test(start_paused = true)]
    async fn a_stream_is_held_while_its_limit_is_closed() {
        let limiter = Arc::new(Limiter::with_clock(policy("10/s burst=1"), TokioClock::new()));
        let (items, start) = (Throttled::new(stream::iter(0..4), limiter.clone()), Instant::now());
        let times = items.map(move |item| (item, start.elapsed().as_millis())).collect::<Vec<_>>();
        let times = tokio::spawn(times);
        sleep(millis(150)).await;
        limiter.set_policy(policy("closed")).unwrap();
        sleep(millis(950)).await;
        limiter.set_policy(policy("10/s burst=1")).unwrap();
        assert_eq!(times.await.unwrap(), [(0, 0), (1, 100), (2, 1_150), (3, 1_250)]);
    }

    #[tokio::test(start_paused = true)]
    async fn sockets_in_tasks_share_one_clients_limit() {
        let keyed =
            KeyedLimiter::<str>::with_clock(policy("100000/s burst=1000"), 4, TokioClock::new());
        let (keyed, start) = (Arc::new(keyed.unwrap()), Instant::now());
        let transfers = ["alice", "alice", "bob"].map(|client| {
            let (near, mut far) = duplex(700);
            let mut near = Throttled::keyed(near, keyed.clone(), client);
            tokio::spawn(async move { near.write_all(&bytes(100_000)).await.unwrap() });
            tokio::spawn(async move {
                let mut read = Vec::new();
                far.read_to_end(&mut read).await.unwrap();
                assert!(read == bytes(100_000));
                start.elapsed().as_millis()
            })
        });
        let [first, second, bob] = transfers;
        assert_eq!(first.await.unwrap().max(second.await.unwrap()), 1_990);
        assert_eq!(bob.await.unwrap(), 990);
    }

    #[tokio::test(start_paused = true)]
    async fn an_idle_reader_takes_nothing_and_a_cancelled_read_loses_nothing() {
        let limiter = Limiter::with_clock(policy("1/s burst=2"), TokioClock::new());
        let (near, mut far) = duplex(64);
        let mut near = Throttled::new(near, &limiter);
        assert!(timeout(secs(9), near.read_u8()).await.is_err());
        assert_eq!(limiter.available(), 2);
        far.write_all(b"abcde").await.unwrap();
        drop(far);
        let (mut read, start) = (Vec::new(), Instant::now());
        while timeout(millis(300), near.read_to_end(&mut read)).await.is_err() {}
        assert_eq!((&read[..], start.elapsed()), (&b"abcde"[..], secs(3)));
    }
}
