//! Hints for an error about an unknown name.

use crate::error::shorten::excerpt;

/// "; did you mean `a` or `b`?" with the nearest candidates, or nothing if none is near.
pub fn did_you_mean<S: AsRef<str>>(name: &str, candidates: impl IntoIterator<Item = S>) -> String {
    nearest(name, &mut candidates.into_iter().map(|candidate| candidate.as_ref().to_owned()))
}

fn nearest(name: &str, candidates: &mut dyn Iterator<Item = String>) -> String {
    // The edit distance takes quadratic time, and nobody types a name this long.
    if name.len() > 200 {
        return String::new();
    }
    let lower = name.to_lowercase();
    let tolerance = (name.len() / 3).clamp(1, 4);
    let mut near: Vec<(usize, String)> = Vec::new();
    for candidate in candidates {
        let other = candidate.to_lowercase();
        let distance = if other.rsplit('.').next() == Some(&lower) {
            0
        } else if other.len().abs_diff(lower.len()) <= tolerance {
            strsim::osa_distance(&lower, &other)
        } else {
            continue;
        };
        if distance <= tolerance {
            near.push((distance, format!("`{}`", excerpt(candidate))));
        }
    }
    near.sort_unstable();
    let names: Vec<String> = near.into_iter().take(3).map(|(_, name)| name).collect();
    if names.is_empty() { String::new() } else { format!("; did you mean {}?", names.join(" or ")) }
}

/// The first few names, separated by commas, or "none".
pub fn listing<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    first_few(&mut names.into_iter().map(|name| name.as_ref().to_owned()))
}

fn first_few(names: &mut dyn Iterator<Item = String>) -> String {
    const SHOWN: usize = 12;
    let shown: Vec<String> = names.take(SHOWN).map(|name| format!("`{}`", excerpt(name))).collect();
    match names.count() {
        _ if shown.is_empty() => "none".to_owned(),
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggests_only_near_names() {
        let names = ["add_one", "demo.scale", "matmul"];
        assert_eq!(did_you_mean("add_noe", names), "; did you mean `add_one`?");
        assert_eq!(did_you_mean("Scale", names), "; did you mean `demo.scale`?");
        assert_eq!(did_you_mean("softmax", names), "");
    }
}
