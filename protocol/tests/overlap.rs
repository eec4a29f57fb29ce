//! Scope overlap, checked against brute force with an independent glob matcher.

use std::sync::LazyLock;

use globset::GlobBuilder;
use mflow_protocol::{Code, Glob, RepoPath, Scope};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Every name of up to three letters: enough to witness any overlap of the names in `PARTS`.
static NAMES: LazyLock<Vec<String>> = LazyLock::new(|| sequences(&["a", "b", "c"], 3, ""));
const PARTS: &[&str] =
    &["a", "b", "ab", "*", "?", "??", "a*", "*b", "*a*", "[ab]", "[b-c]?", "[^a]", "{a,bc}"];

fn sequences(parts: &[&str], longest: usize, separator: &str) -> Vec<String> {
    let mut all: Vec<String> = parts.iter().map(|part| (*part).to_owned()).collect();
    if longest > 1 {
        for tail in sequences(parts, longest - 1, separator) {
            all.extend(parts.iter().map(|head| format!("{head}{separator}{tail}")));
        }
    }
    all
}

fn matcher(pattern: &str) -> impl Fn(&str) -> bool + use<> {
    // In globset a negated class also matches the separator.
    let pattern = pattern.replace("[^", "[^/");
    let matcher = GlobBuilder::new(&pattern).literal_separator(true).build().unwrap();
    let matcher = matcher.compile_matcher();
    move |path| matcher.is_match(path)
}

fn glob(pattern: &str) -> Scope {
    Scope::Glob(Glob::new(pattern).unwrap())
}

fn file(path: &str) -> Scope {
    Scope::File(path.parse::<RepoPath>().unwrap().key())
}

fn folder(path: &str) -> Scope {
    Scope::Folder(path.parse::<RepoPath>().unwrap().key())
}

/// Patterns of up to three segments whose overlaps all have a witness among `PATHS`.
fn patterns() -> impl Strategy<Value = String> {
    let segment = prop::sample::select(&["a", "b", "*", "**", "a*", "*b", "{a,b/a}"][..]);
    prop::collection::vec(segment, 1..4)
        .prop_map(|segments| segments.join("/"))
        .prop_filter("too deep", |pattern| pattern.matches('/').count() < 3)
}

static PATHS: LazyLock<Vec<String>> = LazyLock::new(|| sequences(&["a", "b", "ab"], 6, "/"));

#[test]
fn overlap_of_names_agrees_with_brute_force() {
    for a in PARTS {
        for b in PARTS {
            let (in_a, in_b) = (matcher(a), matcher(b));
            let expected = NAMES.iter().any(|name| in_a(name) && in_b(name));
            assert_eq!(glob(a).overlaps(&glob(b)), expected, "{a} and {b}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn overlap_of_globs_agrees_with_brute_force(a in patterns(), b in patterns()) {
        let (in_a, in_b) = (matcher(&a), matcher(&b));
        let expected = PATHS.iter().any(|path| in_a(path) && in_b(path));
        prop_assert_eq!(glob(&a).overlaps(&glob(&b)), expected);
    }

    #[test]
    fn overlap_with_paths_agrees_with_brute_force(pattern in patterns(), path in "(a|b|ab)(/(a|b|ab)){0,2}") {
        let matches = matcher(&pattern);
        prop_assert_eq!(glob(&pattern).overlaps(&file(&path)), matches(&path));
        let below = format!("{path}/");
        let inside = PATHS.iter().any(|other| (*other == path || other.starts_with(&below)) && matches(other));
        prop_assert_eq!(folder(&path).overlaps(&glob(&pattern)), inside);
    }
}

#[test]
fn a_folder_is_not_a_prefix_of_its_neighbours_names() {
    assert!(glob("src/**").overlaps(&file("SRC/app.rs")));
    assert!(folder("src/foo").overlaps(&file("src/foo/bar")));
    assert!(!folder("src/foo").overlaps(&folder("src/foobar")));
    assert!(folder("").overlaps(&file("anything")));
}

#[test]
fn a_question_mark_is_one_character_not_one_byte() {
    assert!(glob("caf?").overlaps(&file("cafe\u{301}")));
}

#[test]
fn escaped_names_match_only_themselves() {
    let escaped = glob(&format!("{}/*", Glob::escape("app/[id]")));
    assert!(escaped.overlaps(&file("app/[id]/page.tsx")));
    assert!(!escaped.overlaps(&file("app/i/page.tsx")));
}

#[test]
fn bad_globs_are_refused_with_their_cause() {
    for (pattern, cause) in
        [("a[b", "never closed"), ("{a", "never closed"), ("[z-a]", "backwards")]
    {
        assert!(Glob::new(pattern).unwrap_err().message.contains(cause), "{pattern}");
    }
    assert_eq!(Glob::new(&"{a,b}".repeat(100)).unwrap_err().code, Code::Limit);
    assert!(Glob::new(&"{".repeat(4000)).is_err());
}
