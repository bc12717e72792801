//! Makes names that Python, PyTorch's schemas and C all take.

const PYTHON: &str = "False None True and as assert async await break class continue def del elif else except finally for \
    from global if import in is lambda nonlocal not or pass raise return try while with yield";

/// With those of C++, and the names that the header has taken.
const C: &str = "I NULL alignas alignof and asm auto bool break call case catch char class compl complex const constexpr continue \
    default delete do double else enum errno explicit export extern false float for friend goto if inline int linux long \
    mutable namespace needs new noexcept not operator or private protected public register restrict return short signed \
    sizeof static struct switch template this throw true try typedef typeid typename typeof union unix unsigned using \
    virtual void volatile while xor";

/// `name`, with only the letters and digits of ASCII, and no keyword of Python.
pub fn identifier(name: &str) -> String {
    let letter = |it: char| match it {
        _ if it.is_ascii_alphanumeric() => it.to_string(),
        _ if it.is_alphanumeric() => format!("u{:x}", u32::from(it)),
        _ => "_".to_owned(),
    };
    let name = String::from_iter(name.trim_start_matches("r#").chars().map(letter));
    let start = if name.starts_with(|it: char| !it.is_ascii_digit()) { "" } else { "_" };
    format!(
        "{start}{name}{}",
        if PYTHON.split_whitespace().any(|word| word == name) { "_" } else { "" }
    )
}

/// A parameter's name in C, which is none of those `taken`. It joins them.
pub fn in_c(name: &str, taken: &mut Vec<String>) -> String {
    let mut name = identifier(name);
    while C.split_whitespace().any(|word| word == name) || taken.contains(&name) {
        name.push('_');
    }
    taken.push_mut(name).clone()
}
