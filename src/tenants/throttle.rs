//! `REGISTER`'s limit for each address, over a sliding hour.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

use hashlink::LruCache;

use crate::error::{Result, error, quoted};
use crate::host::Global;
use crate::settings;

const WINDOW: Duration = Duration::from_secs(3600);

/// Past this, the address that registered longest ago is forgotten.
const MOST_ADDRESSES: usize = 65_536;

/// An IPv4 address, or an IPv6 /64. All clients of the Unix socket share `None`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Origin(pub Option<IpAddr>);

impl Origin {
    /// Takes an address as proxies pass it on: perhaps in brackets, or with a port.
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        let bare = text.trim_start_matches('[').trim_end_matches(']').split('%').next().unwrap_or(text);
        let address =
            bare.parse::<IpAddr>().or_else(|_| text.parse::<SocketAddr>().map(|socket| socket.ip()));
        match address.map(|address| address.to_canonical()) {
            Ok(IpAddr::V6(address)) => {
                Ok(Self(Some(Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into())))
            }
            Ok(address) => Ok(Self(Some(address))),
            Err(_) => {
                Err(error!("ERR FROM must be one IPv4 or IPv6 address, not {}", quoted(text.as_bytes())))
            }
        }
    }
}

struct Table(RefCell<LruCache<Origin, VecDeque<Instant>>>);

impl Default for Table {
    fn default() -> Self {
        Self(RefCell::new(LruCache::new(MOST_ADDRESSES)))
    }
}

static TABLE: Global<Table> = Global::new();

pub fn check(origin: Origin) -> Result<()> {
    let rate = settings::get().register_rate.get() as usize;
    let mut table = TABLE.get().0.borrow_mut();
    let Some(times) = table.get_mut(&origin) else { return Ok(()) };
    times.drain(..times.partition_point(|time| time.elapsed() >= WINDOW));
    match times.len().checked_sub(rate).filter(|_| rate > 0) {
        Some(excess) => Err(error!(
            "ERR rate limit exceeded: {rate} registrations an hour for each address; try again in {} seconds",
            WINDOW.saturating_sub(times[excess].elapsed()).as_secs() + 1
        )),
        None => Ok(()),
    }
}

pub fn count(origin: Origin) {
    let mut table = TABLE.get().0.borrow_mut();
    let mut times = table.remove(&origin).unwrap_or_default();
    times.push_back(Instant::now());
    table.insert(origin, times);
}

#[cfg(test)]
mod tests {
    use super::Origin;

    #[test]
    fn spellings_of_one_origin_are_the_same() {
        let origin = |text| Origin::parse(text).unwrap();
        for text in [" 192.0.2.1\r\n", "192.0.2.1:443", "::ffff:192.0.2.1"] {
            assert_eq!(origin(text), origin("192.0.2.1"));
        }
        for text in ["2001:DB8::ffff", "[2001:db8::2]", "[2001:db8::3]:443", "2001:db8::4%eth0"] {
            assert_eq!(origin(text), origin("2001:db8::1"));
        }
        assert_ne!(origin("2001:db8:0:1::1"), origin("2001:db8::1"));
        assert!(Origin::parse("192.0.2.1, 192.0.2.2").is_err());
    }
}
