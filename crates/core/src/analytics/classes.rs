//! The classes that a user has picked.

/// Labels, in any letter case, or a detector's numbers for them. With none, it takes all.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClassFilter(Vec<Wanted>);

#[derive(Clone, Debug, PartialEq)]
struct Wanted {
    label: String,
    class: Option<u32>,
}

impl Wanted {
    fn is(&self, label: &str, class: Option<u32>) -> bool {
        (class.is_some() && class == self.class) || lowercase(label).eq(lowercase(&self.label))
    }
}

fn lowercase(text: &str) -> impl Iterator<Item = char> {
    text.chars().flat_map(char::to_lowercase)
}

impl FromIterator<String> for ClassFilter {
    fn from_iter<T: IntoIterator<Item = String>>(names: T) -> Self {
        let wanted = |name: &str| Wanted { label: name.into(), class: name.parse().ok() };
        Self(names.into_iter().map(|name| wanted(name.trim())).collect())
    }
}

impl ClassFilter {
    pub fn takes(&self, label: &str, class: Option<u32>) -> bool {
        self.0.is_empty() || self.0.iter().any(|wanted| wanted.is(label, class))
    }

    /// The first name that is neither a number nor one of a model's `labels`.
    pub fn unknown_to(&self, labels: &[String]) -> Option<&str> {
        let is_known = |it: &Wanted| it.class.is_some() || labels.iter().any(|l| it.is(l, None));
        self.0.iter().find(|wanted| !is_known(wanted)).map(|wanted| &*wanted.label)
    }
}
