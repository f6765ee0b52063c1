//! Every command of the running server, found by name in a few nanoseconds.

use super::exceptions::rule_for;
use super::rule::{KeyRule, Kind, Rule, Shape};
use super::spec::{Find, Flags, KeySpec, Spec};

/// The module's commands that have no native twin, with their arity.
const OWN: [(&str, i32); 10] = [
    ("ns.as", -3),
    ("ns.shadow", -2),
    ("ns.whoami", 1),
    ("ns.usage", -1),
    ("ns.help", 1),
    ("ns.tenant", -2),
    ("ns.loadtest", -2),
    ("ns.jobs", 1),
    ("ns.top", -1),
    ("ns.relay", -2),
];

#[derive(Clone, Copy)]
pub struct Entry<'c> {
    pub spec: &'c Spec,
    /// The name was `NS.<X>`, which asks for the caller's namespace.
    pub explicit: bool,
    /// It changes nothing that the filter knows of its client, and starts no script.
    pub inert: bool,
}

impl Entry<'_> {
    /// Whether it is `NS.<X>` or a wrapper.
    #[inline]
    pub fn asks_for_namespace(self) -> bool {
        self.explicit || self.is_wrapper()
    }

    #[inline]
    pub fn is_wrapper(self) -> bool {
        matches!(self.spec.rule.kind, Kind::As | Kind::Shadow)
    }
}

/// Slots in the table of names, as a power of two. Several times the names of any server.
const SLOT_BITS: u32 = 12;

struct Name {
    text: Box<[u8]>,
    /// `ends` of the text, and the bits in it that tell a letter's case.
    ends: u64,
    case_bits: u64,
    spec: usize,
    explicit: bool,
    inert: bool,
    /// The next name in the same slot.
    next: Option<Box<Name>>,
}

/// This look-up is most of what the filter costs an ordinary user. A general map, with a hash and a
/// comparison that fold the case byte by byte, takes four times as long.
pub struct Catalogue {
    specs: Vec<Spec>,
    slots: Box<[Option<Box<Name>>; 1 << SLOT_BITS]>,
}

/// The first and the last bytes of a name: all of it, up to eight.
#[inline]
fn ends(name: &[u8]) -> u64 {
    let join = |first: u32, last: u32| u64::from(first) << 32 | u64::from(last);
    if let (Some(&first), Some(&last)) = (name.first_chunk::<4>(), name.last_chunk::<4>()) {
        join(u32::from_le_bytes(first), u32::from_le_bytes(last))
    } else if let (Some(&first), Some(&last)) = (name.first_chunk::<2>(), name.last_chunk::<2>()) {
        join(u16::from_le_bytes(first).into(), u16::from_le_bytes(last).into())
    } else {
        name.first().map_or(0, |&only| only.into())
    }
}

/// The same for a name in any letter case.
#[inline]
fn slot(ends: u64) -> usize {
    ((ends | 0x2020_2020_2020_2020).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOT_BITS)) as usize
}

impl Catalogue {
    /// Takes the server's commands. Those of this module among them are ignored.
    pub fn new(commands: Vec<Spec>) -> Self {
        let mut specs: Vec<Spec> =
            commands.into_iter().filter(|spec| !spec.name.starts_with("ns.")).collect();
        specs.extend(OWN.map(|(name, arity)| Spec::new(name, arity, Vec::new())));
        let mut slots = Box::new([const { None }; 1 << SLOT_BITS]);
        for (id, spec) in specs.iter_mut().enumerate() {
            classify(spec, id);
            let mut add = |text: String, explicit, inert| {
                let (lower, upper) = (ends(text.as_bytes()), ends(text.to_ascii_uppercase().as_bytes()));
                let (slot, text) = (&mut slots[slot(lower)], text.into_bytes().into());
                let next = slot.take();
                *slot = Some(Box::new(Name {
                    text,
                    ends: lower,
                    case_bits: lower ^ upper,
                    spec: id,
                    explicit,
                    inert,
                    next,
                }));
            };
            // Another module's command may log the client in as someone else.
            let inert = !spec.name.starts_with("ns.")
                && !spec.flags.contains(Flags::MODULE)
                && !matches!(spec.rule.kind, Kind::Script | Kind::Publish)
                && spec.leaves().iter().all(|leaf| leaf.rule.effect.is_none())
                && !spec.subcommands.iter().any(|leaf| leaf.flags.contains(Flags::WRITE));
            add(spec.name.clone(), matches!(spec.rule.kind, Kind::Answer(answer) if answer.is_own()), inert);
            if spec.has_twin() {
                add(format!("ns.{}", spec.name), true, false);
            }
        }
        Self { specs, slots }
    }

    pub fn commands(&self) -> &[Spec] {
        &self.specs
    }

    #[inline(always)]
    pub fn find(&self, name: &[u8]) -> Option<Entry<'_>> {
        let ends = ends(name);
        let mut known = self.slots[slot(ends)].as_deref()?;
        while ends | known.case_bits != known.ends
            || name.len() != known.text.len()
            || (name.len() > 8
                && !name[4..name.len() - 4].eq_ignore_ascii_case(&known.text[4..name.len() - 4]))
        {
            known = known.next.as_deref()?;
        }
        Some(Entry { spec: &self.specs[known.spec], explicit: known.explicit, inert: known.inert })
    }
}

fn classify(spec: &mut Spec, word_id: usize) {
    spec.word_id = word_id;
    spec.rule = rule_for(spec);
    spec.first_key = match (spec.rule.keys, spec.key_specs.as_slice()) {
        (
            KeyRule::Declared,
            &[KeySpec { find: Find::Range { index: 1, last: last @ (0 | -1), .. }, usage }],
        ) if spec.arity.abs() > 1 => Some((usage, if last == 0 { usize::MAX } else { 2 })),
        _ => None,
    };
    let Rule { kind, reply, wait, effect, binds_connection, .. } = spec.rule;
    spec.is_routine = (kind, reply, effect) == (Kind::Data, Shape::Nowhere, None)
        && wait.is_none()
        && !binds_connection
        && !spec.flags.intersects(Flags::MODULE | Flags::NOSCRIPT)
        && spec.subcommands.is_empty();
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
