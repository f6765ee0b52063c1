//! The format of the registry file. This is a storage format.
//!
//! ```text
//! redis-ns-registry <format version> <committed length, 20 digits>
//! <CRC-32 of the rest of the line> <the layout, as JSON>
//! <CRC-32> <the records of one change, as a JSON array>
//! ```
//!
//! Changes are appended, and then the length in the first line is raised. So a broken line past
//! that length is a write that a crash or a copy cut short, and anything wrong before it is damage.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::record::Record;
use crate::error::{Result, error};
use crate::namespace::LayoutSettings;

pub const MAGIC: &str = "redis-ns-registry";
const VERSION: &str = "2";
/// Its records lack some fields, and get them as they are read. The first change rewrites the file.
const OLD_VERSION: &str = "1";

pub struct Contents {
    pub layout: LayoutSettings,
    pub records: BTreeMap<String, Record>,
}

impl Contents {
    pub fn absorb(&mut self, record: Record) {
        let merged =
            self.records.get(&record.id).map_or_else(|| record.clone(), |known| known.merged(&record));
        self.records.insert(record.id, merged);
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut body = line(&self.layout);
        self.records.values().for_each(|record| body.extend(line(&[record])));
        [header((header(0).len() + body.len()) as u64).into_bytes(), body].concat()
    }
}

pub fn header(length: u64) -> String {
    format!("{MAGIC} {VERSION} {length:020}\n")
}

pub fn line(value: &(impl Serialize + ?Sized)) -> Vec<u8> {
    let json = serde_json::to_string(value).expect("records are plain data");
    format!("{:08x} {json}\n", crc32fast::hash(json.as_bytes())).into_bytes()
}

fn parse_line<T: DeserializeOwned>(line: &[u8]) -> Option<T> {
    let (sum, json) = str::from_utf8(line).ok()?.trim().split_once(' ')?;
    (u32::from_str_radix(sum, 16) == Ok(crc32fast::hash(json.as_bytes())))
        .then(|| serde_json::from_str(json).ok())?
}

pub fn parse(bytes: &[u8]) -> Result<Contents> {
    let mut lines = bytes.split_inclusive(|&byte| byte == b'\n');
    let first = String::from_utf8_lossy(lines.next().unwrap_or_default());
    let committed = match first.trim_start_matches('\u{feff}').split_whitespace().collect::<Vec<_>>()[..] {
        [MAGIC, VERSION | OLD_VERSION, length] => {
            length.parse::<usize>().map_err(|_| error!("ERR line 1 is damaged"))?
        }
        [MAGIC, version, ..]
            if ![VERSION, OLD_VERSION].contains(&version) && version.parse::<u32>().is_ok() =>
        {
            return Err(error!(
                "ERR it has format version {version}, and this release reads versions up to {VERSION}"
            ));
        }
        _ => return Err(error!("ERR it does not start with '{MAGIC}'")),
    };
    // Counts lines as they were written, whatever an editor has done to their ends.
    let written_len = |line: &[u8]| line.trim_ascii().len() + 1;
    let second = lines.next().unwrap_or_default();
    let layout = parse_line(second).ok_or_else(|| error!("ERR line 2 is damaged"))?;
    let mut contents = Contents { layout, records: BTreeMap::new() };
    let mut read = header(0).len() + written_len(second);
    for (line, number) in lines.zip(3..).filter(|(line, _)| !line.trim_ascii().is_empty()) {
        match parse_line::<Vec<Record>>(line).filter(|records| records.iter().all(Record::is_sound)) {
            Some(records) => records.into_iter().for_each(|record| contents.absorb(record)),
            None if read >= committed => break,
            None => return Err(error!("ERR line {number} is damaged")),
        }
        read += written_len(line);
    }
    if read < committed { Err(error!("ERR {} bytes are missing", committed - read)) } else { Ok(contents) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tenants::secret::Hash;

    const VERSION_1: &[u8] = include_bytes!("registry-v1.txt");

    #[test]
    fn format_version_1_is_pinned() {
        let contents = parse(VERSION_1).unwrap();
        let acme = &contents.records["acme"];
        assert!(acme.accepts(Hash::of(b"sk_0123456789abcdef0123456789abcdef"), 0));
        assert_eq!((acme.name.as_str(), acme.settings.value.limits.maxmemory), ("Acme Games", 100 << 20));
        assert_eq!(contents.records["gone"].life, crate::tenants::Life::Deleted);
        assert_eq!(parse(&contents.to_bytes()).unwrap().records, contents.records);
    }

    #[test]
    fn any_cut_or_changed_byte_is_noticed_or_harmless() {
        let whole = parse(VERSION_1).unwrap().records;
        for at in 0..VERSION_1.len() {
            let mut changed = VERSION_1.to_vec();
            changed[at] ^= 1;
            for damaged in [&VERSION_1[..at], &changed] {
                assert!(parse(damaged).ok().is_none_or(|contents| contents.records == whole), "at {at}");
            }
        }
    }

    #[test]
    fn an_append_that_was_cut_short_is_dropped() {
        let appended = [VERSION_1, &line(&[Record::new("late", Hash::default(), None)])].concat();
        assert!(parse(&appended).unwrap().records.contains_key("late"));
        for cut in VERSION_1.len()..appended.len() - 1 {
            assert!(!parse(&appended[..cut]).unwrap().records.contains_key("late"));
        }
    }

    #[test]
    fn a_file_that_went_through_a_windows_editor_reads_the_same() {
        let edited = format!("\u{feff}{}\r\n", str::from_utf8(VERSION_1).unwrap().replace('\n', " \r\n"));
        assert_eq!(parse(edited.as_bytes()).unwrap().records, parse(VERSION_1).unwrap().records);
    }
}
