//! `INFO ns`, `INFO ns_tenants` and `INFO ns_runs`.

use std::fmt::Write;

use crate::host::lookahead::{self, Status};
use crate::host::{Info, InfoSource};
use crate::{dispatch, shadow, spaces, tasks, tenants, usage};

pub struct Metrics;

impl InfoSource for Metrics {
    fn describe(info: &Info) {
        if info.section(c"") {
            counters(info);
        }
        if info.section(c"tenants") {
            usage::cpu::settle();
            tenants::tenants().for_each(|tenant| tenant_line(info, &tenant));
        }
        if info.section(c"runs") {
            usage::cpu::settle();
            spaces::runs().iter().for_each(|run| run_line(info, run));
        }
    }
}

fn counters(info: &Info) {
    info.field("version", env!("CARGO_PKG_VERSION"));
    info.field("path", if crate::host::knows_callers() { "filter" } else { "relay" });
    info.field("layout_ok", u8::from(tenants::check_layout().is_ok()));
    info.field("lookahead", lookahead_state());
    info.field("lookahead_keys", lookahead::prefetched());
    info.field("tenants", tenants::tenants().count());
    info.field("registry_digest", tenants::registry_digest());
    info.field("registry_missing", u8::from(tenants::registry_file_is_missing()));
    info.field("runs", spaces::runs().len());
    info.field("jobs", tasks::job_count());
    let counters = dispatch::counters();
    info.field("commands_in_place", counters.in_place.get());
    info.field("commands_relayed", counters.relayed.get());
    info.field("commands_refused", counters.refused.get());
    for (name, figure) in
        ["Clients", "Stats"].into_iter().flat_map(|section| crate::channels::figures(section, None))
    {
        info.field(name, figure);
    }
    let status = shadow::Status::here();
    info.field("shadow_state", status.state());
    info.field("shadow_paused", u8::from(status.paused));
    info.field("shadow_at_watermark", u8::from(status.at_watermark));
    info.field("shadow_used_percent", status.used_percent);
    for (name, figure) in status.figures() {
        info.field(&format!("shadow_{name}"), figure);
    }
}

fn run_line(info: &Info, space: &std::rc::Rc<spaces::Space>) {
    let (status, name) =
        (shadow::Status::of_run(space), String::from_utf8_lossy(space.run_name().unwrap_or_default()));
    let figures =
        status.figures().into_iter().chain(status.run_figures()).chain([("paused", status.paused.into())]);
    let line: Vec<String> = figures.map(|(name, figure)| format!("{name}={figure}")).collect();
    info.field(&format!("run_{name}"), line.join(","));
}

fn lookahead_state() -> &'static str {
    match lookahead::status() {
        Status::Unsupported => "unsupported",
        Status::Mismatch => "mismatch",
        _ if !crate::settings::get().lookahead.get() => "off",
        Status::Proving => "proving",
        Status::On => "on",
    }
}

/// An id holds nothing that has a meaning in INFO, and the tenant's free-text name is left out.
fn tenant_line(info: &Info, tenant: &tenants::Record) {
    let [Some(live), Some(shadow)] = [false, true].map(|shadow| spaces::find(tenant.id.as_bytes(), shadow))
    else {
        return;
    };
    let cpu = [live.cpu.used_usec(), shadow.cpu.used_usec()];
    let (live, shadow) = (&live.account, &shadow.account);
    // On Redis 7.0 a count takes a walk over all connections, which is too much for each tenant.
    let clients =
        crate::host::knows_callers().then(|| ("clients", tenants::client_count(tenant.id.as_bytes())));
    let figures = [
        ("keys", live.keys()),
        ("memory", live.memory()),
        ("commands", live.commands.get()),
        ("rejected", live.rejected.get()),
        ("cpu_usec", cpu[0]),
        ("evicted", live.evicted.get()),
        ("expired", live.expired.get()),
        ("shadow_cpu_usec", cpu[1]),
        ("shadow_keys", shadow.keys()),
        ("shadow_memory", shadow.memory()),
        ("suspended", tenant.suspended.value.into()),
    ];
    let mut line = String::new();
    for (name, figure) in figures.into_iter().chain(clients).chain(live.limits().fields()) {
        _ = write!(line, "{name}={figure},");
    }
    info.field(&format!("tenant_{}", tenant.id), line.trim_end_matches(','));
}
