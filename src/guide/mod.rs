//! The manual. Start with the [`tutorial`], or find your task in the [`recipes`].

/// A module for each page of `docs/`. Its examples run as doctests if its features are on.
macro_rules! pages {
    ($($page:ident $(($($feature:literal),+))?,)+) => {
        // The pages define these labels as files. In Markdown, the first definition counts.
        macro_rules! labels {
            () => { concat!($("[", stringify!($page), ".md]: crate::guide::", stringify!($page), "\n",)+) };
        }
        $(
            #[cfg_attr(
                any(not(doctest), all($($(feature = $feature),+)?)),
                doc = concat!(labels!(), "\n", include_str!(concat!("../../docs/", stringify!($page), ".md")))
            )]
            pub mod $page {}
        )+
    };
}

pages! {
    tutorial("tokio", "tower"),
    recipes("redis", "reqwest", "serde"),
    policies,
    limiters,
    waiting,
    keys,
    fair("tokio", "tower"),
    http("tower"),
    outgoing("reqwest"),
    redis("redis"),
    harness,
    traces,
    glossary,
    migrating,
    comparison,
    benchmarks,
}

#[cfg(all(doctest, feature = "tower"))]
#[doc = include_str!("../../README.md")]
struct Readme;
