//! The server's reference-counted strings: owned, borrowed and shared.

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::slice;

use redis_module::raw::RedisModuleString;

/// A string that we hold one reference to.
#[repr(transparent)]
pub struct Str(NonNull<RedisModuleString>);

/// A string that someone else keeps alive and unchanged for `'a`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Arg<'a>(*mut RedisModuleString, PhantomData<&'a Str>);

impl Str {
    #[inline]
    pub fn new(bytes: &[u8]) -> Self {
        // SAFETY: the server copies the slice; no context means no automatic release.
        let raw =
            unsafe { api!(RedisModule_CreateString)(ptr::null_mut(), bytes.as_ptr().cast(), bytes.len()) };
        Self::made(raw)
    }

    #[inline(always)]
    fn made(raw: *mut RedisModuleString) -> Self {
        Self(NonNull::new(raw).expect("the server aborts when it has no memory"))
    }

    pub fn from_int(number: i64) -> Self {
        Self::new(itoa::Buffer::new().format(number).as_bytes())
    }

    /// # Safety
    /// `raw` must be null, or a reference that the caller owns and gives up.
    pub(super) unsafe fn from_raw(raw: *mut RedisModuleString) -> Option<Self> {
        NonNull::new(raw).map(Self)
    }

    pub(super) fn into_raw(self) -> *mut RedisModuleString {
        ManuallyDrop::new(self).0.as_ptr()
    }

    #[inline]
    pub fn arg(&self) -> Arg<'_> {
        Arg(self.0.as_ptr(), PhantomData)
    }

    pub fn bytes(&self) -> &[u8] {
        self.arg().bytes()
    }

    pub fn as_args(strings: &[Self]) -> &[Arg<'_>] {
        // SAFETY: both types are transparent over the same pointer, and the borrow carries over.
        unsafe { slice::from_raw_parts(strings.as_ptr().cast(), strings.len()) }
    }
}

impl Drop for Str {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: releases the one reference that we hold.
        unsafe { api!(RedisModule_FreeString)(ptr::null_mut(), self.0.as_ptr()) }
    }
}

impl<'a> Arg<'a> {
    /// # Safety
    /// `raw` must be a string that lives, unchanged, for `'a`.
    pub(super) unsafe fn from_raw(raw: *mut RedisModuleString) -> Self {
        Self(raw, PhantomData)
    }

    /// # Safety
    /// `argv` must point to `argc` strings that live, unchanged, for `'a`.
    pub(super) unsafe fn slice(argv: *mut *mut RedisModuleString, argc: i32) -> &'a [Self] {
        // SAFETY: the caller vouches for the array, and `Arg` is transparent.
        unsafe { slice::from_raw_parts(argv.cast(), argc as usize) }
    }

    pub(super) fn raw(self) -> *mut RedisModuleString {
        self.0
    }

    #[inline(always)]
    pub fn bytes(self) -> &'a [u8] {
        let mut len = 0;
        // SAFETY: the string lives for `'a`, and the server reports its buffer and length.
        unsafe {
            let data = api!(RedisModule_StringPtrLen)(self.0, &mut len);
            slice::from_raw_parts(data.cast(), len)
        }
    }

    #[inline]
    pub fn hold(self) -> Str {
        // SAFETY: takes a new reference, or a copy if the string is on the server's stack.
        Str::made(unsafe { api!(RedisModule_HoldString)(ptr::null_mut(), self.0) })
    }

    /// Tells this very string from others with the same text, for as long as it lives.
    pub fn identity(self) -> usize {
        self.0.addr()
    }
}

/// A constant that many commands take as an argument with no allocation.
pub struct SharedStr {
    current: RefCell<Str>,
    uses: Cell<u32>,
}

impl SharedStr {
    /// Redis 8 counts references in 23 bits and aborts past that, and a transaction can queue
    /// that many commands. A fresh string now and then keeps every count low.
    const MOST_USES: u32 = 1 << 20;

    pub fn new(bytes: &[u8]) -> Self {
        Self { current: RefCell::new(Str::new(bytes)), uses: Cell::new(0) }
    }

    #[inline]
    pub fn share(&self) -> Str {
        self.uses.set((self.uses.get() + 1) % Self::MOST_USES);
        if self.uses.get() == 0 {
            self.current.replace_with(|worn| Str::new(worn.bytes()));
        }
        self.current.borrow().arg().hold()
    }
}
