//! What a user's ACL allows on a namespace's channels. It is asked about the native command on stored names.

use std::cell::Cell;
use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use foldhash::quality::FixedState;

use crate::error::{Error, Result, error, quoted};
use crate::host::{Arg, Ctx, Global, KeyAccess, Str, User};
use crate::namespace::ALERT_CHANNEL;
use crate::spaces::Space;

const NO_CHANNEL: Error = Error::fixed("NOPERM No permissions to access a channel");

const TRUSTED_FOR: Duration = Duration::from_secs(1);

static LAST_DOUBT: Global<Cell<Option<Instant>>> = Global::new();
static EPOCH: Global<Cell<u64>> = Global::new();

/// A permission that was found holds for as long as this number stays.
#[inline(always)]
pub fn epoch() -> u64 {
    EPOCH.get().get()
}

/// Has the permission of each listener looked at again before its next message.
pub fn doubt_permissions() {
    EPOCH.get().update(|epoch| epoch + 1);
}

/// Another module can change an ACL without a command that the filter sees.
pub fn tick() {
    let last = LAST_DOUBT.get();
    if last.get().is_none_or(|at| at.elapsed() > TRUSTED_FOR) {
        last.set(Some(Instant::now()));
        doubt_permissions();
    }
}

/// A digest of a user's ACL, which saves asking about each subscription while it stays the same.
pub fn fingerprint(user: Arg) -> Option<u64> {
    User::with(user, |acl| FixedState::default().hash_one(acl.rules()))
}

/// `BCAST` tells the names of keys that the client has never read.
pub fn check_broadcast(user: Arg, space: &Space) -> Result<()> {
    let probes = [b"".as_slice(), b"*any key*"].map(|name| Str::new(&space.prefix.pattern(name)));
    if User::with(user, |acl| probes.iter().all(|key| acl.may_access(key.arg(), KeyAccess::Read)))
        == Some(true)
    {
        return Ok(());
    }
    Err(error!(
        "NOPERM BCAST needs permission to read all keys that match {}",
        quoted(&space.prefix.pattern(b"*"))
    ))
}

/// The server's own refusal of `command` on a channel.
fn refusal(user: Arg, command: Arg) -> Error {
    let mut question = vec![b"DRYRUN", user.bytes(), command.bytes(), b"c"];
    question.extend(command.bytes().ends_with(b"publish").then_some(b"m".as_slice()));
    let verdict = Ctx::background().call(c"ACL", &question);
    if !verdict.is_ok_and(|verdict| verdict.get().bytes().ends_with(b" command")) {
        return NO_CHANNEL;
    }
    error!(
        "NOPERM User {} has no permissions to run the '{}' command",
        user.bytes().escape_ascii(),
        command.bytes().escape_ascii()
    )
}

fn ask(user: Arg, question: impl FnOnce(&User) -> Result<()>) -> Result<()> {
    User::with(user, question).unwrap_or(Err(NO_CHANNEL))
}

/// Takes a whole `PUBLISH` or `SPUBLISH`.
pub fn check_publish(user: Arg, db: i32, command: &[Arg; 3]) -> Result<()> {
    ask(user, |acl| if acl.may_run(db, command) { Ok(()) } else { Err(refusal(user, command[0])) })
}

/// The server allows a pattern only if the ACL has that very text. Here the pattern for the whole
/// namespace allows any, since none reaches beyond it.
pub fn check_subscribe<'n>(
    user: Arg,
    db: i32,
    space: &Space,
    command: &str,
    mut names: impl Iterator<Item = &'n [u8]>,
) -> Result<()> {
    let command = Str::new(command.as_bytes());
    ask(user, |acl| {
        let allows = |command: &Str, stored: &[u8]| acl.may_run(db, &[command.arg(), Str::new(stored).arg()]);
        let everything = space.prefix.pattern(b"*");
        let has_namespace = allows(&Str::new(b"psubscribe"), &everything) && allows(&command, &everything);
        let may_hear = |name: &[u8]| {
            if space.shadow && name == ALERT_CHANNEL {
                return allows(&command, ALERT_CHANNEL);
            }
            has_namespace || allows(&command, &space.prefix.pattern(name))
        };
        if (has_namespace && !space.shadow) || names.all(may_hear) {
            Ok(())
        } else {
            Err(refusal(user, command.arg()))
        }
    })
}
