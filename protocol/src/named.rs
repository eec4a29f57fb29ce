//! Enums that people choose from by name, in flags and in files.

/// Declares the enum with `ALL`, `name`, `Display`, serde, and a `FromStr` that takes any letter case.
#[macro_export]
macro_rules! named {
    ($(#[$doc:meta])* $vis:vis enum $type:ident($noun:literal) {
        $($(#[$note:meta])* $variant:ident = $name:literal,)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        #[serde(try_from = "String")]
        $vis enum $type {
            $($(#[$note])* #[serde(rename = $name)] $variant,)*
        }

        impl $type {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }

        impl std::str::FromStr for $type {
            type Err = $crate::Error;

            fn from_str(name: &str) -> $crate::Result<Self> {
                let found = Self::ALL.iter().find(|it| name.trim().eq_ignore_ascii_case(it.name()));
                found.copied().ok_or_else(|| {
                    let (name, names) = ($crate::text::one_line(name), [$($name),*].join(", "));
                    $crate::Error::usage(format!("unknown {} `{name}`; use one of {names}", $noun))
                })
            }
        }

        impl TryFrom<String> for $type {
            type Error = $crate::Error;

            fn try_from(name: String) -> $crate::Result<Self> {
                name.parse()
            }
        }
    };
}
