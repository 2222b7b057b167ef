//! Free and paid plans, a cap over both, and a customer who moves from one plan to the other.
//!
//! `cargo run --example plans`

use std::error::Error;

use tickgate::{Combined, KeyedLimiter, Limiter};

fn main() -> Result<(), Box<dyn Error>> {
    let free = KeyedLimiter::<str>::new("2/min".parse()?, 100_000)?;
    let paid = KeyedLimiter::<str>::new("100/min".parse()?, 10_000)?;
    let everyone = Limiter::new("5_000/min".parse()?);

    let request = |plan: &KeyedLimiter<str>, customer: &str| match Combined::new([
        plan.key(customer).claim(1),
        everyone.claim(1),
    ])
    .try_acquire()
    {
        Ok(()) => println!("{customer}: served, {} left", plan.key(customer).available()),
        Err(denied) => {
            let limit = ["the plan", "the service"][denied.index()];
            println!("{customer}: refused by {limit}, retry in {:.0?}", denied.retry_after());
        }
    };

    for _ in 0..3 {
        request(&free, "acme");
    }

    // What was used moves along, so changing plans back and forth never grants a fresh burst.
    free.transfer("acme", &paid);
    println!("acme: upgraded, {} available", paid.key("acme").available());
    request(&paid, "acme");
    Ok(())
}
