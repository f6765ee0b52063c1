//! A connection's command in a namespace that is known: in place if it can be, or else by relay.

use std::rc::Rc;

use super::catalogue::Commands;
use super::confine::{self, Call, Origin};
use super::guard::{self, Write};
use super::relay::Ticket;
use super::session::Session;
use super::{argv, counters, script, transaction};
use crate::error::Result;
use crate::host::{self, Intercepted, KeyAccess, Str};
use crate::rewrite::{Args, KeyUse, Kind, Route, Spec, Way};

/// A connection in one namespace. It holds until the connection's login or transaction changes.
pub struct Visit {
    /// With the command that is being served.
    call: Call,
    pub session: Rc<Session>,
    route: Route,
    /// The filter runs before the server has checked the caller, and the relay after. So only a
    /// caller known to be entitled may use up a tenant's limits in the filter.
    pub may_spend: bool,
    may_be_queued: bool,
}

impl Visit {
    #[inline]
    pub fn new(call: Call, session: Rc<Session>, route: Route) -> Self {
        let may_spend = route.tenant_at.is_none() || may_act_for_tenant(&call, &session);
        let may_be_queued = transaction::enter(&session, &call.space);
        Self { call, session, route, may_spend, may_be_queued }
    }

    /// Whether a command of the same connection with these wrappers belongs here.
    #[inline(always)]
    pub fn is_for(&self, route: Route, command: &Intercepted) -> bool {
        let own = self.route;
        route.shadow == own.shadow
            && (!route.shadow || route.explicit == own.explicit)
            && match (route.tenant_at, own.tenant_at) {
                (Some(at), Some(_)) => self.call.space.tenant.as_deref() == Some(command.at(at)),
                (asked, own) => asked == own,
            }
    }

    /// Takes a command without its wrappers. Returns whether it goes to the relay.
    #[inline(always)]
    pub fn serve(
        &mut self,
        command: &mut Intercepted,
        commands: &Commands,
        spec: &'static Spec,
        explicit: bool,
    ) -> Result<bool> {
        self.call.spec = spec;
        let space = &*self.call.space;
        let only_key = spec.only_key(command.count()).filter(|_| self.may_spend && !space.reads_through());
        let relayed = match only_key.map(|usage| (usage, guard::applies(spec, space))) {
            Some((_, false)) => {
                argv::add_prefix(command, [1], &space.prefix);
                space.spend_command()?;
                None
            }
            Some((usage, true)) if !self.may_be_queued => self.write_only_key(command, usage)?,
            _ => self.rewrite_and_admit(command)?,
        };
        if let Some(origin) = relayed {
            self.hand_to_relay(command, commands, origin);
            return Ok(true);
        }
        counters().in_place.update(|count| count + 1);
        confine::run_in_place(command, commands, spec, explicit);
        Ok(false)
    }

    #[inline(never)]
    fn write_only_key(&self, command: &mut Intercepted, usage: KeyUse) -> Result<Option<Origin>> {
        argv::add_prefix(command, [1], &self.call.space.prefix);
        self.pass_guard(command, |command, db, wants_state| {
            Write::of_only_key(command, usage, &self.call, db, wants_state)
        })
    }

    /// Enforces the limits as far as the filter can. If the command needs the relay, returns what has been checked.
    #[inline(never)]
    fn rewrite_and_admit(&self, command: &mut Intercepted) -> Result<Option<Origin>> {
        let Call { spec, space, login, .. } = &self.call;
        let is_bare = !self.route.shadow && self.route.tenant_at.is_none() && !self.may_be_queued;
        if spec.rule.kind == Kind::Script
            && is_bare
            && script::try_in_place(command, &self.call, &self.session)?
        {
            return Ok(None);
        }
        let plan = confine::rewrite(command, spec, space, login)?;
        let in_place = plan.way == Way::InPlace && !guard::reads_through(command, &plan.keys, space);
        if !confine::uses_data(spec, command.count()) {
            Ok(None)
        } else if !self.may_spend {
            Ok(Some(Origin::Client))
        } else if in_place && !guard::applies(spec, space) {
            space.spend_command().map(|()| None)
        } else if self.may_be_queued && self.session.in_transaction() {
            let in_place = transaction::queue(command, &plan.keys, in_place, &self.call, &self.session)?;
            Ok((!in_place).then_some(Origin::Transaction))
        } else if in_place {
            self.pass_guard(command, |command, db, wants_state| {
                Write::inspect(command, &plan.keys, &self.call, db, wants_state)
            })
        } else {
            Ok(Some(Origin::Client))
        }
    }

    #[inline(always)]
    fn pass_guard<'a, T: guard::Targets>(
        &'a self,
        command: &mut Intercepted,
        inspect: impl FnOnce(&Intercepted, i32, bool) -> Result<Write<'a, T>>,
    ) -> Result<Option<Origin>> {
        let Call { spec, space, .. } = &self.call;
        // A paused write runs later, when what the guard has seen may no longer be true.
        let Some(edit) = guard::edit_for(command, spec, space).filter(|_| !host::is_paused()) else {
            return Ok(Some(Origin::Client));
        };
        space.spend_command()?;
        let write = inspect(command, self.session.database(), edit.wants_state())?;
        let in_place = guard::try_in_place(command, &write, edit, Some(&self.session.watch))?;
        Ok((!in_place).then_some(Origin::Counted))
    }

    #[inline(never)]
    fn hand_to_relay(&self, command: &mut Intercepted, commands: &Commands, origin: Origin) {
        // In a cluster, the relay cannot measure keys of other slots.
        self.call.space.for_each_account(|account| account.settle_before(0));
        confine::name_relay(command, commands, self.call.spec);
        let queued = self.may_be_queued && self.session.in_transaction();
        let mut tickets = self.session.tickets.borrow_mut();
        if queued {
            // Each ticket needs a name of its own.
            command.replace(0, Str::new(command.name().bytes()));
        } else {
            tickets.clear();
        }
        tickets.push_back(Ticket::new(command.arg(0), Call { origin, ..self.call.clone() }));
    }
}

/// Whether a caller of `NS.AS` is known to be one that may use up the tenant's limits.
#[inline]
fn may_act_for_tenant(call: &Call, session: &Session) -> bool {
    let limits = call.space.account().map(|account| account.limits());
    if !limits.is_some_and(|limits| limits.maxrate > 0 || limits.bind_writes()) {
        return true;
    }
    let any_key = Str::new(call.space.prefix.bytes());
    (session.has_run.get() || call.login.name.bytes() != b"default" || session.in_transaction())
        && [KeyAccess::Write, KeyAccess::Read]
            .into_iter()
            .any(|access| call.login.may_access([any_key.arg()], access))
}
