//! A message on its way to another node's namespaces, which the server's own ways would not reach,
//! or would reach together with production. It goes by the cluster bus, or to replicas as the
//! argument of an `ECHO`, which is harmless to one without the module.

/// The name of these messages on the cluster bus.
pub const ON_THE_BUS: &str = "message";

const MAGIC: &[u8] = b"redis-ns-message/1 ";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    /// The namespace with this prefix, and ordinary subscribers of the stored name.
    Everyone,
    /// That namespace alone.
    Namespace,
    /// Every shadow namespace.
    Shadows,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Envelope<'a> {
    pub audience: Audience,
    pub sharded: bool,
    pub prefix: &'a [u8],
    /// The logical name.
    pub channel: &'a [u8],
    pub message: &'a [u8],
}

pub fn is_envelope(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC)
}

impl<'a> Envelope<'a> {
    pub fn seal(&self) -> Vec<u8> {
        let [prefix_length, channel_length] =
            [self.prefix, self.channel].map(|part| (part.len() as u64).to_be_bytes());
        let flags = [self.audience as u8, self.sharded.into()];
        [MAGIC, &flags, &prefix_length, self.prefix, &channel_length, self.channel, self.message].concat()
    }

    pub fn open(bytes: &'a [u8]) -> Option<Self> {
        let counted = |bytes: &'a [u8]| {
            let (length, rest) = bytes.split_first_chunk()?;
            rest.split_at_checked(u64::from_be_bytes(*length).try_into().ok()?)
        };
        let (&[audience, sharded], rest) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
        let audience =
            *[Audience::Everyone, Audience::Namespace, Audience::Shadows].get(usize::from(audience))?;
        let (prefix, rest) = counted(rest)?;
        let (channel, message) = counted(rest)?;
        Some(Self { audience, sharded: sharded != 0, prefix, channel, message })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_envelope_opens_whole_or_not_at_all() {
        for audience in [Audience::Everyone, Audience::Namespace, Audience::Shadows] {
            let sent = Envelope { audience, sharded: true, prefix: b"a:", channel: b"\0 \xff", message: b"" };
            let bytes = sent.seal();
            assert_eq!(Envelope::open(&bytes), Some(sent));
            assert!((0..bytes.len()).all(|end| Envelope::open(&bytes[..end]).is_none()));
        }
    }
}
