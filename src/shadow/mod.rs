//! Load tests on the production server: test data that expires, stays within a budget, and never
//! changes a production key.

mod admission;
mod cgroup;
mod commands;
mod purge;
pub mod readthrough;
mod runs;
mod status;
mod watermark;

pub use admission::{admit, admit_further, admit_script, count_copy, count_write, refuse, refuse_foreign};
pub use commands::SUBCOMMANDS;
pub use status::Status;

use crate::host::Event;
use crate::{cluster, spaces, tenants};

pub fn load() {
    cluster::serve::<purge::Purge>();
    cluster::serve::<status::AskStatus>();
    watermark::refresh_limit();
}

pub fn on_server_event(event: &Event) {
    match event {
        Event::Tick => {
            watermark::tick();
            spaces::runs().iter().for_each(status::note_peak);
        }
        Event::LoadingEnded => tenants::take_stale_runs().iter().for_each(|name| purge::clear_run(name)),
        Event::Configured(b"maxmemory" | b"ns.shadow-watermark") => watermark::refresh_limit(),
        _ => {}
    }
}
