use std::collections::HashMap;

use super::*;
use crate::error::Error;
use crate::host::{KeyState, KeyType};
use crate::rewrite::fixture::catalogue;
use crate::rewrite::{Catalogue, Spec, TtlPolicy, find_keys};

const NOW: i64 = 1_000_000;

/// Keys with their deadlines.
type Data = HashMap<Vec<u8>, Option<i64>>;

struct Fake<'a> {
    args: &'a [&'a [u8]],
    data: &'a Data,
    policy: Option<TtlPolicy>,
}

impl World for Fake<'_> {
    fn is_guarded(&self) -> bool {
        true
    }
    fn is_shadow(&self) -> bool {
        self.policy.is_some_and(|policy| policy.safety)
    }
    fn ttl_policy(&self) -> Option<TtlPolicy> {
        self.policy
    }
    fn now_ms(&self) -> i64 {
        NOW
    }
    fn exact_ms(&self) -> i64 {
        NOW
    }
    fn has_database(&self, db: i32) -> bool {
        db < 16
    }
    fn look(&self, _db: i32, index: usize) -> Option<KeyState> {
        self.data.get(self.args[index]).map(|&deadline| KeyState { kind: KeyType::String, len: 1, deadline })
    }
    fn size(&self, db: i32, index: usize) -> u64 {
        self.look(db, index).map_or(0, |_| 50)
    }
    fn foreign(&self, _db: i32, _index: usize, state: KeyState) -> Option<Error> {
        state.deadline.is_none().then_some(Error::fixed("NOPERM foreign"))
    }
    fn is_far_from_limits(&self, _bytes: u64, _keys: u64) -> bool {
        false
    }
    fn needs_relay(&self) -> bool {
        false
    }
    fn takes_script(&self) -> bool {
        true
    }
    fn rejects_call(&self) -> bool {
        false
    }
    fn may_add_arguments(&self) -> bool {
        true
    }
    fn may_watch(&self) -> bool {
        true
    }
}

struct Namespace {
    catalogue: Catalogue,
    data: Data,
    policy: Option<TtlPolicy>,
    read_only: bool,
}

fn words(line: &str) -> Vec<&[u8]> {
    line.split(' ').map(str::as_bytes).collect()
}

impl Namespace {
    fn new(policy: Option<TtlPolicy>, keys: &[(&str, Option<i64>)]) -> Self {
        let data = keys.iter().map(|&(name, deadline)| (name.into(), deadline)).collect();
        Self { catalogue: catalogue(), data, policy, read_only: false }
    }

    /// With a cap of ten seconds, and a key of each kind.
    fn shadow() -> Self {
        let policy = TtlPolicy::new(0, 0, 10).unwrap();
        let (safe, worn) = (policy.fresh(NOW), policy.fresh(NOW - 5000));
        Self::new(
            Some(policy),
            &[("safe", Some(safe)), ("worn", Some(worn)), ("own", Some(NOW + 500)), ("foreign", None)],
        )
    }

    fn spec(&self, args: &[&[u8]]) -> &Spec {
        self.catalogue.find(args[0]).unwrap().spec
    }

    fn decide(&self, moment: Moment, args: &[&[u8]]) -> crate::error::Result<Verdict> {
        let spec = self.spec(args);
        let keys = &if spec.accepts(args.len()) { find_keys(spec, args) } else { Default::default() };
        let read_only = self.read_only;
        let case = Case {
            spec,
            args,
            keys,
            moment,
            db: Some(0),
            in_script: false,
            read_only,
            hides_safety_ttl: true,
        };
        decide(&case, &Fake { args, data: &self.data, policy: self.policy })
    }

    fn says(&self, moment: Moment, line: &str) -> String {
        match self.decide(moment, &words(line)) {
            Err(error) => error.line().split(' ').next().unwrap().into(),
            Ok(Verdict::Pass) => "pass".into(),
            Ok(Verdict::Relay(_)) => "relay".into(),
            Ok(Verdict::Reply(reply)) => reply.to_string(),
            Ok(Verdict::Run(Run { edit, watched: None, .. })) => format!("{edit:?}"),
            Ok(Verdict::Run(Run { edit, watched: Some(watched), .. })) => format!("{edit:?} {watched:?}"),
        }
    }

    fn check(&self, moment: Moment, cases: &[(&str, &str)]) {
        for &(line, expected) in cases {
            assert_eq!(self.says(moment, line), expected, "{line}");
        }
    }
}

#[test]
fn only_commands_that_need_it_are_relayed() {
    let tenant = Namespace::new(None, &[]);
    tenant.check(
        Moment::Next,
        &[("SET k v", "None"), ("SORT k STORE d", "None"), ("PING", "pass"), ("EVAL s 0", "pass")],
    );
    tenant.check(
        Moment::Next,
        &[("BLPOP k 0", "relay"), ("SORT k GET #", "relay"), ("KEYS *", "relay"), ("SET k", "pass")],
    );
    tenant.check(Moment::Later, &[("GET k", "pass"), ("SET k v", "relay"), ("EVAL s 0", "relay")]);
    tenant.check(Moment::Unproven, &[("GET k", "relay"), ("PING", "pass")]);
    Namespace { read_only: true, ..tenant }.check(Moment::Next, &[("GET k", "pass"), ("DEL k", "NOPERM")]);
}

