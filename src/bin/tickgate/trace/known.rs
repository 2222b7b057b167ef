//! The log formats that are known, and what may be wrapped around their lines. It is all data.

use super::{named::Naming, time::TimeUnit};

/// A name, and the patterns of its spellings.
pub(super) type Known = (&'static str, &'static [&'static str]);

/// The more particular come first. `part.rs` says what `$who`, `$peer`, `$hops` and `$request` hold.
///
/// A last spelling that ends in `...` is how every request starts, in a log that has other messages too.
pub(super) const FORMATS: [Known; 10] = [
    (
        "an HAProxy log",
        &[
            r#"$peer [$time] $frontend $backend/$server $number/$number/$number/$number/$number $status $bytes$? $_ $_ $_ $_ $_ $forwarded"$request""#,
            "$peer [$time] $frontend $backend/$server $number/$number/$number $bytes $word",
            "$word [$word] $word $word/...",
        ],
    ),
    (
        "an S3 access log",
        &[
            r#"$word $bucket [$time] $client $user $word REST.$word $object "$request" $status $word $bytes$? $_ $_ $_ "$referer" "$agent""#,
            r#"$word $bucket [$time] $client $user $word WEBSITE.$word $object "$request" $status $word $bytes$? $_ $_ $_ "$referer" "$agent""#,
            r#"$word $word [$_] $word $word $word REST.$word $word "..."#,
        ],
    ),
    (
        "a uWSGI log",
        &[
            "$_[pid: $_] $client ($user) {$_} [$time] $method $uri => generated $bytes bytes $_($word $status)",
            "$_[pid: ...",
        ],
    ),
    ("a Squid log", &["$time $elapsed $client $squid_code/$status $bytes $method $uri $user"]),
    (
        "Apache's ssl_request log",
        &[
            r#"[$time] $client TLSv$word $word "$request" $bytes"#,
            r#"[$time] $client - - "$request" $bytes"#,
        ],
    ),
    (
        "an Istio log",
        &[
            r#"[$time] "$request" $status $_ "$_" $number $bytes $_ $_ "$forwarded" "$agent" "$_" "$host" "$_" $_ $_ $_ $peer"#,
            r#"[$time] "$request" $status $_ "$_" "$_" $number $bytes $_ $_ "$forwarded" "$agent" "$_" "$host" "$_" $_ $_ $_ $peer"#,
        ],
    ),
    (
        "an Envoy log",
        &[
            r#"[$time] "$request" $status $word $number $bytes $number $number "$hops"$? "$agent" "$_" "$host""#,
        ],
    ),
    (
        "an AWS load balancer's log",
        &[
            // The first time is that of the response, so the request's replaces it.
            r#"$word $time $word $peer $word $number $number $number $status $number $number $bytes "$request"$? "$agent" $_ $_ $_ "$_" "$host" "$_" $_ $time"#,
        ],
    ),
    // Each of these two also matches the other's lines, one field off, so only the time tells them apart.
    (
        "an AWS classic load balancer's log",
        &[
            r#"$time $word $peer $word $number $number $number $status $number $number $bytes "$request"$? "$agent""#,
        ],
    ),
    (
        "an access log",
        &[
            r#"$who [$time] "$request" $status $bytes$? "$referer" "$agent" "$forwarded""#,
            r#"$who [$time] $status "$request" $bytes$? "$referer" "$agent" "$forwarded""#,
            // Older versions of ingress-nginx.
            r#"$who [$_] - $_ [$time] "$request" $status $bytes$? "$referer" "$agent""#,
            r#"$who [$time]$_"$request" $status $bytes$? "$referer" "$agent" "$forwarded""#,
            r#"$who [$time]$_"$request" $_ $_"#,
        ],
    ),
];

/// A name, how it names its fields, whether tabs separate them, and what it calls the usual ones.
pub(super) type SelfNamed = (&'static str, Naming, bool, &'static [(&'static str, &'static str)]);

pub(super) const PAIRED: [SelfNamed; 2] = [
    ("logfmt", Naming::Pairs(b'='), false, &[]),
    (
        "LTSV",
        Naming::Pairs(b':'),
        true,
        &[("host", "client"), ("req", "request"), ("size", "bytes")],
    ),
];
pub(super) const HEADED: [SelfNamed; 2] = [
    ("a W3C extended log", Naming::Header("#Fields:"), false, &[]),
    ("a Zeek log", Naming::Header("#fields"), true, &[]),
];

/// What a server's documentation says of its columns, in whichever format they come.
pub(super) struct Server {
    /// The columns by which it is known. The first is the time.
    pub(super) columns: &'static [&'static str],
    /// Where that time is the response's end, the column that says how long the request took.
    pub(super) took: Option<(&'static str, TimeUnit)>,
    /// A column that every request has, and how it starts.
    pub(super) mark: Option<(&'static str, &'static str)>,
}

const CADDY: Server = Server {
    columns: &["ts", "logger", "request.remote_ip"],
    took: Some(("duration", TimeUnit::S)),
    mark: Some(("logger", "http.log.access")),
};
/// Caddy and its older versions, Traefik, Cloudflare and Squid.
pub(super) static SERVERS: [Server; 6] = [
    CADDY,
    Server { columns: &["ts", "logger", "request.remote_addr"], ..CADDY },
    Server { columns: &["StartUTC"], took: None, mark: Some(("StartUTC", "")) },
    Server { columns: &["StartLocal"], took: None, mark: Some(("StartLocal", "")) },
    Server { columns: &["EdgeStartTimestamp"], took: None, mark: None },
    Server { columns: &["time", "squid_code"], took: Some(("elapsed", TimeUnit::Ms)), mark: None },
];

pub(super) const PREFIXES: [Known; 5] = [
    ("a container's prefix", &["$word std$word $word $line"]),
    (
        "a syslog prefix",
        &[
            "$word $number $number:$number:$number $_: $line",
            "$number-$number-${number}T$word $word $word: $line",
            "<$number>1 $_ $_ $_ $_ $_ - $line",
            "<$number>1 $_ $_ $_ $_ $_ [$_] $line",
        ],
    ),
    ("kubectl's prefix", &["[pod/$word] $line"]),
    ("Compose's prefix", &["$word | $line"]),
    ("a timestamp", &["$number-$number-${number}T$word $line"]),
];
/// An address with a port, or of IPv6, looks like this too. So it counts only if it reads more.
pub(super) const GREP: Known = ("grep's prefix", &["$word:$line"]);
/// Where Docker, journald and log shippers put a line in a JSON object.
pub(super) const MEMBERS: [&str; 3] = ["log", "MESSAGE", "message"];
