//! The registry file on disk: locked, appended to, and now and then written anew.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::file::{self, Contents};
use super::record::Record;
use crate::error::{Result, error};
use crate::host::try_lock_file;
use crate::namespace::LayoutSettings;

/// The file is written anew when it has this many more lines than twice its records.
const SPARE_LINES: usize = 1000;

pub struct Journal {
    path: PathBuf,
    pub contents: Contents,
    /// The file that we have read or written, and hold the lock of.
    file: Option<File>,
    /// Its length and number of lines, if it ends where we last wrote and so can be appended to.
    end: Option<(u64, usize)>,
}

impl Journal {
    /// Makes no file until there is something to keep.
    pub fn open(path: PathBuf, layout: &LayoutSettings) -> Result<Self> {
        let path = fs::canonicalize(&path).unwrap_or(path);
        let shown = path.display();
        let Some((file, bytes)) =
            read_locked(&path).map_err(|cause| error!("ERR cannot use the registry {shown}: {cause}"))?
        else {
            let contents = Contents { layout: layout.clone(), records: Default::default() };
            return Ok(Self { path, contents, file: None, end: None });
        };
        let mut contents = file::parse(&bytes).map_err(|cause| {
            error!("ERR cannot read the registry {shown}: {}. It was left as it is; restore it from a backup or a replica", cause.reason())
        })?;
        if contents.records.values().all(Record::is_configuration) {
            contents.layout = layout.clone();
        }
        Ok(Self { path, contents, file: Some(file), end: None })
    }

    /// Puts the records on disk, all or none. With `keep`, those that fail go with the next write.
    pub fn write(&mut self, records: Vec<Record>, keep: bool) -> Result<()> {
        let outcome = self.append(&file::line(&records));
        if outcome.is_ok() || keep {
            records.into_iter().for_each(|record| self.contents.absorb(record));
        }
        outcome.map_err(|cause| error!("ERR cannot write the registry {}: {cause}", self.path.display()))
    }

    fn append(&mut self, line: &[u8]) -> io::Result<()> {
        let is_ours = self.file.as_ref().is_some_and(|file| is_at(file, &self.path));
        let fits =
            |&(_, lines): &(u64, usize)| is_ours && lines < 2 * self.contents.records.len() + SPARE_LINES;
        let (length, lines) = match self.end.take().filter(fits) {
            Some(end) => end,
            None => self.rewrite(is_ours)?,
        };
        let file = self.file.as_ref().expect("the file was just written");
        let new_length = length + line.len() as u64;
        if let Err(cause) = file.write_all_at(line, length).and_then(|()| file.sync_data()) {
            // Best effort: a whole line that stayed would count at the next start.
            _ = file.set_len(length);
            return Err(cause);
        }
        // The change is safe now. The header only serves to notice a file that was cut.
        if file.write_all_at(file::header(new_length).as_bytes(), 0).is_ok() {
            self.end = Some((new_length, lines + 1));
        }
        Ok(())
    }

    fn rewrite(&mut self, is_ours: bool) -> io::Result<(u64, usize)> {
        let directory = self.path.parent().unwrap_or(Path::new("/"));
        let mut fresh = tempfile::Builder::new().prefix("temp-ns-registry-").tempfile_in(directory)?;
        let bytes = self.contents.to_bytes();
        fresh.write_all(&bytes)?;
        fresh.as_file().sync_all()?;
        try_lock_file(fresh.as_file())?;
        let placed = if is_ours { fresh.persist(&self.path) } else { fresh.persist_noclobber(&self.path) };
        self.file = Some(placed.map_err(|failure| match failure.error.kind() {
            ErrorKind::AlreadyExists => io::Error::other("another server or a restore has put a file there; restart to read it, or set ns.registry-file"),
            _ => failure.error,
        })?);
        File::open(directory)?.sync_all()?;
        Ok((bytes.len() as u64, self.contents.records.len()))
    }
}

fn is_at(file: &File, path: &Path) -> bool {
    let identity = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
    file.metadata()
        .map(identity)
        .is_ok_and(|ours| fs::metadata(path).map(identity).is_ok_and(|there| there == ours))
}

fn read_locked(path: &Path) -> io::Result<Option<(File, Vec<u8>)>> {
    let mut file = match File::options().read(true).write(true).open(path) {
        Ok(file) if try_lock_file(&file)? && is_at(&file, path) => file,
        Ok(_) => {
            return Err(io::Error::other(
                "another server is using it; give each its own dir or ns.registry-file",
            ));
        }
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        // Tenants can still log in from a disk that has turned read-only.
        Err(cause) if cause.kind() == ErrorKind::ReadOnlyFilesystem => File::open(path)?,
        Err(cause) => return Err(cause),
    };
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(Some((file, bytes)))
}
