//! Taking a permit and giving it back, beside a `DashMap` of Tokio semaphores with the same keys. Both hash with SipHash.

mod support;

use std::sync::Arc;

use dashmap::DashMap;
use support::{Group, Suite, at_random, keep};
use tickgate::InFlight;
use tokio::sync::Semaphore;

const LIMIT: usize = 8;

fn main() {
    let mut suite = Suite::new();
    for keys in [1, 1_000, 100_000] {
        let ours = keep(InFlight::<usize>::new(LIMIT as u64, keys).unwrap());
        let semaphores = (0..keys).map(|key| (key, Arc::new(Semaphore::new(LIMIT))));
        let peer = keep(DashMap::<_, _>::from_iter(semaphores));
        for threads in [1, 2] {
            let mut group = Group::new(&format!("in-flight/{keys}-keys"), threads);
            group.decide("dashmap of semaphores", move || {
                at_random(keys, move |key| {
                    let semaphore = Arc::clone(&peer.get(&key).unwrap());
                    semaphore.try_acquire_owned().map(drop)
                })
            });
            group.decide("tickgate", move || {
                at_random(keys, move |key| ours.key(&key).try_acquire().map(drop))
            });
            suite.run(group);
        }
    }
    suite.finish();
}
