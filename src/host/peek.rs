//! Reading memory at an address that may be wrong.

use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::AsRawFd;

pub(super) trait Memory {
    /// `None` if the address cannot be read.
    fn bytes<const N: usize>(&self, address: usize) -> Option<[u8; N]>;

    #[inline(always)]
    fn word(&self, address: usize) -> Option<usize> {
        self.bytes(address).map(usize::from_ne_bytes)
    }

    #[inline(always)]
    fn int(&self, address: usize) -> Option<usize> {
        self.bytes(address).map(i32::from_ne_bytes)?.try_into().ok()
    }

    #[inline(always)]
    fn short(&self, address: usize) -> Option<usize> {
        self.bytes(address).map(u16::from_ne_bytes).map(usize::from)
    }
}

/// Has the kernel copy the bytes through a pipe: it answers a bad address with an error, not a signal.
pub(super) struct Careful(PipeReader, PipeWriter);

impl Careful {
    pub fn new() -> Option<Self> {
        io::pipe().ok().map(|(reader, writer)| Self(reader, writer))
    }
}

impl Memory for Careful {
    fn bytes<const N: usize>(&self, address: usize) -> Option<[u8; N]> {
        const { assert!(N <= libc::PIPE_BUF, "more could block") };
        // SAFETY: the kernel checks the address. A sanitizer would judge it first, if this were `write`.
        let copied = unsafe {
            #[cfg(target_os = "linux")]
            let copied = libc::syscall(libc::SYS_write, self.1.as_raw_fd(), address, N);
            #[cfg(not(target_os = "linux"))]
            let copied = libc::write(self.1.as_raw_fd(), address as *const _, N);
            copied
        };
        let mut bytes = [0; N];
        (&self.0).read_exact(&mut bytes[..usize::try_from(copied).ok()?]).ok()?;
        (copied as usize == N).then_some(bytes)
    }
}

/// Plain loads.
pub(super) struct Trusting(());

impl Trusting {
    /// # Safety
    /// Every address that it is given must be readable.
    #[inline(always)]
    pub unsafe fn new() -> Self {
        Self(())
    }
}

impl Memory for Trusting {
    #[inline(always)]
    fn bytes<const N: usize>(&self, address: usize) -> Option<[u8; N]> {
        // SAFETY: the maker of `self` vouches for the address.
        Some(unsafe { std::ptr::with_exposed_provenance::<[u8; N]>(address).read() })
    }
}

#[cfg(test)]
mod tests {
    use super::{Careful, Memory};

    #[test]
    fn a_bad_address_is_no_fault_and_spoils_no_later_read() {
        let (memory, value) = (Careful::new().unwrap(), 0x1234_usize);
        for address in [0, 8, usize::MAX - 3, 1 << 62] {
            assert_eq!(memory.word(address), None);
            assert_eq!(memory.word((&raw const value).expose_provenance()), Some(value));
        }
    }
}
