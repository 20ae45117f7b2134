//! A second model's answer about a region.

use super::fields::*;

/// It has a label or an embedding.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attribute {
    pub name: String,
    pub label: Option<String>,
    /// From 0 to 1.
    pub confidence: Option<f64>,
    /// A vector of length 1.
    pub embedding: Vec<f32>,
}

impl Attribute {
    pub(super) fn read(fields: &gst::StructureRef) -> Option<Self> {
        let bytes = EMBEDDING.get::<glib::Bytes>(fields);
        let numbers = bytes.iter().flat_map(|bytes| bytes.as_chunks().0);
        Some(Self {
            name: RULE_NAME.get(fields)?,
            label: LABEL.get(fields),
            confidence: CONFIDENCE.number(fields),
            embedding: numbers.map(|&bytes| f32::from_ne_bytes(bytes)).collect(),
        })
    }

    /// It replaces one of the same name.
    pub(super) fn put_on(&self, region: &mut gst::StructureRef) {
        let mut fields = gst::Structure::new_empty("attribute");
        RULE_NAME.set(&mut fields, &self.name);
        LABEL.set_if_some(&mut fields, self.label.as_deref());
        CONFIDENCE.set_if_some(&mut fields, self.confidence);
        let bytes: &[u8] = bytemuck::cast_slice(&self.embedding);
        EMBEDDING.set_if_some(&mut fields, (!bytes.is_empty()).then(|| glib::Bytes::from(bytes)));
        let mut all = ATTRIBUTES.take_items(region);
        all.retain(|other| RULE_NAME.get(other) != Some(&*self.name));
        ATTRIBUTES.append(region, all.into_iter().chain([fields]));
    }
}
