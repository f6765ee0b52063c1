//! Logical and stored keys are different types, so that prefixing twice does not compile.

/// A name as the client uses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Logical<'a>(pub &'a [u8]);

/// A name as the server holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stored<'a>(pub &'a [u8]);

/// The start of every stored key of one namespace. It holds no glob characters.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Prefix(pub(super) Box<[u8]>);

impl Prefix {
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// Builds the stored name in `buffer`.
    #[inline]
    pub fn store<'b>(&self, key: Logical, buffer: &'b mut Vec<u8>) -> Stored<'b> {
        buffer.clear();
        buffer.extend_from_slice(&self.0);
        buffer.extend_from_slice(key.0);
        Stored(buffer)
    }

    /// The logical name, if the key is in this namespace.
    #[inline]
    pub fn strip<'k>(&self, key: Stored<'k>) -> Option<Logical<'k>> {
        key.0.strip_prefix(&*self.0).map(Logical)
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
