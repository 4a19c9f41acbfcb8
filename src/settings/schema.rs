//! Pieces of JSON Schema. Editors read them, and so does the search for a key written in the wrong section.

use super::Value;

pub(crate) fn of_type(name: &str) -> Value {
    Value::table([("type", name.into())])
}

pub(crate) fn any_of(alternatives: impl IntoIterator<Item = Value>) -> Value {
    Value::table([("anyOf", Value::List(alternatives.into_iter().collect()))])
}

pub(crate) fn object(properties: Vec<(String, Value)>) -> Value {
    Value::table([
        ("type", "object".into()),
        ("properties", Value::Table(properties)),
        ("additionalProperties", Value::Bool(false)),
    ])
}

/// One key of a section, described by its doc comment.
pub(crate) fn property(key: &str, doc_lines: &[&str], mut schema: Value) -> (String, Value) {
    let description = doc_lines.iter().flat_map(|line| line.split_whitespace()).collect::<Vec<_>>().join(" ");
    if let Value::Table(entries) = &mut schema {
        entries.insert(0, ("description".to_owned(), Value::Text(description)));
    }
    (key.to_owned(), schema)
}

/// The dotted paths of every key named `wanted` among `properties`, at any depth.
pub(super) fn find(properties: &[(String, Value)], wanted: &str) -> Vec<String> {
    let mut found = Vec::new();
    for (key, schema) in properties {
        if key == wanted {
            found.push(key.clone());
        }
        let each = schema.get("additionalProperties").and_then(|each| each.get("properties"));
        let nested = [(schema.get("properties"), ""), (each, ".NAME")];
        for (nested, infix) in nested {
            if let Some(Value::Table(nested)) = nested {
                found.extend(find(nested, wanted).into_iter().map(|path| format!("{key}{infix}.{path}")));
            }
        }
    }
    found
}
