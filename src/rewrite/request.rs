//! Takes `NS.AS` and `NS.SHADOW` off a command, and finds out which command it is.

use super::args::{Args, is_word};
use super::catalogue::{Catalogue, Entry};
use super::rule::Kind;
use super::spec::Spec;
use crate::error::{Error, Result, error, quoted};

const MOST_WRAPPERS: usize = 16;

const NO_SWITCH: Error = Error::fixed(
    "ERR there is no shadow switch: send NS.SHADOW <command>, or log in with the credentials from NS.LOADTEST LOGIN",
);

/// Which namespace a command asks for, apart from who sent it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Route {
    /// The position of the tenant of `NS.AS`.
    pub tenant_at: Option<usize>,
    /// The position of the run of `NS.SHADOW RUN`.
    pub run_at: Option<usize>,
    pub shadow: bool,
    /// The command was `NS.<X>`.
    pub explicit: bool,
}

impl Route {
    /// Whether it names a tenant or a run, and so may lead where its caller has no right to go.
    #[inline(always)]
    pub fn names_another(self) -> bool {
        self.tenant_at.is_some() || self.run_at.is_some()
    }

    #[inline(always)]
    pub fn read(self, args: &(impl Args + ?Sized)) -> Wrappers<'_> {
        let (tenant, run) = (self.tenant_at.map(|at| args.at(at)), self.run_at.map(|at| args.at(at)));
        Wrappers { tenant, run, shadow: self.shadow, explicit: self.explicit }
    }
}

/// A [`Route`] with its names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wrappers<'a> {
    pub tenant: Option<&'a [u8]>,
    pub run: Option<&'a [u8]>,
    pub shadow: bool,
    pub explicit: bool,
}

impl<'a> Wrappers<'a> {
    /// For a command that has to carry them after they were taken off.
    pub fn to_bytes(self) -> Vec<u8> {
        let flags = [self.shadow, self.explicit, self.tenant.is_some(), self.run.is_some()].map(u8::from);
        let (tenant, run) = (self.tenant.unwrap_or_default(), self.run.unwrap_or_default());
        [&flags, &(tenant.len() as u32).to_le_bytes(), tenant, run].concat()
    }

    pub fn from_bytes(bytes: &'a [u8]) -> Option<Self> {
        let (flags, rest) = bytes.split_first_chunk::<4>()?;
        let (length, names) = rest.split_first_chunk::<4>()?;
        let (tenant, run) = names.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        let [shadow, explicit, has_tenant, has_run] = flags.map(|flag| flag == 1);
        let run = has_run.then_some(run);
        Some(Self { tenant: has_tenant.then_some(tenant), run, shadow: shadow || has_run, explicit })
    }
}

#[derive(Clone, Copy)]
pub struct Request<'c> {
    pub spec: &'c Spec,
    /// The position of the command's own name.
    pub start: usize,
    pub route: Route,
}

impl Catalogue {
    /// `first` is what [`Catalogue::find`] gave for the first argument.
    #[inline(always)]
    pub fn request<'c>(
        &'c self,
        first: Option<Entry<'c>>,
        args: &(impl Args + ?Sized),
    ) -> Result<Request<'c>> {
        let (mut entry, mut start, mut route) = (first, 0, Route::default());
        for _ in 0..=MOST_WRAPPERS {
            let Some(Entry { spec, explicit, .. }) = entry else {
                return Err(unknown_command(args, start));
            };
            let is_wrapper = matches!(spec.rule.kind, Kind::As | Kind::Shadow);
            if !is_wrapper {
                return Ok(Request {
                    spec: leaf(spec, args, start)?,
                    start,
                    route: Route { explicit, ..route },
                });
            }
            if !spec.accepts(args.count() - start) {
                return Err(spec.wrong_arity());
            }
            if spec.rule.kind == Kind::As {
                start += 1;
                if route.tenant_at.replace(start).is_some_and(|outer| args.at(outer) != args.at(start)) {
                    return Err(Error::fixed("NOPERM one NS.AS cannot hold another with a different tenant"));
                }
            } else {
                route.shadow = true;
                if is_word(args.at(start + 1), "run") {
                    start += 2;
                    if start + 1 >= args.count() {
                        return Err(spec.wrong_arity());
                    } else if route
                        .run_at
                        .replace(start)
                        .is_some_and(|outer| args.at(outer) != args.at(start))
                    {
                        return Err(Error::fixed(
                            "NOPERM one NS.SHADOW RUN cannot hold another with a different run",
                        ));
                    }
                } else if ["on", "off"].iter().any(|switch| is_word(args.at(start + 1), switch)) {
                    return Err(NO_SWITCH);
                }
            }
            start += 1;
            entry = self.find(args.at(start));
        }
        Err(error!("ERR a command takes at most {MOST_WRAPPERS} NS.AS and NS.SHADOW wrappers"))
    }
}

#[inline(always)]
fn leaf<'c>(spec: &'c Spec, args: &(impl Args + ?Sized), start: usize) -> Result<&'c Spec> {
    if spec.subcommands.is_empty() || args.count() == start + 1 {
        return Ok(spec);
    }
    subcommand(spec, args.at(start + 1))
}

#[inline(never)]
fn subcommand<'c>(spec: &'c Spec, name: &[u8]) -> Result<&'c Spec> {
    spec.subcommand(name).ok_or_else(|| {
        error!("ERR unknown subcommand {}. Try {} HELP.", quoted(name), spec.name.to_ascii_uppercase())
    })
}

/// Repeats the server's own error. It cannot be left to give it: it may know the name, as that of
/// a renamed command or by stopping at a NUL.
#[cold]
fn unknown_command(args: &(impl Args + ?Sized), start: usize) -> Error {
    let rest: String = (start + 1..args.count()).take(4).map(|index| quoted(args.at(index)) + " ").collect();
    error!("ERR unknown command {}, with args beginning with: {rest}", quoted(args.at(start)))
}
