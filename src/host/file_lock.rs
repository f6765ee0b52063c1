//! A lock that keeps two servers off one file.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::{io, mem};

/// Locks a file that is open for writing, until this process closes it; false if another holds it.
///
/// The standard library's lock would not do: a forked child that saves the RDB inherits it, and
/// could outlive a killed server and keep the next one from starting.
pub fn try_lock_file(file: &File) -> io::Result<bool> {
    // SAFETY: zeroes are valid for the structure and mean the whole file; the descriptor is open.
    let status = unsafe {
        let lock = libc::flock { l_type: libc::F_WRLCK as _, ..mem::zeroed() };
        libc::fcntl(file.as_raw_fd(), libc::F_SETLK, &lock)
    };
    match io::Error::last_os_error() {
        _ if status == 0 => Ok(true),
        error if matches!(error.raw_os_error(), Some(libc::EACCES | libc::EAGAIN)) => Ok(false),
        error => Err(error),
    }
}
