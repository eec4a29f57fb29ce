//! The names of sessions, calls and the like.

/// A prefix and ten random letters and digits.
pub fn new_id(prefix: &str) -> String {
    const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
    let letters =
        rand::random::<[u8; 10]>().map(|byte| char::from(ALPHABET[usize::from(byte % 32)]));
    format!("{prefix}_{}", String::from_iter(letters))
}
