//! `EXPORT`: a tenant as a file of commands, which `redis-cli --pipe` loads anywhere.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::registry;
use super::snapshot::{Output, Reporter, Snapshot};
use crate::cluster::{self, ShardWork};
use crate::commands::Reader;
use crate::error::{Error, Result, error};
use crate::host::{Arg, Ctx, KeyState, Value};
use crate::namespace::Prefix;
use crate::settings;
use crate::tasks::{self, Work};

pub fn export(ctx: Ctx, mut args: Reader) -> Result<()> {
    let tenant = registry::tenant(args.value("the tenant")?)?.id.clone();
    let file = args.text("the file")?.to_owned();
    check_name(&file)?;
    tasks::reply_when_done(ctx, Work::Admin, async move {
        let slots = cluster::slot_owners()?;
        let answers = cluster::ask_every_shard(Export { tenant, file: file.clone() }).await?;
        let sum = |figure: fn(&Part) -> u64| Value::from(answers.outputs.iter().map(figure).sum::<u64>());
        let reply = vec![
            ("file", file.as_str().into()),
            ("keys", sum(|part| part.keys)),
            ("bytes", sum(|part| part.bytes)),
        ];
        if let Err(cause) =
            cluster::check_none_missing(&answers.missing).and_then(|()| cluster::check_owners(&slots))
        {
            cluster::ask_every_shard(Withdraw { file, parts: answers.outputs }).await?;
            return Err(cause);
        }
        Ok(Value::Map(reply))
    })
}

/// The name is relative to the working directory, which is `dir`.
fn check_name(name: &str) -> Result<()> {
    let is_plain = (1..=200).contains(&name.len())
        && !name.starts_with(['.', '-'])
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.@-+:".contains(&byte));
    if !is_plain {
        return Err(Error::fixed(
            "ERR the file must be a plain name of A-Z a-z 0-9 _ . @ - + :, without a directory",
        ));
    }
    // The server would read such a file at its next start, or write over it.
    let own: [&[u8]; 5] =
        [b"dbfilename", b"appendfilename", b"appenddirname", b"cluster-config-file", b"aclfile"];
    let is_own = own
        .iter()
        .any(|setting| Ctx::background().server_text(setting).is_some_and(|own| own == name.as_bytes()));
    if is_own || name.starts_with("temp-") || settings::registry_file()?.ends_with(name) {
        return Err(error!("ERR the server keeps the name '{name}' for a file of its own; choose another"));
    }
    Ok(())
}

fn exists(name: &str) -> Error {
    error!("ERR the file '{name}' exists already; move it away, or choose another name")
}

#[derive(Serialize, Deserialize)]
pub struct Export {
    tenant: String,
    file: String,
}

#[derive(Serialize, Deserialize)]
pub struct Part {
    keys: u64,
    bytes: u64,
    identity: (u64, i64, i64),
}

fn identity(file: &fs::Metadata) -> (u64, i64, i64) {
    (file.ino(), file.mtime(), file.mtime_nsec())
}

impl ShardWork for Export {
    const NAME: &'static str = "export";
    type Output = Part;

    async fn run(self) -> Result<Part> {
        check_name(&self.file)?;
        if fs::symlink_metadata(&self.file).is_ok() {
            return Err(exists(&self.file));
        }
        let temporary = format!("temp-ns-export-{:016x}", fastrand::u64(..));
        let written = async {
            let open = || CommandFile::create(&temporary, &self.file);
            let mut snapshot = Snapshot::start("export", &self.tenant, &Prefix::default(), open).await?;
            loop {
                snapshot.receive().await?;
                snapshot.drain(|_| Ok(()))?;
                if let Some(keys) = snapshot.keys {
                    return Ok(keys);
                }
            }
        };
        // Only a child that was killed leaves it.
        let keys = written.await.inspect_err(|_: &Error| _ = fs::remove_file(&temporary))?;
        let file = fs::metadata(&self.file).map_err(|cause| failure(&self.file, cause))?;
        Ok(Part { keys, bytes: file.len(), identity: identity(&file) })
    }
}

fn failure(name: &str, cause: io::Error) -> Error {
    if cause.kind() == ErrorKind::AlreadyExists {
        exists(name)
    } else {
        error!("ERR cannot write '{name}': {cause}")
    }
}

/// Has its name only once it is whole and on the disk.
struct CommandFile<'a> {
    name: &'a str,
    file: BufWriter<NamedTempFile>,
    db: i32,
}

impl<'a> CommandFile<'a> {
    fn create(temporary: &str, name: &'a str) -> Result<Self> {
        let file = tempfile::Builder::new().prefix(temporary).rand_bytes(0).tempfile_in(".");
        Ok(Self {
            name,
            file: BufWriter::with_capacity(1 << 20, file.map_err(|cause| failure(name, cause))?),
            db: 0,
        })
    }

    fn write(&mut self, name: &[u8], args: &[&[u8]]) -> io::Result<()> {
        let mut digits = itoa::Buffer::new();
        [b"*", digits.format(args.len() + 1).as_bytes(), b"\r\n"]
            .iter()
            .try_for_each(|part| self.file.write_all(part))?;
        for word in [name].iter().chain(args) {
            let parts = [b"$", digits.format(word.len()).as_bytes(), b"\r\n", word, b"\r\n"];
            parts.iter().try_for_each(|part| self.file.write_all(part))?;
        }
        Ok(())
    }
}

impl Output for CommandFile<'_> {
    fn begin_key(
        &mut self,
        reporter: &mut Reporter,
        db: i32,
        _key: Arg,
        state: KeyState,
    ) -> Result<Option<i64>> {
        if std::mem::replace(&mut self.db, db) != db {
            self.command(reporter, c"SELECT", &[db.to_string().as_bytes()])?;
        }
        Ok(state.deadline)
    }

    fn command(&mut self, _reporter: &mut Reporter, name: &CStr, args: &[&[u8]]) -> Result<()> {
        self.write(name.to_bytes(), args).map_err(|cause| failure(self.name, cause))
    }

    fn finish(self) -> Result<()> {
        let place = || -> io::Result<()> {
            let file = self.file.into_inner().map_err(io::IntoInnerError::into_error)?;
            file.as_file().sync_all()?;
            file.persist_noclobber(self.name)?;
            File::open(Path::new("."))?.sync_all()
        };
        place().map_err(|cause| failure(self.name, cause))
    }
}

/// Has the shards remove their parts of an export that is not whole.
#[derive(Serialize, Deserialize)]
pub struct Withdraw {
    file: String,
    parts: Vec<Part>,
}

impl ShardWork for Withdraw {
    const NAME: &'static str = "withdraw";
    type Output = ();

    async fn run(self) -> Result<()> {
        check_name(&self.file)?;
        let is_part = |file: fs::Metadata| self.parts.iter().any(|part| part.identity == identity(&file));
        if fs::symlink_metadata(&self.file).is_ok_and(is_part) {
            fs::remove_file(&self.file).map_err(|cause| failure(&self.file, cause))?;
        }
        Ok(())
    }
}
