//! Where a request's key comes from.

use std::{
    any::type_name,
    borrow::Cow,
    fmt,
    net::{IpAddr, SocketAddr},
    ops::Deref,
    str,
    sync::Arc,
};

use http::{
    HeaderName,
    header::{AUTHORIZATION, PROXY_AUTHORIZATION},
};

use super::head::{Ask, RequestHead};
use crate::http::ClientIp;

/// The server did not supply the peer's address.
#[derive(Clone, Copy)]
pub(super) struct NoPeer {
    /// Where it was looked for.
    pub(super) source: &'static str,
}

type FoundKey<'a, K> = Result<Option<Cow<'a, K>>, NoPeer>;
type KeyFinder<K> = Box<dyn for<'a> Fn(&RequestHead<'a>) -> FoundKey<'a, K> + Send + Sync>;

/// How [`RateLimitLayer::keyed`](super::RateLimitLayer::keyed) finds a request's key.
///
/// ```
/// use axum::extract::ConnectInfo;
/// use std::net::SocketAddr;
/// use tickgate::http::{ClientIp, KeyBy};
///
/// /// What your authentication has put in the request's extensions.
/// #[derive(Clone)]
/// struct UserId(u64);
///
/// let by_address = KeyBy::peer::<ConnectInfo<SocketAddr>>(ClientIp::new());
/// let by_api_key = KeyBy::header("x-api-key".parse()?);
/// let by_user = KeyBy::<u64>::custom(|request| request.extensions().get::<UserId>().map(|user| user.0));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// All requests with no key share one limit.
///
/// A client that can make up its key gets a fresh limit each time. Put such a layer behind
/// authentication, or behind another that limits by address.
pub struct KeyBy<K: ToOwned + ?Sized + 'static> {
    pub(super) find: KeyFinder<K>,
    /// If keys are addresses, this gives the client's whole address, for an allow list.
    pub(super) find_client: Option<Ask<Option<IpAddr>>>,
}

impl<K: ToOwned + ?Sized> KeyBy<K> {
    /// Uses whatever `key` returns, such as the user that an earlier layer left in the extensions. `None` means that
    /// the request has no key.
    pub fn custom(
        key: impl Fn(&RequestHead<'_>) -> Option<K::Owned> + Send + Sync + 'static,
    ) -> Self {
        Self { find: Box::new(move |request| Ok(key(request).map(Cow::Owned))), find_client: None }
    }
}

impl KeyBy<str> {
    /// Uses the value of a header. If that is absent, empty, repeated or not UTF-8, the request has no key.
    ///
    /// In `Authorization`, the scheme's letter case and the amount of space after it do not matter, so `Bearer x`
    /// and `bearer x` are one key.
    #[must_use]
    pub fn header(name: HeaderName) -> Self {
        let has_scheme = [AUTHORIZATION, PROXY_AUTHORIZATION].contains(&name);
        let find: KeyFinder<str> = Box::new(move |request| {
            // Of two values, the application might believe the one that is not limited.
            let mut values = request.headers().get_all(&name).into_iter();
            let only = values.next().filter(|_| values.next().is_none());
            let text = only.and_then(|value| str::from_utf8(value.as_bytes().trim_ascii()).ok());
            let text = text.filter(|text| !text.is_empty());
            Ok(text.map(|text| if has_scheme { credentials(text) } else { text.into() }))
        });
        Self { find, find_client: None }
    }
}

/// Spells credentials as most clients do: `Bearer`, one space, and the rest (RFC 9110, 11.4).
fn credentials(text: &str) -> Cow<'_, str> {
    let Some((scheme, rest)) = text.split_once([' ', '\t']) else { return text.into() };
    let mut usual = scheme.to_ascii_lowercase();
    usual.get_mut(..1).into_iter().for_each(str::make_ascii_uppercase);
    (usual + " " + rest.trim_ascii_start()).into()
}

impl KeyBy<IpAddr> {
    /// Uses the client's address, which `client_ip` turns into a key.
    ///
    /// `T` is the extension in which the server leaves the peer's address. In axum, that is `ConnectInfo<SocketAddr>`.
    /// A request without it gets a 500 that says how to supply it.
    #[must_use]
    pub fn peer<T>(client_ip: ClientIp) -> Self
    where
        T: Deref<Target = SocketAddr> + Send + Sync + 'static,
    {
        let peer =
            |request: &RequestHead<'_>| request.extensions().get::<T>().map(|address| address.ip());
        Self::address(client_ip, type_name::<T>(), peer)
    }

    /// As [`KeyBy::peer`], with a closure that finds the peer's address.
    pub fn peer_with(
        client_ip: ClientIp,
        peer: impl Fn(&RequestHead<'_>) -> Option<IpAddr> + Send + Sync + 'static,
    ) -> Self {
        Self::address(client_ip, "the closure given to KeyBy::peer_with", peer)
    }

    fn address(
        client_ip: ClientIp,
        source: &'static str,
        peer: impl Fn(&RequestHead<'_>) -> Option<IpAddr> + Send + Sync + 'static,
    ) -> Self {
        let name = client_ip.header_name().map(HeaderName::try_from);
        let name = name.map(|name| name.expect("`ClientIp` takes only tokens"));
        let peer = Arc::new(peer);
        let find_client = client_finder(client_ip.clone(), name.clone(), Arc::clone(&peer));
        let peer = move |request: &RequestHead<'_>| peer(request).ok_or(NoPeer { source });
        let find: KeyFinder<IpAddr> = match name {
            None => Box::new(move |request| Ok(Some(Cow::Owned(client_ip.key(peer(request)?))))),
            Some(name) => Box::new(move |request| {
                let lines = request.headers().get_all(&name);
                Ok(Some(Cow::Owned(client_ip.forwarded_key(peer(request)?, lines))))
            }),
        };
        Self { find, find_client: Some(find_client) }
    }
}

/// Finds a request's address for an allow list. `name` is that of the header that `client_ip` believes.
fn client_finder(
    client_ip: ClientIp,
    name: Option<HeaderName>,
    peer: Arc<impl Fn(&RequestHead<'_>) -> Option<IpAddr> + Send + Sync + 'static>,
) -> Ask<Option<IpAddr>> {
    let ungrouped = client_ip.ipv6_prefix(128).expect("that is a whole address");
    Arc::new(move |request| {
        let lines = name.iter().flat_map(|name| request.headers().get_all(name));
        let sender = ungrouped.sender(peer(request)?, lines);
        // A client must not get on a list that has the proxies, just because the header is missing or malformed.
        if sender.is_stand_in {
            return None;
        }
        match (sender.address.to_canonical(), ungrouped.key(sender.address)) {
            // No translator gives a stranger a private address (RFC 6052, 3.1), so that is not believed.
            (whole @ IpAddr::V6(_), IpAddr::V4(inner))
                if inner.is_private() || inner.is_loopback() =>
            {
                Some(whole)
            }
            (_, client) => Some(client),
        }
    })
}

impl<K: ToOwned + ?Sized> fmt::Debug for KeyBy<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyBy").finish_non_exhaustive()
    }
}
