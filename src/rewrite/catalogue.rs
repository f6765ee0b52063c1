//! Every command of the running server, found by name in a few nanoseconds.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::exceptions::rule_for;
use super::rule::Kind;
use super::spec::{Flags, Spec};

/// The module's commands that have no native twin, with their arity.
const OWN: [(&str, i32); 9] = [
    ("ns.as", -3),
    ("ns.shadow", -2),
    ("ns.whoami", 1),
    ("ns.usage", -1),
    ("ns.help", 1),
    ("ns.tenant", -2),
    ("ns.loadtest", -2),
    ("ns.jobs", 1),
    ("ns.relay", -2),
];

#[derive(Clone, Copy)]
pub struct Entry<'c> {
    pub spec: &'c Spec,
    /// The name was `NS.<X>`, which asks for the caller's namespace.
    pub explicit: bool,
    /// From a user that is not confined, the filter has nothing to do.
    pub inert: bool,
}

impl Entry<'_> {
    /// Whether it is `NS.<X>` or a wrapper.
    #[inline]
    pub fn asks_for_namespace(self) -> bool {
        self.explicit || matches!(self.spec.rule.kind, Kind::As | Kind::Shadow)
    }
}

struct Name {
    text: Box<[u8]>,
    spec: usize,
    explicit: bool,
    inert: bool,
}

#[derive(Default)]
pub struct Catalogue {
    specs: Vec<Spec>,
    names: HashMap<u64, SmallVec<[Name; 1]>>,
}

/// The same for a name in any letter case, and nearly unique.
#[inline]
fn digest(name: &[u8]) -> u64 {
    let ends = match (name.first_chunk::<4>(), name.last_chunk::<4>()) {
        (Some(first), Some(last)) => {
            u64::from(u32::from_le_bytes(*first)) << 32 | u64::from(u32::from_le_bytes(*last))
        }
        _ => name.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)),
    };
    ends | 0x2020_2020_2020_2020
}

impl Catalogue {
    /// Takes the server's commands. Those of this module among them are ignored.
    pub fn new(commands: Vec<Spec>) -> Self {
        let mut specs: Vec<Spec> =
            commands.into_iter().filter(|spec| !spec.name.starts_with("ns.")).collect();
        specs.extend(OWN.map(|(name, arity)| Spec::new(name, arity, Vec::new())));
        let mut names = HashMap::<_, SmallVec<_>>::default();
        for (id, spec) in specs.iter_mut().enumerate() {
            classify(spec, id);
            let mut add = |text: String, explicit, inert| {
                let name = Name { text: text.into_bytes().into(), spec: id, explicit, inert };
                names.entry(digest(&name.text)).or_default().push(name);
            };
            // Another module's command may log the client in as someone else.
            let inert = !spec.name.starts_with("ns.")
                && !spec.flags.contains(Flags::MODULE)
                && spec.leaves().iter().all(|leaf| leaf.rule.effect.is_none());
            add(spec.name.clone(), matches!(spec.rule.kind, Kind::Answer(answer) if answer.is_own()), inert);
            if spec.has_twin() {
                add(format!("ns.{}", spec.name), true, false);
            }
        }
        Self { specs, names }
    }

    pub fn commands(&self) -> &[Spec] {
        &self.specs
    }

    #[inline]
    pub fn find(&self, name: &[u8]) -> Option<Entry<'_>> {
        let same = |known: &&Name| {
            known.text.len() == name.len()
                && known.text.iter().zip(name).all(|(ours, theirs)| *ours == theirs.to_ascii_lowercase())
        };
        let known = self.names.get(&digest(name))?.iter().find(same)?;
        Some(Entry { spec: &self.specs[known.spec], explicit: known.explicit, inert: known.inert })
    }
}

fn classify(spec: &mut Spec, word_id: usize) {
    spec.word_id = word_id;
    spec.rule = rule_for(spec);
    spec.subcommands.iter_mut().for_each(|subcommand| classify(subcommand, word_id));
}

impl Spec {
    /// The subcommand of this name, in any letter case.
    pub fn subcommand(&self, name: &[u8]) -> Option<&Self> {
        self.subcommands
            .iter()
            .find(|sub| sub.subcommand_name().is_some_and(|own| name.eq_ignore_ascii_case(own.as_bytes())))
    }
}
