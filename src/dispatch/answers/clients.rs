//! `CLIENT LIST`, `KILL` and `UNBLOCK`, among the connections of a namespace's own logins.

use crate::dispatch::credential::Credential;
use crate::dispatch::session;
use crate::error::{Error, Result, error, quoted};
use crate::host::{self, Arg, Ctx, Value, client_field};
use crate::rewrite::{Wrappers, is_word, parse_integer};
use crate::spaces::{self, Space};
use crate::{channels, tenants};

type Line = Vec<u8>;

const NO_SUCH_CLIENT: Error = Error::fixed("ERR No such client");

fn is_own_user(space: &Space, user: &[u8]) -> bool {
    match tenants::identify(user) {
        Some(identity) => space.is_home_of(identity.tenant_or_login.as_bytes()),
        None => space.is_home_of(user),
    }
}

/// The lines of `CLIENT LIST` with these options.
pub fn own_lines(space: &Space, options: &[Arg]) -> Result<Vec<Line>> {
    let mut words: Vec<&[u8]> = vec![b"LIST"];
    words.extend(options.iter().map(|option| option.bytes()));
    let list = Ctx::background().call(c"CLIENT", &words)?;
    let lines = list.get().bytes().split_inclusive(|&byte| byte == b'\n');
    let own = lines.filter(|line| client_field(line, "user").is_some_and(|user| is_own_user(space, user)));
    Ok(own.map(channels::amend_client_line).collect())
}

pub fn list(ctx: Ctx, space: &Space, args: &[Arg]) -> Result<()> {
    // The server may not know who has subscribed.
    let lines = match args[2..] {
        [option, kind] if is_word(option.bytes(), "type") => {
            let filter = Filter::read(option.bytes(), kind.bytes())?;
            own_lines(space, &[])?.into_iter().filter(|line| filter.admits(line)).collect()
        }
        _ => own_lines(space, &args[2..])?,
    };
    ctx.reply(&Value::Text(lines.concat()));
    Ok(())
}

pub fn count(space: &Space) -> u64 {
    let user = space.user();
    if host::knows_callers() && tenants::live(&user).is_none() {
        return session::all().iter().filter(|session| *session.credential().owner == *user).count() as u64;
    }
    tenants::client_count(&user)
}

/// Counts a connection that has gone, for `total_connections_received`.
pub fn note_closed(client: u64) {
    let Some(credential) = Ctx::background().user_of_client(client).map(Credential::new) else { return };
    let home = if credential.is_shadow() {
        credential.space(Wrappers::default()).ok()
    } else {
        spaces::find(&credential.owner, false)
    };
    home.inspect(|home| home.view.closed_clients.update(|closed| closed + 1));
}

pub fn has_flag(line: &[u8], flag: u8) -> bool {
    client_field(line, "flags").is_some_and(|flags| flags.contains(&flag))
}

fn number(line: &[u8], field: &str) -> i64 {
    client_field(line, field).and_then(parse_integer).unwrap_or(0)
}

enum Filter<'a> {
    Equals(&'static str, &'a [u8]),
    OlderThan(i64),
    Subscribed(bool),
    /// No tenant is a primary or a replica.
    Nobody,
}

impl<'a> Filter<'a> {
    fn read(option: &[u8], value: &'a [u8]) -> Result<Self> {
        let is = |word| is_word(option, word);
        let positive = |complaint| parse_integer(value).filter(|&n| n > 0).ok_or(Error::fixed(complaint));
        if is("id") {
            positive("ERR client-id should be greater than 0")?;
        }
        if let Some(field) = ["id", "addr", "laddr", "user"].into_iter().find(|field| is_word(option, field))
        {
            Ok(Self::Equals(field, value))
        } else if is("maxage") {
            positive("ERR maxage should be greater than 0").map(Self::OlderThan)
        } else if !is("type") {
            Err(Error::SYNTAX)
        } else if is_word(value, "normal") || is_word(value, "pubsub") {
            Ok(Self::Subscribed(is_word(value, "pubsub")))
        } else if ["master", "primary", "slave", "replica"].iter().any(|kind| is_word(value, kind)) {
            Ok(Self::Nobody)
        } else {
            Err(error!("ERR Unknown client type {}", quoted(value)))
        }
    }

    fn admits(&self, line: &[u8]) -> bool {
        match *self {
            Self::Equals(field, value) => client_field(line, field) == Some(value),
            Self::OlderThan(seconds) => number(line, "age") >= seconds,
            Self::Subscribed(wanted) => {
                wanted == ["sub", "psub", "ssub"].iter().any(|field| number(line, field) > 0)
            }
            Self::Nobody => false,
        }
    }
}

/// The server's own command would not do: it takes the module for the caller, and would free the real one.
pub fn kill(ctx: Ctx, space: &Space, args: &[Arg]) -> Result<()> {
    let (mut filters, mut spares_caller) = (Vec::new(), args.len() > 3);
    if let [_, _, address] = args {
        filters.push(Filter::Equals("addr", address.bytes()));
    }
    for pair in args[2..].chunks(2).filter(|_| args.len() > 3) {
        let [option, value] = *pair else { return Err(Error::SYNTAX) };
        let (option, value) = (option.bytes(), value.bytes());
        if !is_word(option, "skipme") {
            filters.push(Filter::read(option, value)?);
        } else if is_word(value, "yes") || is_word(value, "no") {
            spares_caller = is_word(value, "yes");
        } else {
            return Err(Error::SYNTAX);
        }
    }
    let lines = own_lines(space, &[])?;
    let chosen = lines.iter().filter(|line| filters.iter().all(|filter| filter.admits(line)));
    let ids =
        chosen.map(|line| number(line, "id") as u64).filter(|&id| !spares_caller || id != ctx.client_id());
    let ids: Vec<u64> = ids.collect();
    ctx.reply(&match args.len() {
        3 if ids.is_empty() => return Err(NO_SUCH_CLIENT),
        3 => Value::ok(),
        _ => (ids.len() as u64).into(),
    });
    ids.into_iter().for_each(|id| ctx.kill_client(id));
    Ok(())
}

pub fn unblock(ctx: Ctx, space: &Space, args: &[Arg]) -> Result<()> {
    let mut words: Vec<&[u8]> = args[1..].iter().map(|arg| arg.bytes()).collect();
    if let Some(id) = parse_integer(words[1])
        && !ctx.user_of_client(id as u64).is_some_and(|user| is_own_user(space, user.bytes()))
    {
        // No client has this id. The server still checks the other arguments.
        words[1] = b"0";
    }
    ctx.forward(ctx.call(c"CLIENT", &words)?.get());
    Ok(())
}
