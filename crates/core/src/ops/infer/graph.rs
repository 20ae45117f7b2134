//! Reads from the ONNX graph what ONNX Runtime does not report: the names of the layers, and which
//! outputs have a length that depends on the picture.

use std::collections::HashSet;

use prost::Message;

/// The operators whose output's shape depends on the values of these inputs.
const SHAPED_BY_VALUES: [(&str, &[usize]); 13] = [
    ("NonMaxSuppression", &[0, 1]),
    ("NonZero", &[0]),
    ("Compress", &[1]),
    ("Unique", &[0]),
    ("Slice", &[1, 2]),
    ("TopK", &[1]),
    ("Range", &[0, 1, 2]),
    ("Expand", &[1]),
    ("Tile", &[1]),
    ("Pad", &[1]),
    ("Reshape", &[1]),
    ("ConstantOfShape", &[0]),
    ("If", &[0]),
];

// The parts of `onnx.proto` that we read, with its field numbers.

#[derive(Message)]
struct ModelProto {
    #[prost(message, optional, tag = "7")]
    graph: Option<Graph>,
}

#[derive(Message)]
pub struct Graph {
    #[prost(message, repeated, tag = "1")]
    nodes: Vec<Node>,
    #[prost(message, repeated, tag = "5")]
    weights: Vec<Weight>,
}

#[derive(Message)]
struct Node {
    #[prost(string, repeated, tag = "1")]
    inputs: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    outputs: Vec<String>,
    #[prost(string, tag = "3")]
    name: String,
    #[prost(string, tag = "4")]
    operator: String,
    #[prost(message, repeated, tag = "5")]
    attributes: Vec<Attribute>,
}

#[derive(Message)]
struct Attribute {
    #[prost(message, optional, tag = "6")]
    body: Option<Graph>,
}

#[derive(Message)]
struct Weight {
    #[prost(string, tag = "8")]
    name: String,
}

/// The tensors that depend on the picture.
#[derive(Default)]
struct Dependents<'a> {
    by_value: HashSet<&'a str>,
    by_shape: HashSet<&'a str>,
}

impl<'a> Dependents<'a> {
    /// Propagates the dependence through `graph`, and returns whether any of its values, and any of
    /// its shapes, depend on the picture. One pass is enough, since ONNX sorts nodes topologically.
    fn follow(&mut self, graph: &'a Graph) -> (bool, bool) {
        let mut any = (false, false);
        for node in &graph.nodes {
            let has_value = |name: &String| self.by_value.contains(&**name);
            let shaping = SHAPED_BY_VALUES.iter().filter(|it| it.0 == node.operator);
            let mut by_shape = node.inputs.iter().any(|name| self.by_shape.contains(&**name))
                || shaping.flat_map(|it| it.1).filter_map(|&it| node.inputs.get(it)).any(has_value);
            let reads_values = !["Shape", "Size"].contains(&&*node.operator);
            let mut by_value = by_shape || (reads_values && node.inputs.iter().any(has_value));
            for body in node.attributes.iter().filter_map(|it| it.body.as_ref()) {
                let inner = self.follow(body);
                (by_value, by_shape) = (by_value || inner.0, by_shape || inner.1);
            }
            let outputs = node.outputs.iter().map(String::as_str).filter(|name| !name.is_empty());
            self.by_value.extend(outputs.clone().filter(|_| by_value));
            self.by_shape.extend(outputs.filter(|_| by_shape));
            any = (any.0 || by_value, any.1 || by_shape);
        }
        any
    }
}

impl Graph {
    /// Returns an empty graph for ONNX Runtime's own format, which is not a protocol buffer.
    pub fn parse(file: &[u8]) -> Self {
        ModelProto::decode(file).ok().and_then(|model| model.graph).unwrap_or_default()
    }

    /// Whether it picks the best of some candidates.
    pub fn selects(&self) -> bool {
        self.nodes.iter().any(|node| ["TopK", "NonMaxSuppression"].contains(&&*node.operator))
    }

    pub fn layers(&self) -> Vec<&str> {
        let nodes = self.nodes.iter().map(|node| &*node.name);
        nodes.chain(self.weights.iter().map(|weight| &*weight.name)).collect()
    }

    /// The tensors whose shapes may depend on the values of the input `picture`.
    pub fn shaped_by<'a>(&'a self, picture: &'a str) -> HashSet<&'a str> {
        let mut dependents = Dependents { by_value: [picture].into(), ..Dependents::default() };
        dependents.follow(self);
        dependents.by_shape
    }
}
