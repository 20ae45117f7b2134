//! An element's property values, for `derive(Properties)`.

use glib::property::{PropertyGet, PropertySetNested};
use glib::value::{FromValue, ToValue};
use parking_lot::Mutex;

use crate::base::Operator;

/// Settings with a revision that changes when they do, so that a controller which sets the same
/// value on every frame causes no new plan. The lock cannot be poisoned: a panic in a property
/// accessor would abort the application.
#[derive(Default)]
pub struct Watched<T>(Mutex<(T, u64)>);

impl<T: Clone> Watched<T> {
    pub fn snapshot(&self) -> T {
        self.0.lock().0.clone()
    }
}

/// A property's value, and whether it was set. Until then it holds the default.
#[derive(Clone, Copy, PartialEq)]
pub struct Tracked<T> {
    pub value: T,
    pub is_set: bool,
}

impl<T> Tracked<T> {
    pub fn unset(value: T) -> Self {
        Self { value, is_set: false }
    }

    pub fn or(self, other: T) -> T {
        if self.is_set { self.value } else { other }
    }
}

impl<T: ToValue + Clone> From<&Tracked<T>> for glib::Value {
    fn from(tracked: &Tracked<T>) -> Self {
        tracked.value.to_value()
    }
}

#[allow(unsafe_code, reason = "the trait is unsafe")]
// SAFETY: it checks and reads a value just as `T` does.
unsafe impl<'a, T: FromValue<'a>> FromValue<'a> for Tracked<T> {
    type Checker = T::Checker;

    unsafe fn from_value(value: &'a glib::Value) -> Self {
        // SAFETY: the caller has run `T`'s check.
        Self { value: unsafe { T::from_value(value) }, is_set: true }
    }
}

/// An element's settings, as the base class sees them.
pub trait Revised {
    fn revision(&self) -> u64;

    /// A copy that no other thread can change, and its revision.
    fn operator(&self) -> (Box<dyn Operator>, u64);
}

impl<T: Operator + Clone + 'static> Revised for Watched<T> {
    fn revision(&self) -> u64 {
        self.0.lock().1
    }

    fn operator(&self) -> (Box<dyn Operator>, u64) {
        let (settings, revision) = self.0.lock().clone();
        (Box::new(settings), revision)
    }
}

impl<T> PropertyGet for Watched<T> {
    type Value = T;

    fn get<R, F: Fn(&T) -> R>(&self, read: F) -> R {
        read(&self.0.lock().0)
    }
}

impl<T: Clone + PartialEq> PropertySetNested for Watched<T> {
    type SetNestedValue = T;

    fn set_nested<F: FnOnce(&mut T)>(&self, change: F) {
        let (settings, revision) = &mut *self.0.lock();
        let before = settings.clone();
        change(settings);
        *revision += u64::from(*settings != before);
    }
}
