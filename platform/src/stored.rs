//! Keeps what a store holds apart from the types that the code works with.
//!
//! A value goes into a JSON column only as its *record*, which [`stored!`](crate::stored!) declares.
//! A type that changes then stops compiling until its record says what that means for stored data.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use mflow_protocol::{AgentId, ChangeId, Code, LeaseId, RepoPath, Root, Timestamp, Token};
use rusqlite::Row;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::sqlite::{json_at, to_json};

/// A type that has a record in the store whose [`Codec`] is `C`.
pub trait Stored<C>: Sized {
    type Record: Serialize + DeserializeOwned;

    fn to_record(&self) -> Self::Record;
    fn from_record(record: Self::Record) -> Self;
}

/// Each store has a type of its own for this, so that two can keep one type in different ways.
pub trait Codec: Sized {
    fn write<T: Stored<Self>>(value: &T) -> String {
        to_json(&value.to_record())
    }

    fn read<T: Stored<Self>>(json: &str) -> serde_json::Result<T> {
        serde_json::from_str(json).map(T::from_record)
    }

    fn read_column<T: Stored<Self>>(row: &Row<'_>, column: usize) -> rusqlite::Result<T> {
        json_at(row, column).map(T::from_record)
    }
}

/// Declares the records of structs and enums, with serde's attributes.
///
/// The `values` are their own records. That is for ids, numbers and names, whose form users rely on too.
#[macro_export]
macro_rules! stored {
    (@bind $name:ident: $type:ty) => { $name };
    (@value impl $(<$any:ident>)? Stored<$codec:ty> for $value:ty) => {
        impl $(<$any>)? $crate::stored::Stored<$codec> for $value {
            type Record = Self;

            fn to_record(&self) -> Self {
                Clone::clone(self)
            }

            fn from_record(record: Self) -> Self {
                record
            }
        }
    };
    ($codec:ty;) => {};
    ($codec:ty; values $($value:ty),+; $($rest:tt)*) => {
        $($crate::stored!(@value impl Stored<$codec> for $value);)+
        $crate::stored!($codec; $($rest)*);
    };
    ($codec:ty; $(#[$note:meta])* struct $type:ty {
        $($(#[$field_note:meta])* $field:ident: $of:ty),* $(,)?
    } $($rest:tt)*) => {
        const _: () = {
            use $crate::stored::Stored;

            #[derive(serde::Serialize, serde::Deserialize)]
            $(#[$note])*
            pub struct Record {
                $($(#[$field_note])* $field: <$of as Stored<$codec>>::Record,)*
            }

            impl Stored<$codec> for $type {
                type Record = Record;

                fn to_record(&self) -> Record {
                    Record { $($field: <$of as Stored<$codec>>::to_record(&self.$field),)* }
                }

                fn from_record(record: Record) -> Self {
                    Self { $($field: <$of as Stored<$codec>>::from_record(record.$field),)* }
                }
            }
        };
        $crate::stored!($codec; $($rest)*);
    };
    ($codec:ty; $(#[$note:meta])* enum $type:ty {
        $($(#[$variant_note:meta])* $variant:ident $(($one:ty))? $({ $($field:ident: $of:ty),* })?),* $(,)?
    } $($rest:tt)*) => {
        const _: () = {
            use $crate::stored::Stored;

            #[derive(serde::Serialize, serde::Deserialize)]
            #[serde(rename_all = "snake_case")]
            $(#[$note])*
            pub enum Record {$(
                $(#[$variant_note])*
                $variant
                $((<$one as Stored<$codec>>::Record))?
                $({ $($field: <$of as Stored<$codec>>::Record),* })?,
            )*}

            impl Stored<$codec> for $type {
                type Record = Record;

                fn to_record(&self) -> Record {
                    match self {$(
                        Self::$variant $(($crate::stored!(@bind it: $one)))? $({ $($field),* })? => {
                            Record::$variant
                            $((<$one as Stored<$codec>>::to_record(it)))?
                            $({ $($field: <$of as Stored<$codec>>::to_record($field)),* })?
                        }
                    )*}
                }

                fn from_record(record: Record) -> Self {
                    match record {$(
                        Record::$variant $(($crate::stored!(@bind it: $one)))? $({ $($field),* })? => {
                            Self::$variant
                            $((<$one as Stored<$codec>>::from_record(it)))?
                            $({ $($field: <$of as Stored<$codec>>::from_record($field)),* })?
                        }
                    )*}
                }
            }
        };
        $crate::stored!($codec; $($rest)*);
    };
}

macro_rules! values_of_every_store {
    ($($value:ty),*) => { $(stored!(@value impl<C> Stored<C> for $value);)* };
}

values_of_every_store!((), bool, u8, u32, u64, usize, f64, String, std::time::Duration);
values_of_every_store!(AgentId, ChangeId, Code, LeaseId, RepoPath, Root, Timestamp, Token);

macro_rules! lists {
    ($($list:ident $(where $bound:ident)?),*) => {$(
        impl<C, T: Stored<C> $(+ $bound)?> Stored<C> for $list<T> {
            type Record = Vec<T::Record>;

            fn to_record(&self) -> Self::Record {
                self.iter().map(T::to_record).collect()
            }

            fn from_record(record: Self::Record) -> Self {
                record.into_iter().map(T::from_record).collect()
            }
        }
    )*};
}

lists!(Vec, VecDeque, BTreeSet where Ord);

impl<C, T: Stored<C>> Stored<C> for Option<T> {
    type Record = Option<T::Record>;

    fn to_record(&self) -> Self::Record {
        self.as_ref().map(T::to_record)
    }

    fn from_record(record: Self::Record) -> Self {
        record.map(T::from_record)
    }
}

impl<C, A: Stored<C>, B: Stored<C>> Stored<C> for (A, B) {
    type Record = (A::Record, B::Record);

    fn to_record(&self) -> Self::Record {
        (self.0.to_record(), self.1.to_record())
    }

    fn from_record((a, b): Self::Record) -> Self {
        (A::from_record(a), B::from_record(b))
    }
}

impl<C, K: Stored<C, Record: Ord> + Ord, V: Stored<C>> Stored<C> for BTreeMap<K, V> {
    type Record = BTreeMap<K::Record, V::Record>;

    fn to_record(&self) -> Self::Record {
        self.iter().map(|(key, value)| (key.to_record(), value.to_record())).collect()
    }

    fn from_record(record: Self::Record) -> Self {
        record
            .into_iter()
            .map(|(key, value)| (K::from_record(key), V::from_record(value)))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Json;
    impl Codec for Json {}

    #[derive(Debug, PartialEq)]
    struct Job {
        renamed: Vec<Step>,
        added: bool,
    }

    #[derive(Debug, PartialEq)]
    enum Step {
        Rest,
        Say(String),
        Wait { seconds: u32 },
    }

    stored! {
        Json;
        struct Job {
            #[serde(rename = "steps")]
            renamed: Vec<Step>,
            #[serde(default)]
            added: bool,
        }
        enum Step { Rest, Say(String), Wait { seconds: u32 } }
    }

    #[test]
    fn a_record_keeps_its_form_when_a_field_is_renamed_or_added() {
        let steps = r#""steps":["rest",{"say":"hi"},{"wait":{"seconds":2}}]"#;
        let job: Job = Json::read(&format!("{{{steps}}}")).unwrap();
        assert_eq!(job.renamed, [Step::Rest, Step::Say("hi".into()), Step::Wait { seconds: 2 }]);
        assert_eq!(Json::write(&job), format!(r#"{{{steps},"added":false}}"#));
    }
}
