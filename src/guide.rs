//! The manual. Start with [`choosing`].

/// Defines the labels `page.md` and `page.md#anchor` for rustdoc.
macro_rules! link_to {
    ($($page:ident $($anchor:literal)*,)+) => {
        concat!($(
            "[", stringify!($page), ".md]: crate::guide::", stringify!($page), "\n",
            $("[", stringify!($page), ".md", $anchor, "]: crate::guide::", stringify!($page), $anchor, "\n",)*
        )+)
    };
}

/// The pages define the same labels as files. In Markdown, the first definition counts.
macro_rules! links {
    () => {
        link_to! {
            algorithms "#three-surprises",
            benchmarks "#keys" "#one-limit",
            choosing "#the-limiter",
            code,
            comparison,
            concurrency "#writes-to-shared-cache-lines",
            harness,
            http "#options" "#plans-and-several-limits" "#the-example-service",
            keys "#a-policy-for-each-key" "#sizing" "#when-it-is-full",
            migrating,
            operations "#changing-a-limit-while-it-runs" "#pausing" "#several-limits-at-once",
            redis,
            traces,
            waiting "#reservations" "#several-limits" "#the-queue",
        }
    };
}

/// A module for each file of `docs/`. Its examples run as doctests if its features are on.
macro_rules! pages {
    ($($page:ident $(($($feature:literal),+))?,)+) => {$(
        #[cfg_attr(
            any(not(doctest), all($($(feature = $feature),+)?)),
            doc = concat!(links!(), "\n", include_str!(concat!("../docs/", stringify!($page), ".md")))
        )]
        pub mod $page {}
    )+};
}

pages! {
    algorithms,
    benchmarks,
    choosing,
    code,
    comparison,
    concurrency,
    harness,
    http("tokio", "tower"),
    keys,
    migrating,
    operations("tokio", "serde"),
    redis("redis", "tower"),
    traces,
    waiting("tokio"),
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
