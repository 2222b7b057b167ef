//! The log formats that are known, and what may be wrapped around their lines. It is all data.

use super::{named::Naming, time::TimeUnit};

/// A name, and the patterns of its spellings.
pub(super) type Known = (&'static str, &'static [&'static str]);

/// A log whose lines are described by patterns.
pub(super) struct LogFormat {
    pub(super) name: &'static str,
    /// `part.rs` says what `$who`, `$peer`, `$hops` and `$request` hold.
    pub(super) spellings: &'static [&'static str],
    /// How every request starts, in a log that has other messages too.
    pub(super) request_starts: &'static [&'static str],
    /// How lines start that are messages even if they name HTTP.
    pub(super) message_starts: &'static [&'static str],
}

const ONLY_REQUESTS: LogFormat =
    LogFormat { name: "", spellings: &[], request_starts: &[], message_starts: &[] };

/// The more particular come first.
pub(super) const FORMATS: [LogFormat; 11] = [
    LogFormat {
        name: "a Heroku router log",
        spellings: &[
            r#"$time heroku[router]: $_ method=$method path="$uri" host=$host ${_}fwd="$hops" ${_}status=$status$? bytes=$bytes"#,
            // A log drain sends syslog, with the length of the line before it.
            r#"$_<$number>1 $time $word heroku router - $_ method=$method path="$uri" host=$host ${_}fwd="$hops" ${_}status=$status$? bytes=$bytes"#,
        ],
        request_starts: &["$word heroku[router]:", "$_<$number>1 $word $word heroku router"],
        message_starts: &["$word app[$word]:", "$_<$number>1 $word $word app $word"],
    },
    LogFormat {
        name: "an HAProxy log",
        spellings: &[
            r#"$peer [$time] $frontend $backend/$server $number/$number/$number/$number/$number $status $bytes$? $_ $_ $_ $_ $_ $forwarded"$request""#,
            "$peer [$time] $frontend $backend/$server $number/$number/$number $bytes $word",
        ],
        request_starts: &["$word [$word] $word $word/"],
        ..ONLY_REQUESTS
    },
    LogFormat {
        name: "an S3 access log",
        spellings: &[
            r#"$word $bucket [$time] $client $user $word REST.$word $object "$request" $status $word $bytes$? $_ $_ $_ "$referer" "$agent""#,
            r#"$word $bucket [$time] $client $user $word WEBSITE.$word $object "$request" $status $word $bytes$? $_ $_ $_ "$referer" "$agent""#,
        ],
        request_starts: &[r#"$word $word [$_] $word $word $word REST.$word $word ""#],
        ..ONLY_REQUESTS
    },
    LogFormat {
        name: "a uWSGI log",
        spellings: &[
            "$_[pid: $_] $client ($user) {$_} [$time] $method $uri => generated $bytes bytes $_($word $status)",
        ],
        request_starts: &["$_[pid: "],
        ..ONLY_REQUESTS
    },
    LogFormat {
        name: "a Squid log",
        spellings: &["$time $elapsed $client $squid_code/$status $bytes $method $uri $user"],
        ..ONLY_REQUESTS
    },
    LogFormat {
        name: "Apache's ssl_request log",
        spellings: &[
            r#"[$time] $client TLSv$word $word "$request" $bytes"#,
            r#"[$time] $client - - "$request" $bytes"#,
        ],
        ..ONLY_REQUESTS
    },
    LogFormat {
        name: "an Istio log",
        spellings: &[
            r#"[$time] "$request" $status $_ "$_" $number $bytes $_ $_ "$forwarded" "$agent" "$_" "$host" "$_" $_ $_ $_ $peer"#,
            r#"[$time] "$request" $status $_ "$_" "$_" $number $bytes $_ $_ "$forwarded" "$agent" "$_" "$host" "$_" $_ $_ $_ $peer"#,
        ],
        ..ONLY_REQUESTS
    },
    LogFormat {
        name: "an Envoy log",
        spellings: &[
            r#"[$time] "$request" $status $word $number $bytes $number $number "$hops"$? "$agent" "$_" "$host""#,
        ],
        ..ONLY_REQUESTS
    },
    LogFormat {
        name: "an AWS load balancer's log",
        spellings: &[
            // The first time is that of the response, so the request's replaces it.
            r#"$word $time $word $peer $word $number $number $number $status $number $number $bytes "$request"$? "$agent" $_ $_ $_ "$_" "$host" "$_" $_ $time"#,
        ],
        ..ONLY_REQUESTS
    },
    // Each of these two also matches the other's lines, one field off, so only the time tells them apart.
    LogFormat {
        name: "an AWS classic load balancer's log",
        spellings: &[
            r#"$time $word $peer $word $number $number $number $status $number $number $bytes "$request"$? "$agent""#,
        ],
        ..ONLY_REQUESTS
    },
    LogFormat {
        name: "an access log",
        spellings: &[
            r#"$who [$time] "$request" $status $bytes$? "$referer" "$agent" "$forwarded""#,
            r#"$who [$time] $status "$request" $bytes$? "$referer" "$agent" "$forwarded""#,
            // Older versions of ingress-nginx.
            r#"$who [$_] - $_ [$time] "$request" $status $bytes$? "$referer" "$agent""#,
            r#"$who [$time]$_"$request" $status $bytes$? "$referer" "$agent" "$forwarded""#,
            r#"$who [$time]$_"$request" $_ $_"#,
        ],
        ..ONLY_REQUESTS
    },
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
/// It is tried last, since a line's own time is better than the one that a collector put before it.
pub(super) const TIMED_PAIRS: SelfNamed = ("logfmt after a time", Naming::TimedPairs, false, &[]);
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
    /// The columns that every request has, and how each starts.
    pub(super) marks: &'static [(&'static str, &'static str)],
}

const CADDY: Server = Server {
    columns: &["ts", "logger", "request.remote_ip"],
    took: Some(("duration", TimeUnit::S)),
    marks: &[("logger", "http.log.access")],
};
/// Caddy and its older versions, Traefik, Cloudflare, Squid, Kong, k6 as CSV and as JSON, and Gatling.
pub(super) static SERVERS: [Server; 10] = [
    CADDY,
    Server { columns: &["ts", "logger", "request.remote_addr"], ..CADDY },
    Server { columns: &["StartUTC"], took: None, marks: &[("StartUTC", "")] },
    Server { columns: &["StartLocal"], took: None, marks: &[("StartLocal", "")] },
    Server { columns: &["EdgeStartTimestamp"], took: None, marks: &[] },
    Server { columns: &["time", "squid_code"], took: Some(("elapsed", TimeUnit::Ms)), marks: &[] },
    Server { columns: &["started_at", "latencies.kong"], took: None, marks: &[] },
    Server {
        columns: &["timestamp", "metric_name", "metric_value"],
        took: None,
        marks: &[("metric_name", "http_reqs")],
    },
    Server {
        columns: &["data.time", "data.value", "metric", "type"],
        took: None,
        marks: &[("metric", "http_reqs"), ("type", "Point")],
    },
    Server {
        columns: &["start", "end", "record", "group", "name"],
        took: None,
        marks: &[("record", "REQUEST")],
    },
];

/// A table with no header, in which the first cell says what kind of row it is.
pub(super) struct KnownTable {
    pub(super) name: &'static str,
    /// The first cell of a request.
    pub(super) request: &'static str,
    /// The columns of a request. Those called `start` and `end` hold times.
    pub(super) columns: &'static [&'static str],
}

