//! Keys under the shadow prefix that are some application's own, and no test data.

use crate::host::KeyState;

/// Test data always has a TTL.
#[inline]
pub fn is_foreign(_db: i32, _key: &[u8], state: KeyState) -> bool {
    state.deadline.is_none()
}
