//! `NS.TENANT`, `NS.LOADTEST`, `NS.JOBS` and `NS.TOP`.

use super::usage_line::{help_lines, metadata};
use crate::commands::{Reader, Subcommand};
use crate::compat::redis70;
use crate::dispatch::call::NOT_IN_TRANSACTION;
use crate::dispatch::top;
use crate::error::{Error, Result};
use crate::host::{Arg, Ctx, Handler, State, Value};
use crate::rewrite::is_word;
use crate::{shadow, tasks, tenants};

const CONTAINERS: [(&str, &str, &[Subcommand]); 2] = [
    ("ns.tenant", "Manages tenants.", tenants::SUBCOMMANDS),
    ("ns.loadtest", "Manages load tests.", shadow::SUBCOMMANDS),
];

const JOBS_SUMMARY: &str = "Lists this node's background jobs with their progress.";

/// None is flagged as a write: those that change anything wait out a pause by themselves.
const FLAGS: &str = "admin deny-script allow-stale";
const CATEGORIES: &str = "admin dangerous slow";

pub fn register(ctx: Ctx) -> Result<()> {
    for (name, summary, subcommands) in CONTAINERS {
        let container =
            ctx.create_container(name, &metadata(1, "subcommand [argument ...]", summary, "", "slow"))?;
        for Subcommand { name, usage, summary, .. } in subcommands {
            ctx.create_subcommand::<Admin>(
                &container,
                name,
                &metadata(2, usage, summary, FLAGS, CATEGORIES),
            )?;
        }
        ctx.create_subcommand::<ContainerHelp>(
            &container,
            "help",
            &metadata(2, "", "Lists the subcommands.", "allow-loading allow-stale", "slow"),
        )?;
    }
    ctx.create_command::<Top>("ns.top", &metadata(1, top::USAGE, top::SUMMARY, FLAGS, CATEGORIES))?;
    ctx.create_command::<Jobs>("ns.jobs", &metadata(1, "", JOBS_SUMMARY, FLAGS, CATEGORIES))
}

fn container_help(
    (container, _, subcommands): (&'static str, &str, &'static [Subcommand]),
) -> impl Iterator<Item = Value> {
    subcommands
        .iter()
        .flat_map(move |sub| help_lines(&format!("{container} {}", sub.name), sub.usage, sub.summary))
}

pub fn help() -> impl Iterator<Item = Value> {
    CONTAINERS
        .into_iter()
        .flat_map(container_help)
        .chain(help_lines("ns.jobs", "", JOBS_SUMMARY))
        .chain(help_lines("ns.top", top::USAGE, top::SUMMARY))
}

fn container(name: Arg) -> (&'static str, &'static str, &'static [Subcommand]) {
    CONTAINERS
        .into_iter()
        .find(|(own, ..)| is_word(name.bytes(), own))
        .expect("the server has found the command")
}

fn check_caller(ctx: Ctx, container: &str, subcommand: &str) -> Result<()> {
    if ctx.state().intersects(State::CANNOT_WAIT) {
        return Err(NOT_IN_TRANSACTION);
    }
    redis70::check_admin(ctx, container, subcommand)
}

struct Admin;

impl Handler for Admin {
    fn run(ctx: Ctx, args: &[Arg]) -> Result<()> {
        let (name, _, subcommands) = container(args[0]);
        let subcommand =
            subcommands.iter().find(|sub| is_word(args[1].bytes(), sub.name)).ok_or(Error::SYNTAX)?;
        let outcome =
            check_caller(ctx, name, subcommand.name).and_then(|()| (subcommand.run)(ctx, Reader(&args[2..])));
        // A command that went wrong may have a secret in any place.
        outcome.inspect_err(|_| (2..args.len()).for_each(|index| ctx.redact(index)))
    }
}

struct ContainerHelp;

impl Handler for ContainerHelp {
    fn run(ctx: Ctx, args: &[Arg]) -> Result<()> {
        ctx.reply(&Value::Array(container_help(container(args[0])).collect()));
        Ok(())
    }
}

struct Jobs;

impl Handler for Jobs {
    fn run(ctx: Ctx, _args: &[Arg]) -> Result<()> {
        check_caller(ctx, "ns.jobs", "")?;
        ctx.reply(&tasks::list_jobs());
        Ok(())
    }
}

struct Top;

impl Handler for Top {
    fn run(ctx: Ctx, args: &[Arg]) -> Result<()> {
        check_caller(ctx, "ns.top", "")?;
        top::top(Reader(&args[1..])).map(|ranking| ctx.reply(&ranking))
    }
}
