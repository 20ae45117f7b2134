//! `docs/reference.md` is what the built plugin says of itself.

use gst::prelude::*;

use crate::support::*;

trials! {
    Nothing if source_tree().join("docs").exists() => [the_page_is_current],
}

const UPDATE: &str = "UPDATE_REFERENCE";

fn range_of(spec: &glib::ParamSpec) -> Option<String> {
    macro_rules! bounds {
        ($($class:ident $number:ident),*) => {$(
            if let Some(spec) = spec.downcast_ref::<glib::$class>() {
                let (low, high) = (spec.minimum(), spec.maximum());
                return Some(match (low == $number::MIN && low != 0 as $number, high == $number::MAX) {
                    (true, true) => "any number".into(),
                    (_, true) => format!("from {low}"),
                    _ => format!("{low} to {high}"),
                });
            }
        )*};
    }
    bounds!(ParamSpecInt i32, ParamSpecUInt u32, ParamSpecUInt64 u64, ParamSpecDouble f64);
    None
}

fn values_of(spec: &glib::ParamSpec) -> String {
    let kind = spec.value_type();
    let quoted = |nick| format!("`{nick}`");
    if let Some(class) = glib::EnumClass::with_type(kind) {
        return class
            .values()
            .iter()
            .map(|it| quoted(it.nick().to_owned()))
            .collect::<Vec<_>>()
            .join(", ");
    }
    if let Some(class) = glib::FlagsClass::with_type(kind) {
        return class
            .values()
            .iter()
            .map(|it| quoted(it.nick().to_owned()))
            .collect::<Vec<_>>()
            .join(" + ");
    }
    range_of(spec).unwrap_or_else(|| match kind.name() {
        "gboolean" => "boolean".into(),
        "gchararray" => "text".into(),
        "GstValueArray" => "array".into(),
        other => other.into(),
    })
}

fn property_table(owner: glib::Type) -> String {
    let class = glib::object::ObjectClass::from_type(owner).unwrap();
    let mut specs: Vec<_> = class.list_properties().to_vec();
    specs.retain(|spec| spec.owner_type().name().starts_with("GstCudaVision"));
    specs.sort_by_key(|spec| spec.name());
    let row = |spec: &glib::ParamSpec| {
        let (flags, value) = (spec.flags(), spec.default_value());
        let when = match () {
            () if !flags.contains(glib::ParamFlags::WRITABLE) => "never",
            () if flags.contains(gst::PARAM_FLAG_CONTROLLABLE) => "playing, controller",
            () if flags.contains(gst::PARAM_FLAG_MUTABLE_PLAYING) => "playing",
            () => "ready",
        };
        let has_default = when != "never" && !value.is::<String>() && !value.is::<gst::Array>();
        let default = match value.get::<f64>() {
            Ok(number) => number.to_string(),
            _ if value.type_().is_a(glib::Type::FLAGS) => {
                let flags = glib::FlagsValue::from_value(value).unwrap().1;
                Vec::from_iter(flags.iter().map(|it| it.nick())).join("+")
            }
            _ if has_default => value.serialize().unwrap().into(),
            _ => String::new(),
        };
        let meaning = spec.blurb().unwrap().replace('<', "\\<");
        format!("| `{}` | {} | {default} | {when} | {meaning} |\n", spec.name(), values_of(spec))
    };
    let rows: String = specs.iter().map(row).collect();
    let head = "\n| Property | Values | Default | Set | Meaning |\n|---|---|---|---|---|\n";
    if rows.is_empty() { rows } else { head.to_owned() + &rows }
}

fn media_of(caps: &gst::Caps) -> String {
    let mut kinds = Vec::new();
    for fields in caps.iter() {
        let listed = ["format", "types"].into_iter().filter_map(|name| {
            let value = fields.value(name).ok()?;
            let all = value.get::<gst::List>().map_or(vec![value.clone()], |list| list.to_vec());
            let names: Vec<_> = all.iter().map(|it| it.get::<String>().unwrap()).collect();
            Some(names.join(", ")).filter(|names| names != "static")
        });
        kinds.push(format!("`{}` {}", fields.name(), listed.collect::<String>()).trim().to_owned());
    }
    kinds.sort();
    kinds.dedup();
    if caps.is_any() { "anything".into() } else { kinds.join("; ") }
}

fn section(factory: gst::ElementFactory) -> String {
    let element = factory.create().build().unwrap();
    let mut text = format!(
        "\n## {}\n\n{}.\n\n| Pad | Media |\n|---|---|\n",
        factory.name(),
        factory.description()
    );
    let mut templates = element.pad_template_list().into_iter().collect::<Vec<_>>();
    templates.sort_by_key(|template| template.name());
    for template in &templates {
        text += &format!("| `{}` | {} |\n", template.name_template(), media_of(template.caps()));
    }
    text += &property_table(element.type_());
    for template in templates.iter().filter(|it| it.gtype().name().starts_with("GstCudaVision")) {
        text += &format!(
            "\nOf each `{}`:\n{}",
            template.name_template(),
            property_table(template.gtype())
        );
    }
    text
}

fn the_page_is_current(_: Backend) {
    let features = gst::Registry::get().features_by_plugin("cudavision");
    let mut factories: Vec<gst::ElementFactory> =
        features.into_iter().filter_map(|it| it.downcast().ok()).collect();
    factories.sort_by_key(|factory| factory.name());
    let head = format!(
        "# Element reference\n\n\
         Generated from the built plugin by `{UPDATE}=1 scripts/test reference`. Video and tensors may be in CUDA or\n\
         system memory. \"Set\" is the last state in which a change takes effect.\n"
    );
    let (page, path) = (
        head + &factories.into_iter().map(section).collect::<String>(),
        source_tree().join("docs/reference.md"),
    );
    if std::env::var_os(UPDATE).is_some() {
        std::fs::write(&path, &page).unwrap();
    }
    let stored = std::fs::read_to_string(path).unwrap();
    let first = stored.lines().zip(page.lines()).find(|(old, new)| old != new);
    assert!(stored == page, "run {UPDATE}=1 scripts/test reference; first difference: {first:?}");
}