const GATLING: KnownTable = KnownTable {
    name: "a Gatling log",
    request: "REQUEST",
    columns: &["record", "group", "name", "start", "end", "status", "message"],
};
/// Gatling, and its older versions that also name the user and the scenario.
pub(super) const TABLES: [KnownTable; 3] = [
    GATLING,
    KnownTable {
        columns: &["record", "user", "group", "name", "start", "end", "status", "message"],
        ..GATLING
    },
    KnownTable {
        columns: &[
            "record", "scenario", "user", "group", "name", "start", "end", "status", "message",
        ],
        ..GATLING
    },
];

/// Texts by which a request is found among a server's messages, before the format is known.
pub(super) const REQUEST_SIGNS: [&str; 12] = [
    "http.log.access",
    "StartUTC",
    "StartLocal",
    "router",
    "REQUEST",
    "HTTP/",
    "GET",
    "POST",
    "remote",
    "client",
    "status",
    "method",
];
/// Columns that a request has and a message lacks, the most certain first.
pub(super) const REQUEST_COLUMNS: [&str; 3] = ["client", "status", "method"];
/// Columns that hold the text of a message.
pub(super) const MESSAGE_COLUMNS: [&str; 3] = ["msg", "message", "log"];
/// Columns that may say what kind of line it is.
pub(super) const KIND_COLUMNS: [&str; 12] = [
    "msg",
    "message",
    "log",
    "logger",
    "type",
    "kind",
    "event",
    "event_type",
    "record",
    "record_type",
    "metric",
    "metric_name",
];
/// What the kind of line that stands for a request has in its name, the most certain first.
pub(super) const REQUEST_WORDS: [&str; 4] = ["access", "reqs", "request", "start"];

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
