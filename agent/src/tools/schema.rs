//! The schema of a tool's arguments, in the plain form that every provider takes.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::Value;

pub fn of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::default()
        .with(|it| (it.inline_subschemas, it.meta_schema) = (true, None))
        .with_transform(RecursiveTransform(simplify));
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

fn simplify(schema: &mut Schema) {
    for keyword in ["title", "format", "minimum"] {
        schema.remove(keyword);
    }
    // An optional argument is left out, so it needs no `null` among its types.
    if let Some(kind) = schema.get("type").and_then(|kinds| kinds.get(0)).cloned() {
        schema.insert("type".to_owned(), kind);
    }
}

#[cfg(test)]
#[allow(dead_code, reason = "only the schemas of these types are used")]
mod tests {
    use serde_json::json;

    use super::*;

    #[derive(JsonSchema)]
    struct Item {
        title: String,
    }

    #[derive(JsonSchema)]
    struct Arguments {
        /// How many
        limit: Option<u64>,
        items: Vec<Item>,
    }

    #[test]
    fn a_schema_has_no_reference_no_list_of_types_and_keeps_an_argument_named_like_a_keyword() {
        let item = json!({
            "type": "object", "properties": { "title": { "type": "string" } }, "required": ["title"]
        });
        let properties = json!({
            "limit": { "type": "integer", "description": "How many" },
            "items": { "type": "array", "items": item },
        });
        let expected = json!({ "type": "object", "properties": properties, "required": ["items"] });
        assert_eq!(of::<Arguments>(), expected);
    }
}
