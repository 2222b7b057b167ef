//! Paces calls to an API that allows so many requests and so many tokens a minute.
//!
//! `cargo run --example pace_api --features tokio`

use std::{error::Error, sync::Arc, time::Duration};

use tickgate::{Combined, Denied, Limiter};
use tokio::{task::JoinSet, time::Instant};

/// About how long an answer is. Some are shorter, and some longer.
const EXPECTED_ANSWER_TOKENS: u64 = 400;

struct Api {
    requests: Limiter,
    tokens: Limiter,
}

impl Api {
    /// Returns the tokens that the call used.
    async fn complete(&self, prompt_tokens: u64) -> Result<u64, Denied> {
        // The cost is known only afterwards, so the call pays for an estimate first.
        let estimate = prompt_tokens + EXPECTED_ANSWER_TOKENS;
        let both = Combined::new([self.requests.claim(1), self.tokens.claim(estimate)]);
        let decisions = both.check_within(Duration::from_secs(30)).await;
        let paid = decisions[1];
        paid.verdict()?;

        // A correction charges an excess, and gives a surplus back only where the estimate still counts.
        let used = pretend_to_call(prompt_tokens).await;
        self.tokens.correct(&paid, used);
        Ok(used)
    }
}

async fn pretend_to_call(prompt_tokens: u64) -> u64 {
    tokio::time::sleep(Duration::from_millis(20)).await;
    prompt_tokens + prompt_tokens / 4
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    // Small bursts spread the calls out. With the default, a minute's worth would go at once.
    let api = Arc::new(Api {
        requests: Limiter::new("300/min burst=2".parse()?),
        tokens: Limiter::new("240_000/min burst=4_000".parse()?),
    });

    let (start, mut calls) = (Instant::now(), JoinSet::new());
    for prompt_tokens in [100, 100, 100, 100, 3_000, 3_000, 500, 9_000] {
        let api = Arc::clone(&api);
        calls.spawn(async move {
            match api.complete(prompt_tokens).await {
                Ok(used) => println!("{:>5} ms  used {used} tokens", start.elapsed().as_millis()),
                Err(denied) => println!("a prompt of {prompt_tokens} tokens failed: {denied}"),
            }
        });
    }
    calls.join_all().await;
    Ok(())
}
