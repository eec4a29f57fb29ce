//! The variables of whoever asked for something to be done.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use mflow_protocol::text;
use serde::{Deserialize, Serialize};

/// It holds keys, so it is never stored or logged.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Environment(BTreeMap<String, String>);

impl FromIterator<(OsString, OsString)> for Environment {
    fn from_iter<T: IntoIterator<Item = (OsString, OsString)>>(variables: T) -> Self {
        let encode = |word: OsString| text::from_path(word.as_ref());
        Self(variables.into_iter().map(|(name, value)| (encode(name), encode(value))).collect())
    }
}

impl Environment {
    /// A variable's text, unless it is blank.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    pub fn set(&mut self, name: &str, value: impl Into<String>) {
        self.0.insert(name.to_owned(), value.into());
    }

    /// A variable that names a folder, unless it is empty or relative.
    pub fn folder(&self, name: &str) -> Option<PathBuf> {
        self.get(name).map(text::to_path).filter(|path| path.is_absolute())
    }

    pub fn home(&self) -> Option<PathBuf> {
        self.folder("HOME")
    }

    pub fn config_home(&self) -> Option<PathBuf> {
        self.folder("XDG_CONFIG_HOME").or_else(|| Some(self.home()?.join(".config")))
    }

    /// Where mflow keeps what belongs to no repository.
    pub fn user_state(&self) -> Option<PathBuf> {
        let state = self.folder("XDG_STATE_HOME");
        state.or_else(|| Some(self.home()?.join(".local/state"))).map(|state| state.join("mflow"))
    }

    pub fn search_path(&self) -> Option<OsString> {
        self.get("PATH").map(|path| text::to_path(path).into())
    }

    pub fn find_program(&self, name: &str) -> Option<PathBuf> {
        which::which_in(name, self.search_path(), "/").ok()
    }

    #[must_use]
    pub fn without(&self, is_unwanted: impl Fn(&str) -> bool) -> Self {
        let wanted = self.0.iter().filter(|(name, _)| !is_unwanted(name));
        Self(wanted.map(|(name, value)| (name.clone(), value.clone())).collect())
    }

    /// It can be stored, since the keys can't be had from it.
    pub fn digest(&self) -> String {
        blake3::hash(&mflow_client::frame(self)).to_string()
    }

    pub fn variables(&self) -> impl Iterator<Item = (OsString, OsString)> {
        self.0.iter().map(|(name, value)| (text::to_path(name).into(), text::to_path(value).into()))
    }
}
