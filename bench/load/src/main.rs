//! Sends batches of commands to a server on loopback, and reports throughput and latency.
//!
//! `redis-benchmark` cannot log in as many users, or send a mix. The job comes as JSON on standard
//! input, and the result leaves the same way.
#![forbid(unsafe_code)]

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Instant;

use serde::{Deserialize, Serialize};

/// In a command, these become a number below `keys` and one below `tenants`, as wide as the mark.
const KEY_MARK: &[u8] = b"<number>";
const TENANT_MARK: &[u8] = b"<tnt>";

#[derive(Deserialize)]
struct Job {
    port: u16,
    /// For each connection, the command that it starts with, if any.
    logins: Vec<Option<String>>,
    /// Each is RESP, and the number of replies to it. They are sent in turn.
    units: Vec<(String, usize)>,
    pipeline: usize,
    keys: u64,
    tenants: u64,
    /// The run ends after this long, or this many units.
    seconds: f64,
    limit: u64,
    /// Key numbers count up instead of being drawn.
    in_order: bool,
}

#[derive(Default, Serialize)]
struct Outcome {
    units: u64,
    seconds: f64,
    p99_ms: f64,
    errors: u64,
    first_error: Option<String>,
}

struct Unit<'a> {
    bytes: &'a [u8],
    replies: usize,
    key_marks: Vec<usize>,
    tenant_marks: Vec<usize>,
}

struct Connection {
    reader: BufReader<TcpStream>,
    awaited: usize,
    sent_at: Instant,
}

fn write_digits(digits: &mut [u8], mut number: u64) {
    for digit in digits.iter_mut().rev() {
        *digit = b'0' + (number % 10) as u8;
        number /= 10;
    }
}

impl Connection {
    fn receive(&mut self, outcome: &mut Outcome, line: &mut Vec<u8>) -> io::Result<()> {
        while self.awaited > 0 {
            line.clear();
            if self.reader.read_until(b'\n', line)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            self.awaited -= 1;
            let number = || str::from_utf8(line[1..].trim_ascii()).ok()?.parse::<usize>().ok();
            match line[0] {
                b'*' => self.awaited += number().unwrap_or(0),
                b'$' => self.skip(number().map_or(0, |len| len + 2))?,
                b'-' => {
                    outcome.errors += 1;
                    outcome.first_error.get_or_insert_with(|| String::from_utf8_lossy(line).into_owned());
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn skip(&mut self, mut bytes: usize) -> io::Result<()> {
        while bytes > 0 {
            let taken = self.reader.fill_buf()?.len().min(bytes);
            if taken == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            self.reader.consume(taken);
            bytes -= taken;
        }
        Ok(())
    }
}

fn run(job: &Job) -> io::Result<Outcome> {
    let (mut outcome, mut line) = (Outcome::default(), Vec::new());
    let mut connections = Vec::new();
    for login in &job.logins {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, job.port))?;
        stream.set_nodelay(true)?;
        stream.write_all(login.as_deref().unwrap_or("").as_bytes())?;
        let reader = BufReader::with_capacity(1 << 18, stream);
        let mut connection = Connection { reader, awaited: login.iter().count(), sent_at: Instant::now() };
        connection.receive(&mut outcome, &mut line)?;
        connections.push(connection);
    }
    let units = job.units.iter().map(|(text, replies)| {
        let marks = |mark| memchr::memmem::find_iter(text.as_bytes(), mark).collect();
        Unit {
            bytes: text.as_bytes(),
            replies: *replies,
            key_marks: marks(KEY_MARK),
            tenant_marks: marks(TENANT_MARK),
        }
    });
    let units: Vec<Unit> = units.collect();

    let (mut batch, mut latencies, mut next_key) = (Vec::new(), Vec::new(), 0..);
    let started = Instant::now();
    let mut is_over = false;
    while !is_over {
        is_over = started.elapsed().as_secs_f64() >= job.seconds || outcome.units >= job.limit;
        for connection in &mut connections {
            if connection.awaited > 0 {
                connection.receive(&mut outcome, &mut line)?;
                latencies.push(connection.sent_at.elapsed());
            }
            batch.clear();
            for _ in 0..if is_over { 0 } else { job.pipeline } {
                let (unit, start) = (&units[outcome.units as usize % units.len()], batch.len());
                batch.extend_from_slice(unit.bytes);
                // Commands with one key each, such as a write and its EXPIRE, name the same.
                let mut key = 0;
                for (nth, at) in unit.key_marks.iter().enumerate() {
                    if nth == 0 || unit.key_marks.len() > unit.replies {
                        key = if job.in_order { next_key.next().unwrap_or(0) } else { fastrand::u64(..) };
                    }
                    write_digits(&mut batch[start + at..][..KEY_MARK.len()], key % job.keys);
                }
                for at in &unit.tenant_marks {
                    write_digits(&mut batch[start + at..][..TENANT_MARK.len()], key % job.keys % job.tenants);
                }
                connection.awaited += unit.replies;
                outcome.units += 1;
            }
            connection.sent_at = Instant::now();
            connection.reader.get_mut().write_all(&batch)?;
        }
    }
    outcome.seconds = started.elapsed().as_secs_f64();
    latencies.sort_unstable();
    outcome.p99_ms =
        latencies.get(latencies.len() * 99 / 100).map_or(0.0, |latency| latency.as_secs_f64() * 1e3);
    Ok(outcome)
}

fn main() -> io::Result<()> {
    let job: Job = serde_json::from_reader(io::stdin().lock())?;
    Ok(serde_json::to_writer(io::stdout(), &run(&job)?)?)
}
