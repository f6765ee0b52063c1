//! What a user's name says about it.

const SHADOW: &str = "shadow";

/// No tenant's id holds a tilde, and a URL can.
const RUN: &str = "shadow.run~";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role<'a> {
    /// Any name but those below: its namespace is its own.
    Plain,
    /// `shadow`, or `shadow.<tenant>` with the tenant.
    Shadow(Option<&'a [u8]>),
    /// The login of the run with this name.
    Run(&'a [u8]),
}

impl<'a> Role<'a> {
    pub fn of(user: &'a [u8]) -> Self {
        if let Some(run) = user.strip_prefix(RUN.as_bytes()) {
            return Self::Run(run);
        }
        match user.strip_prefix(SHADOW.as_bytes()) {
            Some([]) => Self::Shadow(None),
            Some([b'.', tenant @ ..]) => Self::Shadow(Some(tenant)),
            _ => Self::Plain,
        }
    }
}

/// The name of the shadow login of a tenant, or of the whole server.
pub fn shadow_login(tenant: Option<&str>) -> String {
    tenant.map_or_else(|| SHADOW.to_owned(), |tenant| format!("{SHADOW}.{tenant}"))
}

pub fn run_login(run: &str) -> String {
    format!("{RUN}{run}")
}
