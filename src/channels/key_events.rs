//! Keyspace events of a namespace's keys, under logical names, on the native channel names.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use foldhash::HashMap;

use super::topics;
use crate::error::{Error, Result};
use crate::host::{self, Arg, Ctx, FieldListener, Global, KeyEvents, KeyListener, State, Str};
use crate::spaces::{self, Space, SpaceId};

const KEY_CHANNELS: KeyEvents = KeyEvents::KEYSPACE_CHANNELS.union(KeyEvents::KEYEVENT_CHANNELS);

struct Events {
    /// What a namespace has chosen in place of the server's `notify-keyspace-events`.
    chosen: RefCell<HashMap<SpaceId, (Weak<Space>, KeyEvents)>>,
    heard_of_keys: Cell<KeyEvents>,
    heard_of_fields: Cell<KeyEvents>,
    /// The flags of `__subkeyspace`, `__subkeyevent`, `__subkeyspaceitem` and `__subkeyspaceevent`,
    /// which are empty on a server without those channels.
    field_channels: [KeyEvents; 4],
}

impl Default for Events {
    fn default() -> Self {
        Self {
            chosen: RefCell::default(),
            heard_of_keys: Cell::default(),
            heard_of_fields: Cell::default(),
            field_channels: b"STIV".map(|letter| KeyEvents::from_letters(&[letter]).unwrap_or_default()),
        }
    }
}

static EVENTS: Global<Events> = Global::new();

fn classes(space: &Space) -> KeyEvents {
    EVENTS.get().chosen.borrow().get(&space.id).map_or_else(KeyEvents::configured, |&(_, classes)| classes)
}

/// The namespace's `notify-keyspace-events`.
pub fn event_letters(space: &Space) -> Vec<u8> {
    classes(space).letters().unwrap_or_default()
}

/// Like the server's setting, it holds on this node until a restart.
pub fn set_event_letters(space: &Rc<Space>, letters: &[u8]) -> Result<()> {
    let classes = KeyEvents::from_letters(letters).ok_or(Error::fixed(
        "ERR CONFIG SET failed (possibly related to argument 'notify-keyspace-events') - Invalid event class character. Use 'Ag$lshzxeKEtmdn'.",
    ))?;
    let mut chosen = EVENTS.get().chosen.borrow_mut();
    if chosen.len() == chosen.capacity() {
        chosen.retain(|_, (space, _)| space.strong_count() > 0);
    }
    chosen.insert(space.id, (Rc::downgrade(space), classes));
    listen(classes);
    Ok(())
}

pub fn listen_to_configured() {
    listen(KeyEvents::configured());
}

/// Only to what somebody has asked for: a listener costs every client a little, and cannot be ended.
fn listen(wanted: KeyEvents) {
    let events = EVENTS.get();
    let field_channels = events.field_channels.into_iter().fold(KeyEvents::empty(), KeyEvents::union);
    let missing = |heard: &Cell<KeyEvents>| {
        let missing = wanted - KEY_CHANNELS - field_channels - heard.get();
        heard.set(heard.get() | missing);
        Some(missing).filter(|missing| !missing.is_empty())
    };
    // The listener for keys comes first, as its messages do.
    if wanted.intersects(KEY_CHANNELS | field_channels) {
        missing(&events.heard_of_keys)
            .inspect(|&classes| Ctx::background().listen_to_keys::<Announcer>(classes));
    }
    if wanted.intersects(field_channels) {
        missing(&events.heard_of_fields).inspect(|&classes| host::listen_to_fields::<Announcer>(classes));
    }
}

/// Takes a kind of channel, what follows the database in its name, and the message.
type Send<'a> = &'a dyn Fn(&str, &[u8], &[u8]);

/// Has `compose` make the messages of one event for each namespace that holds the key and wants the class.
fn announce(ctx: Ctx, class: KeyEvents, key: &[u8], compose: impl Fn(KeyEvents, &[u8], Send)) {
    let channel = |kind: &str, subject: &[u8]| {
        [b"__", kind.as_bytes(), b"@", itoa::Buffer::new().format(ctx.database()).as_bytes(), b"__:", subject]
            .concat()
    };
    for (topics, logical) in topics::around(key) {
        let wanted = classes(&topics.space);
        if wanted.intersects(class) {
            compose(wanted, logical, &|kind, subject, message| {
                topics.deliver(false, &channel(kind, subject), Str::new(message).arg());
            });
        }
    }
    for space in spaces::owners(key).filter(|space| is_heard_by_stored_name(space)) {
        let wanted = classes(&space);
        let logical = space.prefix.strip(key).filter(|_| wanted.intersects(class) && host::has_subscribers());
        if let Some(logical) = logical.filter(|_| !ctx.state().intersects(State::LOADING)) {
            compose(wanted, logical.bytes(), &|kind, subject, message| {
                let stored = Str::new(&space.prefix.pattern(&channel(kind, subject)));
                host::publish_here(stored.arg(), Str::new(message).arg(), false);
            });
        }
    }
}

/// Whether its events also go to the server's own subscribers. A registered tenant's do, and on Redis 7.0,
/// where there are no other subscribers, those of the shadow too.
fn is_heard_by_stored_name(space: &Space) -> bool {
    if space.shadow { !host::knows_callers() } else { space.is_registered() }
}

struct Announcer;

impl KeyListener for Announcer {
    fn on_key_event(ctx: Ctx, class: KeyEvents, event: &[u8], key: Arg) {
        announce(ctx, class, key.bytes(), |wanted, key, send| {
            if wanted.contains(KeyEvents::KEYSPACE_CHANNELS) {
                send("keyspace", key, event);
            }
            if wanted.contains(KeyEvents::KEYEVENT_CHANNELS) {
                send("keyevent", event, key);
            }
        });
    }
}

impl FieldListener for Announcer {
    fn on_field_event(ctx: Ctx, class: KeyEvents, event: &[u8], key: Arg, fields: &[Arg]) {
        let [by_key, by_event, by_field, by_both] = EVENTS.get().field_channels;
        let counted = |text: &[u8]| [text.len().to_string().as_bytes(), b":", text].concat();
        let list = || fields.iter().map(|field| counted(field.bytes())).collect::<Vec<_>>().join(&b',');
        // The server leaves out a message that its separator would make ambiguous.
        let event_is_plain = !event.contains(&b'|');
        announce(ctx, class, key.bytes(), |wanted, key, send| {
            if wanted.intersects(by_key) && event_is_plain {
                send("subkeyspace", key, &[event, b"|", &list()].concat());
            }
            if wanted.intersects(by_event) {
                send("subkeyevent", event, &[counted(key), list()].join(&b'|'));
            }
            if wanted.intersects(by_field) && !key.contains(&b'\n') {
                for field in fields {
                    send("subkeyspaceitem", &[key, b"\n", field.bytes()].concat(), event);
                }
            }
            if wanted.intersects(by_both) && event_is_plain {
                send("subkeyspaceevent", &[event, b"|", key].concat(), &list());
            }
        });
    }
}
