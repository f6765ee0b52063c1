//! Running one piece of work on every shard, and learning of each how it went.
//!
//! The asker repeats its request until it has the result. A shard starts the work once and answers
//! every repeat, so long work is told from a shard that has gone.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::bus::{Message, deliver_to, send};
use super::topology::{Primary, RESHARDING, in_cluster, primaries};
use crate::error::{Error, Result, error};
use crate::host::{Ctx, Global, State};
use crate::tasks::{self, Task};

const REPEAT_EVERY: Duration = Duration::from_millis(250);

/// How long a shard remembers a result, in case its reply was lost.
const MEMORY: Duration = Duration::from_secs(10);

pub trait ShardWork: Serialize + DeserializeOwned + 'static {
    const NAME: &'static str;
    /// How long a shard may stay silent.
    const PATIENCE: Duration = Duration::from_secs(3);
    type Output: Serialize + DeserializeOwned;
    fn run(self) -> impl Future<Output = Result<Self::Output>>;
}

#[derive(Serialize, Deserialize)]
struct Request {
    id: u64,
    name: String,
    work: Json,
}

#[derive(Serialize, Deserialize)]
struct Response {
    id: u64,
    /// `None` while the shard is at work.
    result: Option<Result<Json>>,
}

impl Message for Request {
    const NAME: &'static str = "request";
}

impl Message for Response {
    const NAME: &'static str = "response";
}

struct Asked {
    shard: Primary,
    heard_at: Instant,
    result: Option<Result<Json>>,
}

type Start = fn(Json) -> Task<Result<Json>>;

#[derive(Default)]
struct Calls {
    served: RefCell<HashMap<&'static str, Start>>,
    outgoing: RefCell<HashMap<u64, Rc<RefCell<Vec<Asked>>>>>,
    incoming: RefCell<HashMap<u64, Option<Result<Json>>>>,
}

static CALLS: Global<Calls> = Global::new();

const GARBLED: Error = Error::fixed("ERR the nodes run different versions of the ns module");

/// Lets other nodes ask this one for `W`.
pub fn serve<W: ShardWork>() {
    CALLS.get().served.borrow_mut().insert(W::NAME, |work| {
        Box::pin(async {
            let output = serde_json::from_value::<W>(work).map_err(|_| GARBLED)?.run().await?;
            serde_json::to_value(output).map_err(|_| GARBLED)
        })
    });
}

/// No work: only asks who is there.
#[derive(Serialize, Deserialize)]
pub struct RollCall;

impl ShardWork for RollCall {
    const NAME: &'static str = "roll-call";
    type Output = ();

    async fn run(self) -> Result<()> {
        Ok(())
    }
}

pub(super) fn listen() {
    serve::<RollCall>();
    deliver_to(on_request);
    deliver_to(on_response);
}

async fn on_request(asker: String, Request { id, name, work }: Request) {
    let calls = CALLS.get();
    let known = calls.incoming.borrow().get(&id).cloned();
    if let Some(result) = known {
        return send(Some(&asker), &Response { id, result });
    }
    calls.incoming.borrow_mut().insert(id, None);
    let start = calls.served.borrow().get(name.as_str()).copied();
    let result = Some(match start {
        _ if Ctx::background().state().contains(State::REPLICA) => {
            Err(Error::fixed("ERR it has become a replica"))
        }
        Some(start) => start(work).await,
        None => Err(GARBLED),
    });
    calls.incoming.borrow_mut().insert(id, result.clone());
    send(Some(&asker), &Response { id, result });
    tasks::sleep(MEMORY).await;
    calls.incoming.borrow_mut().remove(&id);
}

async fn on_response(sender: String, Response { id, result }: Response) {
    let Some(call) = CALLS.get().outgoing.borrow().get(&id).cloned() else { return };
    if let Some(asked) =
        call.borrow_mut().iter_mut().find(|asked| asked.shard.id == sender && asked.result.is_none())
    {
        (asked.heard_at, asked.result) = (Instant::now(), result);
    }
}

pub struct Answers<T> {
    pub outputs: Vec<T>,
    /// The address of each shard that failed or stayed silent, with the reason.
    pub missing: Vec<String>,
}

/// Runs `work` on every shard. On a standalone server, its error is the error.
pub async fn ask_every_shard<W: ShardWork>(work: W) -> Result<Answers<W::Output>> {
    if !in_cluster() {
        return Ok(Answers { outputs: vec![work.run().await?], missing: Vec::new() });
    }
    let request = Request {
        id: fastrand::u64(..),
        name: W::NAME.into(),
        work: serde_json::to_value(&work).map_err(|_| GARBLED)?,
    };
    let (mine, others): (Vec<_>, Vec<_>) = primaries()?.into_iter().partition(|shard| shard.is_myself);
    let call = Rc::new(RefCell::new(
        others.into_iter().map(|shard| Asked { shard, heard_at: Instant::now(), result: None }).collect(),
    ));
    CALLS.get().outgoing.borrow_mut().insert(request.id, Rc::clone(&call));
    tasks::spawn(keep_asking(request, call.clone(), W::PATIENCE));

    let mut answers = Answers { outputs: Vec::new(), missing: Vec::new() };
    let mut note = |shard: &Primary, result: Result<W::Output>| match result {
        Ok(output) => answers.outputs.push(output),
        Err(cause) => answers.missing.push(format!("{} ({})", shard.address, cause.reason())),
    };
    if let Some(myself) = mine.first() {
        note(myself, work.run().await);
    }
    tasks::soon(|| call.borrow().iter().all(|asked| asked.result.is_some())).await;
    for asked in call.take() {
        note(
            &asked.shard,
            asked
                .result
                .unwrap_or(Err(GARBLED))
                .and_then(|output| serde_json::from_value(output).map_err(|_| GARBLED)),
        );
    }
    Ok(answers)
}

/// Runs `work` on every shard, and fails unless all of them did it.
pub async fn on_every_shard<W: ShardWork>(work: W) -> Result<Vec<W::Output>> {
    let Answers { outputs, missing } = ask_every_shard(work).await?;
    check_none_missing(&missing).map(|()| outputs)
}

pub fn check_none_missing(missing: &[String]) -> Result<()> {
    if missing.is_empty() {
        Ok(())
    } else if missing.iter().all(|shard| shard.contains(RESHARDING.reason())) {
        Err(RESHARDING)
    } else {
        Err(error!("ERR not done on shard {}; try again when it is back", missing.join(", ")))
    }
}

async fn keep_asking(request: Request, call: Rc<RefCell<Vec<Asked>>>, patience: Duration) {
    loop {
        let mut waiting = false;
        for asked in call.borrow_mut().iter_mut().filter(|asked| asked.result.is_none()) {
            if asked.shard.failed || asked.heard_at.elapsed() > patience {
                asked.result = Some(Err(Error::fixed("ERR no answer")));
            } else {
                send(Some(&asked.shard.id), &request);
                waiting = true;
            }
        }
        if !waiting {
            break;
        }
        tasks::sleep(REPEAT_EVERY).await;
    }
    CALLS.get().outgoing.borrow_mut().remove(&request.id);
}
