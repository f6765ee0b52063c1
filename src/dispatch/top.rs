//! `NS.TOP`: the busiest or largest namespaces of this node.

use crate::commands::{Reader, unknown_option};
use crate::error::{Error, Result};
use crate::host::Value;
use crate::spaces::{self, Space};
use crate::usage::cpu;

pub const USAGE: &str = "[BY cpu|commands|memory|keys] [COUNT n]";
pub const SUMMARY: &str = "Lists this node's busiest or largest namespaces.";

type Measure = fn(&Space) -> f64;

const BY_CPU: Measure = |space| space.cpu.recent().cpu_percent;

pub fn top(mut args: Reader) -> Result<Value> {
    let (mut measure, mut count) = (BY_CPU, 10);
    while let Some(option) = args.option() {
        match option.as_str() {
            "BY" => measure = read_measure(&mut args)?,
            "COUNT" => count = args.number("COUNT", u32::MAX.into())? as usize,
            _ => return Err(unknown_option(&option)),
        }
    }
    cpu::settle();
    let found = spaces::select(|space| measure(space) > 0.0);
    let mut ranked: Vec<(f64, &Space)> = found.iter().map(|space| (measure(space), &**space)).collect();
    ranked.sort_unstable_by(|(a, first), (b, second)| b.total_cmp(a).then(first.id.cmp(&second.id)));
    Ok(Value::Array(ranked.into_iter().take(count).map(|(_, space)| describe(space)).collect()))
}

fn read_measure(args: &mut Reader) -> Result<Measure> {
    match args.option().as_deref() {
        Some("CPU") => Ok(BY_CPU),
        Some("COMMANDS") => Ok(|space| space.cpu.recent().commands_per_second),
        Some("MEMORY") => Ok(|space| space.account.memory() as f64),
        Some("KEYS") => Ok(|space| space.account.keys() as f64),
        _ => Err(Error::fixed("ERR BY must be cpu, commands, memory or keys")),
    }
}

fn describe(space: &Space) -> Value {
    let (recent, rounded) =
        (space.cpu.recent(), |figure: f64| Value::Double((figure * 100.0).round() / 100.0));
    Value::Map(vec![
        ("tenant", space.tenant.as_deref().into()),
        ("prefix", space.prefix.bytes().into()),
        ("shadow", space.shadow.into()),
        ("cpu_percent", rounded(recent.cpu_percent)),
        ("commands_per_sec", rounded(recent.commands_per_second)),
        ("memory", space.account.memory().into()),
        ("keys", space.account.keys().into()),
    ])
}
