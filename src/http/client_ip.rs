//! From a connection's address to the key of its client.

use std::{
    error::Error,
    fmt,
    net::{IpAddr, Ipv6Addr},
};

use ipnet::IpNet;

use super::ProxyHeader;

/// One subscriber usually has at least a /64, and can use any address in it.
const DEFAULT_IPV6_PREFIX: u8 = 64;

/// Turns a peer's address into a key that the client cannot choose.
///
/// IPv6 addresses are grouped by a prefix, and IPv4-mapped addresses are IPv4. By default no
/// header is believed.
///
/// ```
/// use tickgate::http::{ClientIp, ProxyHeader};
///
/// let client_ip = ClientIp::new().behind(ProxyHeader::XForwardedFor, ["10.0.0.0/8"])?;
/// let key = client_ip.forwarded_key("10.0.0.2".parse()?, ["198.51.100.1, 2001:db8::7"]);
/// assert_eq!(key.to_string(), "2001:db8::");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct ClientIp {
    header: Option<ProxyHeader>,
    proxies: Vec<IpNet>,
    ipv6_prefix: u8,
}

impl ClientIp {
    /// Uses the peer's own address, with IPv6 grouped by /64.
    #[must_use]
    pub fn new() -> Self {
        Self { header: None, proxies: Vec::new(), ipv6_prefix: DEFAULT_IPV6_PREFIX }
    }

    /// Believes `header` when it comes from `proxies`, which are addresses or ranges such as
    /// `10.0.0.0/8`. Name the header that they write: they pass any other on from the client.
    ///
    /// # Errors
    /// If one of `proxies` is neither an address nor a range.
    pub fn behind(
        self,
        header: ProxyHeader,
        proxies: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, ClientIpError> {
        let proxies = proxies.into_iter().map(|text| range(text.as_ref()));
        Ok(Self { header: Some(header), proxies: proxies.collect::<Result<_, _>>()?, ..self })
    }

    /// Groups IPv6 addresses by their first `bits`.
    ///
    /// # Errors
    /// If `bits` is above 128.
    pub fn ipv6_prefix(self, bits: u8) -> Result<Self, ClientIpError> {
        if u32::from(bits) > Ipv6Addr::BITS {
            return Err(ClientIpError(format!("/{bits} is not an IPv6 prefix: use 0 to 128")));
        }
        Ok(Self { ipv6_prefix: bits, ..self })
    }

    /// The header whose lines [`forwarded_key`](Self::forwarded_key) wants, if any.
    #[must_use]
    pub fn header(&self) -> Option<ProxyHeader> {
        self.header
    }

    /// The key of a request from `peer`, given all lines of the proxy header in their order.
    ///
    /// That is the first address from the right that is not a trusted proxy's. If a proxy gives
    /// no address, or a malformed one, it is that proxy's own.
    #[inline]
    pub fn forwarded_key<'a, L: AsRef<[u8]> + ?Sized + 'a>(
        &self,
        peer: IpAddr,
        lines: impl IntoIterator<Item = &'a L, IntoIter: DoubleEndedIterator>,
    ) -> IpAddr {
        let mut client = peer.to_canonical();
        if let Some(header) = self.header {
            let mut hops = lines.into_iter().rev().flat_map(|line| header.hops(line.as_ref()));
            while self.proxies.iter().any(|range| range.contains(&client)) {
                let Some(Some(hop)) = hops.next() else { break };
                client = hop.to_canonical();
            }
        }
        self.key(client)
    }

    /// The key of `client`: its IPv4 address, or the first address of its IPv6 prefix. No header
    /// is read.
    #[inline]
    #[must_use]
    pub fn key(&self, client: IpAddr) -> IpAddr {
        match client.to_canonical() {
            four @ IpAddr::V4(_) => four,
            IpAddr::V6(address) => {
                let host_bits = u128::MAX.unbounded_shr(self.ipv6_prefix.into());
                Ipv6Addr::from_bits(address.to_bits() & !host_bits).into()
            }
        }
    }
}

impl Default for ClientIp {
    fn default() -> Self {
        Self::new()
    }
}

/// An IPv4-mapped range becomes IPv4, as the addresses that it is compared with do.
fn range(text: &str) -> Result<IpNet, ClientIpError> {
    let parsed = text.trim().parse().or_else(|_| text.trim().parse::<IpAddr>().map(IpNet::from));
    let canonical = parsed.ok().and_then(|range: IpNet| {
        let network = range.network().to_canonical();
        let mapping_bits = range.max_prefix_len() - IpNet::from(network).max_prefix_len();
        IpNet::new(network, range.prefix_len().checked_sub(mapping_bits)?).ok()
    });
    canonical.ok_or_else(|| {
        ClientIpError(format!("{text:?} is not an address or a range: write one like 10.0.0.0/8"))
    })
}

/// An option of a [`ClientIp`] that is not valid. The message names the value and the fix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientIpError(String);

impl fmt::Display for ClientIpError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for ClientIpError {}
