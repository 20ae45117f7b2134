//! Lazy initialisation that can fail.

/// `Option::get_or_insert_with`, for a constructor that can fail.
pub fn get_or_try<T, E>(
    slot: &mut Option<T>,
    make: impl FnOnce() -> Result<T, E>,
) -> Result<&mut T, E> {
    match slot {
        Some(value) => Ok(value),
        None => Ok(slot.insert(make()?)),
    }
}
