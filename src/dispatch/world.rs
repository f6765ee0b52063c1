//! What `policy::decide` asks, answered from the running server.

use super::argv::Argv;
use super::call::Call;
use super::room::{self, look};
use super::script::scope;
use crate::compat::valkey;
use crate::error::{Error, Result};
use crate::host::{self, Ctx, KeyState, quirks};
use crate::policy::{self, Case, Moment, Verdict, World};
use crate::rewrite::{Keys, TtlPolicy, timeout_ms};
use crate::shadow::{self, readthrough};
use crate::spaces::foreign;

/// When and where a command is decided on.
#[derive(Clone, Copy)]
pub struct Setting {
    pub moment: Moment,
    pub db: Option<i32>,
    /// Something in its transaction rules out a write in place.
    pub holds_writes_back: bool,
    /// Production keys stand in it for those of the shadow.
    pub shows_production: bool,
}

impl Setting {
    #[inline(always)]
    pub fn new(moment: Moment, db: Option<i32>) -> Self {
        Self { moment, db, holds_writes_back: false, shows_production: false }
    }
}

struct Server<'a, A: ?Sized> {
    call: &'a Call,
    args: &'a A,
    keys: &'a Keys,
    setting: Setting,
}

#[inline(always)]
pub fn decide<A: Argv + ?Sized>(call: &Call, args: &A, keys: &Keys, setting: Setting) -> Result<Verdict> {
    let (route, in_script) = (call.route, call.in_script());
    let is_plain = || !route.explicit && (in_script || (!route.shadow && call.credential.confined));
    let case = Case {
        spec: call.spec,
        args,
        keys,
        moment: setting.moment,
        db: setting.db,
        in_script,
        read_only: call.credential.read_only,
        hides_safety_ttl: call.space.shadow && !setting.shows_production && is_plain(),
    };
    policy::decide(&case, &Server { call, args, keys, setting })
}

impl<A: Argv + ?Sized> World for Server<'_, A> {
    #[inline(always)]
    fn is_guarded(&self) -> bool {
        self.call.space.is_guarded()
    }

    #[inline(always)]
    fn is_shadow(&self) -> bool {
        self.call.space.shadow
    }

    #[inline(always)]
    fn ttl_policy(&self) -> Option<TtlPolicy> {
        self.call.space.ttl_policy()
    }

    #[inline(always)]
    fn now_ms(&self) -> i64 {
        host::now_ms()
    }

    fn exact_ms(&self) -> i64 {
        host::exact_ms()
    }

    fn has_database(&self, db: i32) -> bool {
        Ctx::on_database(db).is_some()
    }

    #[inline(always)]
    fn look(&self, db: i32, index: usize) -> Option<KeyState> {
        look(db, self.args.string(index))
    }

    fn size(&self, db: i32, index: usize) -> u64 {
        room::measure(db, self.args.string(index))
    }

    #[inline(always)]
    fn foreign(&self, db: i32, index: usize, state: KeyState) -> Option<Error> {
        let key = self.args.at(index);
        foreign::is_foreign(db, key, state).then(|| shadow::refuse_foreign(&self.call.space, key))
    }

    #[inline(always)]
    fn is_far_from_limits(&self, bytes: u64, keys: u64) -> bool {
        // On Redis 7.0 a look may expire the key, which must not happen while it is being booked.
        host::knows_callers()
            && !room::any_reserved()
            && self.call.space.account.is_far_from_limits(bytes, keys)
    }

    #[inline(always)]
    fn needs_relay(&self) -> bool {
        let Call { spec, space, .. } = self.call;
        let may_show = |(index, _)| readthrough::covers(space, self.args.at(index));
        (self.setting.holds_writes_back && spec.may_replicate() && space.is_guarded())
            || (space.reads_through() && self.keys.keys().any(may_show))
            || room::is_judged_when_it_runs(self.call, self.args, self.setting.moment)
            || valkey::would_move_client(spec, self.args)
    }

    fn takes_script(&self) -> bool {
        scope::may_open_in_place(self.call, self.args.at(1))
    }

    fn rejects_call(&self) -> bool {
        let Call { spec, .. } = self.call;
        quirks().scripts_reject_block
            && spec.in_category("stream")
            && spec.rule.wait.and_then(|wait| timeout_ms(wait, self.args)).is_some()
    }

    #[inline(always)]
    fn may_add_arguments(&self) -> bool {
        !(self.call.in_script() && quirks().script_arguments_cannot_grow)
    }

    #[inline(always)]
    fn may_watch(&self) -> bool {
        host::knows_callers()
    }
}
