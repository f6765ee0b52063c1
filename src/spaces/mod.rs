//! Namespaces. Each is one [`Space`] for as long as it exists, and owns its state.
//!
//! `ledger` keeps the indexes in step with the keyspace, and `census` fills them. `walk` reads one,
//! which is what listing, measuring and evicting are built on.

mod admission;
mod awaited;
mod census;
mod changes;
mod eviction;
pub mod flush;
pub mod foreign;
mod initials;
mod ledger;
mod life;
pub mod listing;
mod pressure;
mod run;
mod runs;
mod scan_page;
mod scripts;
mod settling;
mod space;
mod survey;
mod table;
mod upkeep;
mod view;
mod walk;

pub use awaited::Awaited;
pub use initials::may_be_claimed;
pub use ledger::{listen, remove_key};
pub use life::{Standing, enrol, get, retire};
pub use listing::holds_keys;
pub use pressure::{close_hoarders, learn_holdings};
pub use run::{RunTerms, ShadowCounters};
pub use runs::{all_of_run, any_aside, book_aside, enrol_run, in_run, retire_run, runs};
pub use scan_page::scan_page;
pub use settling::{note_shadow_client, settle, wants_settling};
pub use space::{Space, SpaceId};
pub use survey::{measure_now, measured, memory_of};
pub use table::{find, owners, select, shadow_roots};
pub use walk::Walk;

use crate::host::Event;

pub fn on_server_event(event: &Event) {
    if ledger::is_listening() {
        flush::on_server_event(event);
        foreign::on_server_event(event);
        census::on_server_event(event);
        ledger::on_server_event(event);
        life::on_server_event(event);
        pressure::on_server_event(event);
        survey::on_server_event(event);
        settling::on_server_event(event);
    }
}
