//! Several processes on one limit. The test runs its own binary as the clients.

use std::{
    env,
    process::{Command, Stdio},
};

use crate::*;

const NAME: &str = "processes::together_they_never_exceed_the_limit";
const ORDERS: &str = "TICKGATE_TEST_CLIENT";
const LIMIT: usize = 1_000;
const CLIENTS: usize = 4;

#[tokio::test]
async fn together_they_never_exceed_the_limit() {
    if let Ok(orders) = env::var(ORDERS) {
        return be_a_client(&orders).await;
    }
    let server = Server::start();
    for algorithm in ALGORITHMS {
        for batch in [0, 20] {
            server.tell("FLUSHALL");
            let orders = format!("{},{algorithm} {LIMIT}/300d,{batch}", server.url());
            let clients = [(); CLIENTS].map(|()| {
                let mut client = Command::new(env::current_exe().unwrap());
                client.args([NAME, "--exact", "--nocapture"]).env(ORDERS, &orders);
                client.stdout(Stdio::piped()).spawn().unwrap()
            });
            let admitted = clients.map(|client| {
                let output = String::from_utf8(client.wait_with_output().unwrap().stdout).unwrap();
                output.split(['<', '>']).nth(1).unwrap().parse::<usize>().unwrap()
            });
            let total = admitted.iter().sum();
            assert!((LIMIT - CLIENTS * batch..=LIMIT).contains(&total), "{orders}: {admitted:?}");
        }
    }
}

async fn be_a_client(orders: &str) {
    let [url, policy, batch] = orders.split(',').collect::<Vec<_>>()[..] else { panic!() };
    let builder = builder(&RedisClient::builder(url).timeout(PATIENCE).build().unwrap(), policy);
    let builder = if batch == "0" { builder } else { builder.lease(batch.parse().unwrap()) };
    println!("<{}>", passes(&builder.build().unwrap(), "k", LIMIT / 2).await);
}
