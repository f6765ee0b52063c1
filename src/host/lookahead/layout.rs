//! Where the tested releases keep a connection's queued commands, and its database's keys.
//!
//! To add a release, read the offsets with gdb's `ptype /o`, from the structures named below.

use crate::host::peek::Memory;

/// Offsets in bytes. `test_lookahead.py` finds them in the library by their order, to spoil each in turn.
#[repr(C)]
pub(super) struct Layout {
    /// `c` in the command filter's context.
    client: u16,
    /// `id` and `db` in `client`.
    id: u16,
    db: u16,
    /// `keys` in the database, and `key_count` in that `kvstore`.
    keys: u16,
    key_count: u16,
    /// In `pendingCommand` or `parsedCommand`.
    argc: u16,
    argv: u16,
    queue: Queue,
}

#[repr(u16)]
enum Queue {
    /// `pending_cmds` in `client`. The running command is its head.
    List { head: u16, ready_len: u16, next: u16 },
    /// `cmd_queue` in `client`. The commands before `off` have been taken.
    Array { cmds: u16, len: u16, off: u16, size: u16 },
}

static REDIS_8_8: Layout = Layout {
    client: 16,
    id: 0,
    db: 32,
    keys: 0,
    key_count: 200,
    argc: 0,
    argv: 8,
    queue: Queue::List { head: 128, ready_len: 148, next: 128 },
};

static VALKEY_9: Layout = Layout {
    client: 16,
    id: 0,
    db: 136,
    keys: 0,
    key_count: 56,
    argc: 4,
    argv: 8,
    queue: Queue::Array { cmds: 80, len: 88, off: 90, size: 48 },
};

/// A command that the server has parsed and not yet run. The last may still lack arguments.
#[derive(Clone, Copy, Default)]
pub(super) struct Queued {
    pub argc: usize,
    pub argv: usize,
}

/// A wrong offset can give any number, which must not overflow.
#[inline(always)]
fn at(address: usize, offset: u16) -> usize {
    address.wrapping_add(offset.into())
}

impl Layout {
    pub fn of(is_valkey: bool, [major, minor, _]: [u8; 3]) -> Option<&'static Self> {
        match (is_valkey, major, minor) {
            _ if !cfg!(all(target_os = "linux", target_arch = "x86_64")) => None,
            (false, 8, 8) => Some(&REDIS_8_8),
            (true, 9, 0 | 1) => Some(&VALKEY_9),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn client(&self, memory: &impl Memory, filter: usize) -> Option<usize> {
        memory.word(at(filter, self.client))
    }

    #[inline(always)]
    pub fn id(&self, memory: &impl Memory, client: usize) -> Option<u64> {
        memory.bytes(at(client, self.id)).map(u64::from_ne_bytes)
    }

    /// The `kvstore` of the client's database.
    #[inline(always)]
    pub fn keys(&self, memory: &impl Memory, client: usize) -> Option<usize> {
        memory.word(at(memory.word(at(client, self.db))?, self.keys))
    }

    pub fn key_count(&self, memory: &impl Memory, keys: usize) -> Option<u64> {
        memory.bytes(at(keys, self.key_count)).map(u64::from_ne_bytes)
    }

    /// How many commands wait behind the running one.
    #[inline(always)]
    pub fn waiting(&self, memory: &impl Memory, client: usize) -> Option<usize> {
        match self.queue {
            Queue::List { ready_len, .. } => Some(memory.int(at(client, ready_len))?.saturating_sub(1)),
            Queue::Array { len, off, .. } => {
                memory.short(at(client, len))?.checked_sub(memory.short(at(client, off))?)
            }
        }
    }

    /// Visits the first `most` of them, but for empty ones, which never reach the filter.
    #[inline(always)]
    pub fn each_waiting(
        &self,
        memory: &impl Memory,
        client: usize,
        most: usize,
        mut visit: impl FnMut(Queued) -> Option<()>,
    ) -> Option<()> {
        let mut command = match self.queue {
            Queue::List { head, .. } => memory.word(at(client, head))?,
            Queue::Array { cmds, off, size, .. } => {
                let running = memory.short(at(client, off))?.wrapping_sub(1);
                memory.word(at(client, cmds))?.wrapping_add(running.wrapping_mul(size.into()))
            }
        };
        for _ in 0..self.waiting(memory, client)?.min(most) {
            command = match self.queue {
                Queue::List { next, .. } => memory.word(at(command, next))?,
                Queue::Array { size, .. } => at(command, size),
            };
            let argc = memory.int(at(command, self.argc))?;
            if argc > 0 {
                visit(Queued { argc, argv: memory.word(at(command, self.argv))? })?;
            }
        }
        Some(())
    }
}

impl Queued {
    /// The address of an argument.
    #[inline(always)]
    pub fn arg(self, memory: &impl Memory, index: usize) -> Option<usize> {
        memory.word(self.argv.wrapping_add(index * size_of::<usize>()))
    }
}
