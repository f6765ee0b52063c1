//! A child process, which sees the data as it is at one moment.

use std::ffi::c_int;
use std::io;
use std::os::unix::net::UnixStream;

use super::entry::guarded;

/// Killed when it is dropped, unless it was released.
pub struct Child {
    pid: Option<c_int>,
    /// What it writes. Reading never blocks.
    pub output: UnixStream,
}

/// Runs `work` in a child, which then ends. The server allows one child at a time.
pub fn fork(work: impl FnOnce(UnixStream)) -> io::Result<Child> {
    let (output, input) = UnixStream::pair()?;
    output.set_nonblocking(true)?;
    // SAFETY: no callback is left with the server. The child never returns to its caller.
    match unsafe { api!(RedisModule_Fork)(None, std::ptr::null_mut()) } {
        -1 => Err(io::Error::last_os_error()),
        0 => {
            // So that its writes fail if the server dies.
            drop(output);
            // Where cores are few, the server and its clients go first.
            // SAFETY: takes a number, and a failure changes nothing.
            unsafe { libc::nice(10) };
            guarded(|| work(input));
            // SAFETY: this is the child.
            unsafe { api!(RedisModule_ExitFromChild)(0) };
            std::process::abort()
        }
        pid => Ok(Child { pid: Some(pid), output }),
    }
}

impl Child {
    /// It has said its last word. Killing it would make the server wait until its memory is freed.
    pub fn release(&mut self) {
        self.pid = None;
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // SAFETY: the server checks that this is still its child.
        self.pid.map(|pid| unsafe { api!(RedisModule_KillForkChild)(pid) });
    }
}
