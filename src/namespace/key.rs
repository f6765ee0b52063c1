//! Logical and stored keys are different types, and a prefix alone can make either.

/// A name as the client uses it, found under a prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Logical<'a>(&'a [u8]);

/// A name that has been given its prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stored<'a>(&'a [u8]);

impl<'a> Logical<'a> {
    #[inline(always)]
    pub fn bytes(self) -> &'a [u8] {
        self.0
    }
}

impl<'a> Stored<'a> {
    #[inline(always)]
    pub fn bytes(self) -> &'a [u8] {
        self.0
    }
}

/// The start of every stored key of one namespace. It holds no glob characters.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Prefix(pub(super) Box<[u8]>);

impl Prefix {
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// Builds in `buffer` the stored name of a key from another namespace.
    #[inline]
    pub fn store<'b>(&self, key: Logical, buffer: &'b mut Vec<u8>) -> Stored<'b> {
        self.join(key.0, buffer)
    }

    /// The same for a name that a client has sent, or an index has kept.
    #[inline]
    pub fn join<'b>(&self, name: &[u8], buffer: &'b mut Vec<u8>) -> Stored<'b> {
        buffer.clear();
        buffer.extend_from_slice(&self.0);
        buffer.extend_from_slice(name);
        Stored(buffer)
    }

    /// The logical name of a key of the server, if it is in this namespace.
    #[inline]
    pub fn strip<'k>(&self, key: &'k [u8]) -> Option<Logical<'k>> {
        key.strip_prefix(&*self.0).map(Logical)
    }

    /// The glob that matches the stored form of what `pattern` matches.
    pub fn pattern(&self, pattern: &[u8]) -> Vec<u8> {
        [&self.0, pattern].concat()
    }

    /// The prefix of `inner` as seen from within this namespace.
    pub fn around(&self, inner: &Self) -> Self {
        Self(self.pattern(&inner.0).into())
    }
}
