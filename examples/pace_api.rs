//! Paces calls to an API that allows so many requests and so many tokens a minute.
//!
//! `cargo run --example pace_api --features tokio`

use std::{error::Error, sync::Arc, time::Duration};

use tickgate::{Combined, CombinedDenied, Limiter};
use tokio::{task::JoinSet, time::Instant};

/// The longest answer that a call asks for.
const MAX_ANSWER_TOKENS: u64 = 400;

struct Api {
    requests: Limiter,
    tokens: Limiter,
}

impl Api {
    /// Returns the tokens that the call used.
    async fn complete(&self, prompt_tokens: u64) -> Result<u64, CombinedDenied> {
        // The cost is known only afterwards, so pay for the worst case and take the rest back.
        let paid = prompt_tokens + MAX_ANSWER_TOKENS;
        let both = Combined::new([self.requests.claim(1), self.tokens.claim(paid)]);
        both.acquire_within(Duration::from_secs(30)).await?;

        let used = pretend_to_call(prompt_tokens).await;
        self.tokens.refund(paid - used);
        Ok(used)
    }
}

async fn pretend_to_call(prompt_tokens: u64) -> u64 {
    tokio::time::sleep(Duration::from_millis(20)).await;
    prompt_tokens + (prompt_tokens / 4).min(MAX_ANSWER_TOKENS)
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
