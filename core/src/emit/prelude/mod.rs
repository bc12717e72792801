//! The types and helpers that generated code uses, kept as snippets in the `.c` files here.
//!
//! A snippet starts with a line `//# NAME [for OP…] [if CONDITION…]`, and is printed, after the
//! snippets that it mentions, only if the module needs it. Names end in a type, as in `exp_f32x16`.
//! In a snippet, `T` stands for the element type, `N` for the lanes, `xH` for half as many, and `OP`
//! for each word after `for`. The most specific name wins, then the first whose conditions hold. A
//! condition is a number of lanes, or one of those in [`Prelude::holds`].

use rustc_hash::{FxHashMap, FxHashSet};

use crate::base::{DType, Lazy};
use crate::ir::{Target, VectorUnit};

const FILES: [&str; 10] = [
    include_str!("types.c"),
    include_str!("cuda.c"),
    include_str!("hopper.c"),
    include_str!("scalar.c"),
    include_str!("double.c"),
    include_str!("vector.c"),
    include_str!("convert.c"),
    include_str!("memory.c"),
    include_str!("math.c"),
    include_str!("double_math.c"),
];

/// Words of C and CUDA C, and names that the printer uses, which no function may take.
const KEYWORDS: &str = "INLINE OUTLINE alignas alignof and args asm auto bitand bitor block blockDim \
    blockIdx break case catch char class compl const constexpr continue decltype default delete do \
    double else enum explicit export extern false float for friend goto gridDim if inline int linux \
    long main members memcpy memmove memset mutable namespace new noexcept not nullptr operator or \
    private protected public register restrict return short signed sizeof static struct switch \
    template this threadIdx throw true try typedef typeid typename typeof union unix unsigned using \
    virtual void volatile warpSize while xor abs acos asin atan atan2 ceil cos cosh erf exp exp2 \
    expm1 floor log log2 max min pow round rsqrt sin sinh sqrt tan tanh";

struct Snippet {
    op: &'static str,
    conditions: Vec<&'static str>,
    code: &'static str,
}

static SNIPPETS: Lazy<FxHashMap<String, Vec<Snippet>>> = Lazy::new(|| {
    let mut snippets = FxHashMap::<String, Vec<Snippet>>::default();
    for piece in FILES.iter().flat_map(|file| file.split("//# ").skip(1)) {
        let (header, code) = piece.split_once('\n').unwrap_or((piece, ""));
        let (header, conditions) = header.split_once(" if ").unwrap_or((header, ""));
        let (name, ops) = header.split_once(" for ").unwrap_or((header, "OP"));
        for op in ops.split_whitespace() {
            let conditions = conditions.split_whitespace().collect();
            let snippet = Snippet { op, conditions, code: code.trim_end() };
            snippets.entry(name.trim().replace("OP", op)).or_default().push(snippet);
        }
    }
    snippets
});

/// A name such as `exp_f32x16`, taken apart.
struct Name<'a> {
    stem: &'a str,
    dtype: &'static str,
    lanes: Option<u16>,
}

impl<'a> Name<'a> {
    fn parse(name: &'a str) -> Option<Self> {
        let (stem, ty) = name.split_at(name.rfind('_').map_or(0, |at| at + 1));
        let (dtype, lanes) = match ty.split_once('x') {
            Some((dtype, lanes)) => (dtype, Some(lanes.parse().ok()?)),
            None => (ty, None),
        };
        let mut known = DType::ALL.map(DType::name).into_iter().chain(["u32", "u64"]);
        Some(Self { stem, dtype: known.find(|&known| known == dtype)?, lanes })
    }

    fn snippets(&self) -> impl Iterator<Item = &'static Snippet> {
        let suffix = if self.lanes.is_some() { "xN" } else { "" };
        let keys = [self.dtype, "T"].map(|dtype| format!("{}{dtype}{suffix}", self.stem));
        keys.into_iter().filter_map(|key| SNIPPETS.get(&key)).flatten()
    }

    /// What `word` of a snippet stands for.
    fn fill(&self, op: &str, word: &str) -> String {
        let lanes = self.lanes.unwrap_or(1);
        if word == "N" {
            return lanes.to_string();
        }
        let (rest, lanes) = match (word.strip_suffix("xN"), word.strip_suffix("xH")) {
            (Some(rest), _) => (rest, lanes),
            (_, Some(rest)) => (rest, lanes / 2),
            _ => (word, 1),
        };
        let mut filled = match rest.strip_suffix('T') {
            Some(stem) if stem.is_empty() || stem.ends_with('_') => format!("{stem}{}", self.dtype),
            _ => rest.to_owned(),
        };
        if lanes > 1 {
            filled += &format!("x{lanes}");
        }
        filled.replace("OP", op)
    }
}

/// Whether the language, the prelude or a variable may have `name`.
pub(super) fn is_reserved(name: &str) -> bool {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    stem == "V"
        || stem.ends_with("_V")
        || KEYWORDS.split_whitespace().any(|keyword| keyword == name)
        || Name::parse(name).is_some_and(|name| name.snippets().next().is_some())
}

/// The snippets that a module has needed so far.
pub(super) struct Prelude {
    target: Target,
    seen: FxHashSet<String>,
    text: String,
}

impl Prelude {
    pub(super) fn new(target: Target) -> Self {
        let text = match target {
            Target::Cpu(_) => {
                "#define INLINE static inline __attribute__((always_inline))\n\
                 #define OUTLINE static __attribute__((noinline))\n"
            }
            Target::Cuda => {
                "#define INLINE static __device__ __forceinline__\n\
                 #define OUTLINE static __device__ __noinline__\n"
            }
        };
        let mut prelude = Self { target, seen: FxHashSet::default(), text: text.to_owned() };
        DType::ALL.into_iter().for_each(|dtype| prelude.require(dtype.name()));
        prelude
    }

    pub(super) fn into_text(self) -> String {
        self.text
    }

    /// Adds the snippet that defines `name`, if there is one.
    pub(super) fn require(&mut self, name: &str) {
        if self.seen.contains(name) {
            return;
        }
        self.seen.insert(name.to_owned());
        let Some(name) = Name::parse(name) else { return };
        let applies =
            |snippet: &&Snippet| snippet.conditions.iter().all(|c| self.holds(c, name.lanes));
        let Some(snippet) = name.snippets().find(applies) else { return };
        let (mut code, mut rest) = (String::new(), snippet.code);
        while let Some(start) = rest.find(|c: char| c.is_ascii_alphabetic() || c == '_') {
            code += &rest[..start];
            rest = &rest[start..];
            let end =
                rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(rest.len());
            let word = name.fill(snippet.op, &rest[..end]);
            self.require(&word);
            code += &word;
            rest = &rest[end..];
        }
        self.text += &format!("{code}{rest}\n");
    }

    fn holds(&self, condition: &str, lanes: Option<u16>) -> bool {
        let Target::Cpu(unit) = self.target else { return condition == "cuda" };
        match condition {
            "cpu" => true,
            "avx512" => unit == VectorUnit::Avx512,
            "avx2" => matches!(unit, VectorUnit::Avx512 | VectorUnit::Avx2),
            "neon" => unit == VectorUnit::Neon,
            "fma" => unit != VectorUnit::Portable,
            count => lanes.is_some() && count.parse().ok() == lanes,
        }
    }
}
