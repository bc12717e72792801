//! The manual against the code.

#[test]
fn the_reference_names_every_standard_operator() {
    let exports = include_str!("../../ops/src/lib.rs").split("\npub use ").skip(1);
    let words = exports.flat_map(|export| {
        export.split(';').next().unwrap().split([' ', ',', '{', '}', ':', '\n'])
    });
    let is_operator = |word: &&str| {
        word.starts_with(char::is_uppercase)
            && !["Interpolation", "Subscript", "TensorOps"].contains(word)
    };
    let operators = Vec::from_iter(words.filter(is_operator));
    assert!(operators.contains(&"Add") && operators.contains(&"Conv2d"));
    for operator in operators {
        assert!(
            include_str!("../../docs/operators.md").contains(&format!("`{operator}`")),
            "{operator}"
        );
    }
}