#[test]
fn a_write_is_edited_to_obey_a_tenant_s_ttl_limit() {
    let tenant = Namespace::new(TtlPolicy::new(0, 10, 0), &[("old", None)]);
    tenant.check(
        Moment::Next,
        &[
            ("SET k v NX", "AppendDeadline(1010000)"),
            ("SET k v EX 10", "None"),
            ("SET k v px 10001", "Number(4, 10000)"),
            ("SET k v EXAT 1011", "Number(4, 1010)"),
            ("SETEX k 11 v", "Number(2, 10)"),
            ("SET k v KEEPTTL", "None Creation(1)"),
            ("SET old v KEEPTTL", "relay"),
            ("EXPIRE k -1", "None"),
            ("EXPIRE k 11", "Number(2, 10)"),
            ("EXPIRE k 5 NX", "relay"),
            ("SET k v EX 1 EX 99", "relay"),
            ("SET k v EX", "relay"),
            ("SET k v IFEQ EX", "relay"),
            ("SET k v EX 9223372036854775807", "relay"),
        ],
    );
    tenant.check(
        Moment::Relayed,
        &[("EXPIRE k 5 NX", "Conditions(3, Some(\"LT\"))"), ("EXPIRE k 5 NX GT", "None")],
    );
    tenant.check(Moment::Queued, &[("SET k v", "relay"), ("GET k", "pass")]);
}

#[test]
fn the_application_does_not_see_the_safety_ttl() {
    let shadow = Namespace::shadow();
    shadow.check(
        Moment::Next,
        &[
            ("SET safe v", "AppendKeepTtl Creation(1)"),
            ("SET own v", "AppendDeadline(1009937)"),
            ("SET k v PX 187", "Deadline(3, 1000186)"),
            ("EXPIRE safe 1", "None Deadline(1)"),
            ("APPEND safe v", "None Creation(1)"),
            ("APPEND worn v", "relay"),
            ("DEL foreign", "NOPERM"),
            ("TTL own", "pass"),
            ("TTL safe", "relay"),
        ],
    );
    shadow.check(
        Moment::Relayed,
        &[
            ("TTL safe", "-1"),
            ("PERSIST safe", "0"),
            ("PERSIST own", "None"),
            ("EXPIRE safe 1 NX", "Conditions(3, None)"),
            ("EXPIRE safe 1 GT", "Conditions(3, Some(\"NX\"))"),
            ("EXPIRE safe 1 GT LT", "None"),
            ("EXPIRE own 1 NX", "None"),
        ],
    );
}

#[test]
fn no_random_shadow_write_runs_in_place_without_a_way_to_its_ttl() {
    let shadow = Namespace::shadow();
    let names: Vec<&[u8]> = shadow.catalogue.commands().iter().map(|spec| spec.name.as_bytes()).collect();
    let pool = words("safe worn own foreign k 0 1 -1 99 9223372036854775807 EX PX PXAT NX KEEPTTL STORE DB");
    let (mut random, mut in_place) = (fastrand::Rng::with_seed(11), 0);
    for _ in 0..100_000 {
        let mut args = vec![*random.choice(&names).unwrap()];
        args.extend((0..random.usize(..6)).map(|_| *random.choice(&pool).unwrap()));
        let moment =
            *random.choice(&[Moment::Next, Moment::Queued, Moment::Later, Moment::Unproven]).unwrap();
        let Ok(Verdict::Run(Run { write, edit, watched })) = shadow.decide(moment, &args) else { continue };
        in_place += 1;
        assert_eq!(moment, Moment::Next);
        assert!(write.targets.iter().all(|key| args[key.index] != b"foreign"));
        let has_own_ttl = args.iter().any(|word| [&b"EX"[..], b"PX", b"PXAT"].contains(word));
        assert!(
            write.created().count() == 0 || edit != Edit::None || watched.is_some() || has_own_ttl,
            "{args:?}"
        );
    }
    assert!(in_place > 500);
}

#[test]
fn a_claim_counts_the_most_keys_that_its_transaction_adds() {
    let mut random = fastrand::Rng::with_seed(12);
    let some_keys = |random: &mut fastrand::Rng| -> Data {
        (b'a'..b'f').filter(|_| random.bool()).map(|name| (vec![name], None)).collect()
    };
    let mut tenant = Namespace::new(None, &[]);
    for _ in 0..2000 {
        tenant.data = some_keys(&mut random);
        let lines: Vec<String> = (0..random.usize(1..8))
            .map(|_| {
                let template =
                    random.choice(["SET 1 v", "DEL 1", "DEL 1 2", "MSET 1 v 2 v", "EXPIRE 1 9"]).unwrap();
                template
                    .replace('1', &random.char('a'..'f').to_string())
                    .replace('2', &random.char('a'..'f').to_string())
            })
            .collect();
        let mut claim = Claim::default();
        for args in lines.iter().map(|line| words(line)) {
            let Ok(Verdict::Run(run)) = tenant.decide(Moment::Queued, &args) else { panic!("{args:?}") };
            claim.add(tenant.spec(&args), &*args, &run.write, run.write.need, true, |index| {
                args[index].to_vec()
            });
        }
        let most_added = |start: &Data| {
            let (mut data, mut most) = (start.clone(), start.len());
            for args in lines.iter().map(|line| words(line)) {
                match args[0] {
                    b"DEL" => args[1..].iter().for_each(|&name| _ = data.remove(name)),
                    b"EXPIRE" => {}
                    _ => data.extend(args[1..].iter().step_by(2).map(|name| (name.to_vec(), None))),
                }
                most = most.max(data.len());
            }
            (most - start.len()) as u64
        };
        assert_eq!(claim.need().new_keys, most_added(&tenant.data), "{lines:?}");
        let at_exec = some_keys(&mut random);
        assert_eq!(
            claim.need_now(|key| at_exec.contains_key(&key.name)).new_keys,
            most_added(&at_exec),
            "{lines:?}"
        );
    }
}
