//! The fields of the metas' structures, and access to them that copies nothing.
//!
//! Fields go by quark, since GStreamer would look each name up under a global lock.
#![allow(unsafe_code, reason = "the bindings can only replace an array, not edit it")]

use std::sync::LazyLock;

use glib::gobject_ffi::{G_TYPE_DOUBLE, GValue, GValue_data};
use glib::translate::{IntoGlib, ToGlibPtr, ToGlibPtrMut, UnsafeFrom, from_glib_full};
use glib::value::FromValue;
use glib::{Quark, SendValue};

pub struct Field(LazyLock<Quark>);

macro_rules! fields {
    ($($field:ident = $name:literal,)*) => {
        $(pub static $field: Field = Field(LazyLock::new(|| Quark::from_str($name)));)*
    };
}

fields! {
    // Of the origin meta.
    SLOTS = "slots",
    DIVISOR = "divisor",
    MEAN = "mean",
    STD = "std",
    // Of a frame.
    SOURCE = "source",
    CAMERA = "camera",
    PTS = "pts",
    TIME = "time",
    SOURCE_WIDTH = "source-width",
    SOURCE_HEIGHT = "source-height",
    SKIPPED = "skipped",
    UNSEEN = "unseen",
    STILL = "still",
    REGIONS = "regions",
    WEAK_REGIONS = "weak-regions",
    TRACKS = "tracks",
    EVENTS = "events",
    RULES = "rules",
    // Of a slot.
    FRAME = "frame",
    REGION = "region",
    CONTENT = "content",
    TO_OUTPUT = "to-output",
    TO_SOURCE = "to-source",
    // Of a region. The origin meta has a width and a height too.
    LABEL = "label",
    X = "x",
    Y = "y",
    WIDTH = "width",
    HEIGHT = "height",
    CLASS = "class",
    CONFIDENCE = "confidence",
    ANGLE = "angle",
    KEYPOINTS = "keypoints",
    AREA = "area",
    CX = "cx",
    CY = "cy",
    TRUNCATED = "truncated",
    TRACK = "track",
    PREDICTED = "predicted",
    ZONES = "zones",
    ID = "id",
    PARENT = "parent",
    MASK = "mask",
    ATTRIBUTES = "attributes",
    // Of a mask.
    SIZE = "size",
    COUNTS = "counts",
    // Of an attribute, beside a rule's name and a region's label and confidence.
    EMBEDDING = "embedding",
    // Of the crops meta.
    INDEX = "index",
    FRAMES = "frames",
    // Of an event, beside a region's label and track.
    TYPE = "type",
    RULE = "rule",
    DIRECTION = "direction",
    // Of a rule.
    RULE_NAME = "name",
    POINTS = "points",
    LEFT = "left",
    RIGHT = "right",
    OCCUPANCY = "occupancy",
}

/// A number of any type, if it is finite. Users fill in ints and floats as well as doubles.
pub fn finite(value: &glib::Value) -> Option<f64> {
    // SAFETY: a value that holds a double has it there. GLib's getter would cost three calls.
    let double =
        (value.type_() == glib::Type::F64).then(|| unsafe { (*value.as_ptr()).data[0].v_double });
    let number = double.or_else(|| value.transform::<f64>().ok()?.get().ok());
    number.filter(|number| number.is_finite())
}

impl Field {
    /// Null if the field is missing. The bindings' getter would build an error each time.
    fn raw(&self, structure: &gst::StructureRef) -> *mut GValue {
        // SAFETY: any quark may be asked for.
        unsafe { gst::ffi::gst_structure_id_get_value(structure.as_ptr(), self.0.into_glib()) }
            .cast_mut()
    }

