//! A login guard: limits by account and by address, a lockout, a list of offenders, and state that
//! outlives a restart. Run it twice, and the second run still has the lockout.
//!
//! `cargo run --release --example login --features serde -- state.json`

use std::{cmp::Reverse, env, error::Error, fs, io::ErrorKind, net::IpAddr, time::Duration};

use tickgate::{Combined, CombinedDenied, KeyedLimiter, Reason};

const LOCKOUT: Duration = Duration::from_secs(3_600);
const MAX_KEYS: usize = 100_000;

struct Guard {
    accounts: KeyedLimiter<str>,
    addresses: KeyedLimiter<IpAddr>,
}

impl Guard {
    fn open(path: &str) -> Result<Self, Box<dyn Error>> {
        let accounts = KeyedLimiter::builder("rolling-window 5/15min".parse()?, MAX_KEYS);
        let addresses = KeyedLimiter::builder("100/h burst=20".parse()?, MAX_KEYS);
        let (accounts, addresses) = (accounts.keep_keys().build()?, addresses.keep_keys().build()?);
        match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            saved => {
                let (by_account, by_address) = serde_json::from_slice(&saved?)?;
                accounts.restore(by_account)?;
                addresses.restore(by_address)?;
            }
        }
        Ok(Self { accounts, addresses })
    }

    /// By way of another file, so that a crash leaves the last one whole.
    fn save(&self, path: &str) -> Result<(), Box<dyn Error>> {
        let snapshots = (self.accounts.snapshot()?, self.addresses.snapshot()?);
        fs::write(format!("{path}.new"), serde_json::to_vec(&snapshots)?)?;
        Ok(fs::rename(format!("{path}.new"), path)?)
    }

    /// Call it before checking the password.
    fn attempt(&self, account: &str, address: IpAddr) -> Result<(), CombinedDenied> {
        let (account, address) = (self.accounts.key(account), self.addresses.key(&address));
        Combined::new([account.claim(1), address.claim(1)]).try_acquire().inspect_err(|denied| {
            // During the lockout the reason is `Paused`, so a retry does not renew it.
            // A first refusal is not enough: in a flood, it may be for what a stranger has used.
            let is_account = denied.index() == 0 && denied.reason() == Reason::Limit;
            if is_account && account.usage().refused() > 1 {
                account.pause(LOCKOUT);
            }
        })
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let path = env::args().nth(1).ok_or("give the path of a file for the state")?;
    let guard = Guard::open(&path)?;
    let guess = || match guard.attempt("alice", IpAddr::from([203, 0, 113, 7])) {
        Ok(()) => println!("alice: wrong password"),
        Err(denied) => println!("alice: {denied}"),
    };
    (0..8).for_each(|_| guess());

    let flood = 0..3 * MAX_KEYS as u32;
    let try_one = |n: &u32| guard.attempt(&format!("user{n}"), n.to_be_bytes().into()).is_ok();
    println!("a flood of {} new accounts: {} got in", flood.len(), flood.filter(try_one).count());
    guess();

    let mut offenders = guard.accounts.entries()?;
    offenders.sort_by_key(|(_, usage)| Reverse(usage.refused()));
    for (account, usage) in offenders.iter().take(10).filter(|(_, usage)| usage.refused() > 1) {
        // `{:?}` escapes what a stranger has put in the name.
        let locked_for = usage.paused_for().unwrap_or_default();
        println!("{account:?}: refused {} times, locked for {locked_for:.0?}", usage.refused());
    }
    guard.save(&path)
}
