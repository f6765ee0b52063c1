//! A section of the server's `INFO`, read without a command.

use std::ffi::CStr;

use redis_module::raw;

use super::Ctx;

pub struct ServerInfo(*mut raw::RedisModuleServerInfoData);

impl ServerInfo {
    pub fn read(section: &CStr) -> Self {
        // SAFETY: a live context and a C string; the result is ours to free.
        Self(unsafe { api!(RedisModule_GetServerInfo)(Ctx::background().raw(), section.as_ptr()) })
    }

    pub fn field(&self, name: &CStr) -> Option<&[u8]> {
        // SAFETY: the result is null, or a C string that lives as long as the data.
        unsafe {
            let value = api!(RedisModule_ServerInfoGetFieldC)(self.0, name.as_ptr());
            (!value.is_null()).then(|| CStr::from_ptr(value).to_bytes())
        }
    }
}

impl Drop for ServerInfo {
    fn drop(&mut self) {
        // SAFETY: made by `read`, with the same context.
        unsafe { api!(RedisModule_FreeServerInfo)(Ctx::background().raw(), self.0) }
    }
}
