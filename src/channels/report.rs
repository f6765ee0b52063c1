//! What `INFO` and `CLIENT LIST` show of subscriptions and tracking that the server does not know of.

use super::{subscriptions, topics, tracking};
use crate::host::client_field;
use crate::rewrite::parse_integer;
use crate::spaces::Space;

/// The fields of one section of `INFO`, for one namespace or for all together.
pub fn figures(section: &str, space: Option<&Space>) -> Vec<(&'static str, u64)> {
    match section {
        "Clients" => vec![
            ("pubsub_clients", subscriptions::count(space)),
            ("tracking_clients", tracking::figures(space).clients),
        ],
        "Stats" => {
            let ([channels, patterns, shard_channels], tracked) =
                (topics::counts(space), tracking::figures(space));
            vec![
                ("pubsub_channels", channels),
                ("pubsub_patterns", patterns),
                ("pubsubshard_channels", shard_channels),
                ("tracking_total_keys", tracked.keys),
                ("tracking_total_prefixes", tracked.prefixes),
            ]
        }
        _ => Vec::new(),
    }
}

/// Takes one line of the server's `CLIENT LIST`.
pub fn amend_client_line(line: &[u8]) -> Vec<u8> {
    let Some(client) = client_field(line, "id").and_then(parse_integer).map(|id| id as u64) else {
        return line.to_vec();
    };
    let counts = subscriptions::subscriptions_of(client);
    let amend = |field: &[u8]| {
        let counted = ["sub=", "psub=", "ssub="].into_iter().zip(counts.into_iter().flatten());
        match counted.into_iter().find(|(name, _)| field.starts_with(name.as_bytes())) {
            Some((name, count)) => format!("{name}{count}").into_bytes(),
            None if field == b"flags=N" && counts.is_some() => b"flags=P".to_vec(),
            None if field.starts_with(b"flags=") && tracking::broadcasts_to(client) => [field, b"B"].concat(),
            None => field.to_vec(),
        }
    };
    line.split(|&byte| byte == b' ').map(amend).collect::<Vec<_>>().join(&b' ')
}
