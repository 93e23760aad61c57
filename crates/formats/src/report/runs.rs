//! Sets of ranks as text.

/// Such as `0-3,8`, from ascending ranks.
pub fn runs(ranks: &[u32]) -> String {
    let show = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    ranks.chunk_by(|rank, next| rank + 1 == *next).map(show).collect::<Vec<_>>().join(",")
}