    fn value<'a>(&self, structure: &'a gst::StructureRef) -> Option<&'a SendValue> {
        // SAFETY: the structure owns the value, and holds only such as are `Send`.
        unsafe { self.raw(structure).cast::<SendValue>().as_ref() }
    }

    pub fn get<'a, T: FromValue<'a>>(&self, structure: &'a gst::StructureRef) -> Option<T> {
        self.value(structure)?.get().ok()
    }

    pub fn number(&self, structure: &gst::StructureRef) -> Option<f64> {
        finite(self.value(structure)?)
    }

    /// A number from 0 on. Users fill in ints as well.
    pub fn whole(&self, structure: &gst::StructureRef) -> Option<u64> {
        let value = self.value(structure)?;
        value.get().ok().or_else(|| finite(value).filter(|&it| it >= 0.0).map(|it| it as u64))
    }

    pub fn is_in(&self, structure: &gst::StructureRef) -> bool {
        self.value(structure).is_some()
    }

    /// The structures of an array.
    pub fn structures<'a>(
        &self,
        structure: &'a gst::StructureRef,
    ) -> impl Iterator<Item = &'a gst::StructureRef> + use<'a> {
        self.items(structure).iter().filter_map(|item| item.get().ok())
    }

    /// Copies the field, if `from` has it.
    pub fn copy(&self, from: &gst::StructureRef, to: &mut gst::StructureRef) {
        if let Some(value) = self.value(from) {
            self.set(to, value.clone());
        }
    }

    /// The items of an array. There are none if the field is missing, or is no array.
    pub fn items<'a>(&self, structure: &'a gst::StructureRef) -> &'a [SendValue] {
        self.get::<gst::ArrayRef>(structure).map_or(&[], |array| array.as_slice())
    }

    /// An array of exactly `N` values of one type.
    pub fn array<T, const N: usize>(&self, structure: &gst::StructureRef) -> Option<[T; N]>
    where
        T: for<'a> FromValue<'a>,
    {
        let items = self.items(structure).iter().map(|item| item.get().ok());
        items.collect::<Option<Vec<T>>>()?.try_into().ok()
    }

    pub fn set(&self, structure: &mut gst::StructureRef, value: impl Into<glib::Value> + Send) {
        let mut value = std::mem::ManuallyDrop::new(value.into());
        // SAFETY: the structure is ours to change, and takes the value's contents.
        unsafe {
            let quark = self.0.into_glib();
            gst::ffi::gst_structure_id_take_value(
                structure.as_mut_ptr(),
                quark,
                value.to_glib_none_mut().0,
            );
        }
    }

    /// As `set`, in half the time: GLib's checks cost more than the structure's work.
    pub fn set_number(&self, structure: &mut gst::StructureRef, number: f64) {
        let data = [GValue_data { v_double: number }, GValue_data { v_uint64: 0 }];
        // SAFETY: that is all there is to a value that holds a double, and it owns nothing.
        self.set(structure, unsafe {
            SendValue::unsafe_from(GValue { g_type: G_TYPE_DOUBLE, data })
        });
    }

    pub fn set_if_some(
        &self,
        structure: &mut gst::StructureRef,
        value: Option<impl Into<glib::Value> + Send>,
    ) {
        value.into_iter().for_each(|value| self.set(structure, value));
    }

    pub fn remove(&self, structure: &mut gst::StructureRef) {
        if self.is_in(structure) {
            structure.remove_field(self.0.as_str());
        }
    }

    /// The structure at `index` of an array, to be edited in place.
    pub fn item_mut<'a>(
        &self,
        structure: &'a mut gst::StructureRef,
        index: usize,
    ) -> Option<&'a mut gst::StructureRef> {
        let item = self.items(structure).get(index).filter(|item| item.is::<gst::Structure>())?;
        // SAFETY: a structure owns its items, and shares them with no other.
        unsafe {
            let raw = glib::gobject_ffi::g_value_get_boxed(item.to_glib_none().0);
            (!raw.is_null()).then(|| gst::StructureRef::from_glib_borrow_mut(raw.cast()))
        }
    }

    /// Moves `items` to the end of an array of structures. It replaces any other value.
    pub fn append(
        &self,
        structure: &mut gst::StructureRef,
        items: impl IntoIterator<Item = gst::Structure>,
    ) {
        if !self.items(structure).first().is_some_and(|first| first.is::<gst::Structure>()) {
            self.set(structure, gst::Array::default());
        }
        let array = self.raw(structure);
        for item in items {
            let mut item = std::mem::ManuallyDrop::new(glib::Value::from(item));
            // SAFETY: the structure is ours to change, and the array takes the item's contents.
            unsafe {
                gst::ffi::gst_value_array_append_and_take_value(array, item.to_glib_none_mut().0)
            };
        }
    }

    /// Moves the structures out of an array, and leaves it empty.
    pub fn take_items(&self, structure: &mut gst::StructureRef) -> Vec<gst::Structure> {
        let is_structure = |index: &usize| self.items(structure)[*index].is::<gst::Structure>();
        // SAFETY: the index is in the array, which is ours to change. A boxed value may be null,
        // and then frees nothing.
        let steal = |index: usize| unsafe {
            let item = gst::ffi::gst_value_array_get_value(self.raw(structure), index as u32);
            let raw = std::mem::take(&mut (*item.cast_mut()).data[0].v_pointer);
            from_glib_full::<_, Option<gst::Structure>>(raw.cast::<gst::ffi::GstStructure>())
        };
        let taken =
            (0..self.items(structure).len()).filter(is_structure).filter_map(steal).collect();
        self.set(structure, gst::Array::default());
        taken
    }
}
